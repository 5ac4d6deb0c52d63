"""What a client needs to compare tables and to follow rows. It reads the tables itself."""

from dataclasses import replace

import msgspec

from lakefuse.gc.presence import Removal, Removals
from lakefuse.history import graph
from lakefuse.history.log import PathHistory
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import settings_of
from lakefuse.lineage.origins import DatasetOrigins
from lakefuse.names import join_path, path_to_json
from lakefuse.objects import trees
from lakefuse.objects.model import is_directory, tree_of
from lakefuse.objects.writer import ScratchWriter
from lakefuse.operations.call import Call
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.queries import current_entry
from lakefuse.operations.table import Arguments, operation
from lakefuse.tables import TableSettings


class FileIds(msgspec.Struct):
    files: dict[str, str | None]
    """By path from the directory. A symlink has None."""
    partial: bool
    """Whether something in it was left out."""


@operation("file_ids", "command", Arguments)
def file_ids(call: Call, _: Arguments) -> FileIds:
    """The content id of each file below a directory that the caller may read."""
    call.require_sight(of_content=True)
    reader = ScratchWriter(call.repo.objects)
    files, partial = {}, False
    waiting = [(b"", current_entry(call, reader))]
    while waiting:
        directory, holder = waiting.pop()
        for entry in trees.entries(reader, tree_of(holder)):
            path = join_path(directory, entry.name)
            aimed = replace(call, path=join_path(call.path, path))
            if not aimed.may_read(aimed.path):
                partial = True
            elif is_directory(entry):
                waiting.append((path, entry))
            else:
                files[path_to_json(path)] = None if isinstance(entry.data, bytes) else entry.content_id
    return FileIds(files, partial)


@operation("table_settings", "command", Arguments)
def table_settings(call: Call, _: Arguments) -> TableSettings:
    return settings_of(call.repo).table_at(call.path)


class PathCommit(msgspec.Struct):
    info: CommitInfo
    parents: list[str]
    """The nearest steps before it."""
    state: int | None
    """Equal for equal content, and None where the path does not exist. It tells no more than `log` does."""
    path: str
    """Which is another before a rename."""
    removed: Removal | None


class PathGraph(msgspec.Struct):
    head: str
    steps: dict[str, PathCommit]


@operation("path_graph", "command", Arguments)
def path_graph(call: Call, _: Arguments) -> PathGraph:
    """The ref's commit graph, without the commits that neither change the path nor merge changes to it."""
    call.require_sight()
    head = call.commit
    commits = list(graph.walk([head]))[::-1]
    paths = _paths(call, commits)
    histories = {path: PathHistory(call.repo.objects, path) for path in set(paths.values())}
    removals = {path: Removals(call.repo, path) for path in histories}
    steps: dict[str, PathCommit] = {}
    stands_for: dict[Recorded, str] = {}
    states: dict[str, int] = {}
    for commit in commits:
        history = histories[paths[commit]]
        parents = list(dict.fromkeys(stands_for[parent] for parent in commit.parents))
        if len(parents) == 1 and history.unchanged_from(commit):
            stands_for[commit] = parents[0]
            continue
        entry = history.entry(commit)
        state = None if entry is None else states.setdefault(entry.content_id, len(states))
        path, removed = path_to_json(paths[commit]), removals[paths[commit]].of(commit)
        steps[commit.hex] = PathCommit(CommitInfo.of(commit), parents, state, path, removed)
        stands_for[commit] = commit.hex
    return PathGraph(stands_for[head], steps)


def _paths(call: Call, commits: list[Recorded]) -> dict[Recorded, bytes]:
    """The table's path in each commit, oldest first. A rename holds in the commits that descend from it."""
    paths, path = dict.fromkeys(commits, call.path), call.path
    while found := _rename(call, commits, path):
        renamed, path = {found[0]}, found[1]
        for commit in commits:
            if not renamed.isdisjoint(commit.parents):
                renamed.add(commit)
        commits = [commit for commit in commits if commit not in renamed]
        paths.update(dict.fromkeys(commits, path))
    return paths


def _rename(call: Call, commits: list[Recorded], path: bytes) -> tuple[Recorded, bytes] | None:
    """The commit that gave a table this path, and the path before, if the caller may read that.

    A path that was created twice has a history of its own, which following a rename would hide.
    """
    history = PathHistory(call.repo.objects, path)
    creations = [
        (commit, entry)
        for commit in commits
        if not history.unchanged_from(commit)
        and (entry := history.entry(commit))
        and not any(map(history.entry, commit.parents))
    ]
    if len(creations) != 1:
        return None
    commit, entry = creations[0]
    source = DatasetOrigins(call.repo, commit, path, str).renamed_from(entry)
    if source and call.at(commit.parents[0].hex, source).may_read(source):
        return commit, source
    return None
