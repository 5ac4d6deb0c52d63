"""What a client needs to compare tables and to follow rows. It reads the tables itself, through the mount."""

import msgspec

from lakefuse.errors import AccessDenied
from lakefuse.history import graph
from lakefuse.history.log import PathHistory
from lakefuse.history.state import Recorded
from lakefuse.names import join_path, path_to_json, show_text
from lakefuse.objects import trees
from lakefuse.objects.model import Content, tree_of
from lakefuse.objects.writer import ScratchWriter
from lakefuse.operations.call import Call
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.queries import current_entry
from lakefuse.operations.table import Arguments, operation


class FileIds(msgspec.Struct):
    files: dict[str, str]
    """By path from the directory."""
    partial: bool
    """Whether something in it was left out."""

    def plain(self) -> str:
        return "\n".join(f"{content} {show_text(path)}" for path, content in self.files.items())


@operation("file_ids", "command", Arguments, FileIds.plain)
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
            if not _may_read(call, join_path(call.path, path)):
                partial = True
            elif isinstance(entry.data, Content):
                files[path_to_json(path)] = entry.content_id
            else:
                waiting.append((path, entry))
    return FileIds(files, partial)


def _may_read(call: Call, path: bytes) -> bool:
    if call.lake.guard.is_owner(call.caller.uid):
        return True
    try:
        Call(call.lake, call.caller, call.repo_name, call.ref, path, call.view).require_sight(of_content=True)
    except AccessDenied:
        return False
    return True


class Step(msgspec.Struct):
    info: CommitInfo
    parents: list[str]
    """The nearest steps before it."""
    state: int | None
    """Equal for equal content, and None where the path does not exist. It tells no more than `log` does."""


class PathGraph(msgspec.Struct):
    head: str
    steps: dict[str, Step]

    def plain(self) -> str:
        return "\n".join(step.info.line() for step in self.steps.values())


@operation("path_graph", "command", Arguments, PathGraph.plain)
def path_graph(call: Call, _: Arguments) -> PathGraph:
    """The ref's commit graph, without the commits that neither change the path nor join two of its pasts."""
    call.require_sight()
    head, history = call.commit, PathHistory(call.repo.objects, call.path)
    steps: dict[str, Step] = {}
    stands_for: dict[Recorded, str] = {}
    states: dict[str, int] = {}
    for commit in reversed(list(graph.walk([head]))):
        parents = list(dict.fromkeys(stands_for[parent] for parent in commit.parents))
        if len(parents) == 1 and history.unchanged_from(commit):
            stands_for[commit] = parents[0]
            continue
        entry = history.entry(commit)
        state = None if entry is None else states.setdefault(entry.content_id, len(states))
        steps[commit.hex] = Step(CommitInfo.of(commit), parents, state)
        stands_for[commit] = commit.hex
    return PathGraph(stands_for[head], steps)
