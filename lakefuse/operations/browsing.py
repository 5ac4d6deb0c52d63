"""Directories and the commit graph a page at a time, for clients that cannot wait for the whole."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from os import R_OK, X_OK
from typing import Annotated, Literal

import msgspec

from lakefuse.errors import NotFound
from lakefuse.gc.presence import Removal, Removals, is_collected, removal_error
from lakefuse.history import graph
from lakefuse.history import log as history
from lakefuse.history.filters import PathQuery
from lakefuse.history.state import Recorded
from lakefuse.names import join_path, path_to_json, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, Reader, Tree, is_directory, tree_of
from lakefuse.operations.call import Call
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.overview import RefSummary
from lakefuse.operations.table import Arguments, operation
from lakefuse.staging import snapshot
from lakefuse.units import format_time


class PageArguments(Arguments, frozen=True, kw_only=True):
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**53)] = 0
    limit: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 100
    search: str = ""
    """Keep what holds this text, in any case."""


class BrowseArguments(PageArguments, frozen=True, kw_only=True):
    names_only: bool = False
    """Spare the work for directories' times and for `staged`."""
    require_content: bool = False
    """Refuse content that was collected, which through the mount is a bare I/O error."""


class Item(msgspec.Struct, frozen=True):
    path: str
    kind: Literal["file", "directory", "symlink"]
    size: int | None
    modified: str
    """For a directory in a listing, when anything in it last changed on the ref."""
    target: str | None

    @staticmethod
    def of(path: bytes, entry: Entry, changed_ns: int | None = None) -> "Item":
        name, modified, data = path_to_json(path), format_time(changed_ns or entry.mtime_ns), entry.data
        if isinstance(data, Content):
            return Item(name, "file", data.size, modified, None)
        if isinstance(data, Tree):
            return Item(name, "directory", None, modified, None)
        return Item(name, "symlink", None, modified, path_to_json(data))


class DirectoryPage(msgspec.Struct, frozen=True):
    commit: str
    staged: bool
    """The branch has staged changes, none of which is listed."""
    item: Item
    children: list[Item]
    more: bool
    total: int | None
    """None where counting would mean reading every entry."""


@operation("browse", "command", BrowseArguments)
def browse(call: Call, arguments: BrowseArguments) -> DirectoryPage:
    """A path as it was committed. No symlink is followed, on the way or at the end."""
    commit, reader = call.commit, call.repo.objects
    # Staged modes must not open what the commit keeps shut.
    committed = call.at(commit.hex, call.path)
    call.require_sight()
    committed.require_sight()
    entry = trees.find(reader, commit.root, call.path)
    if entry is None:
        hint = "it is only staged: commit it first" if call.entry_at(call.path) else "check the path"
        ref = commit.hex[:8] if call.ref == commit.hex else call.ref
        raise NotFound(f"there is no {show_path(call.path)} at {ref}", hint=hint)
    if arguments.require_content and is_collected(call.repo, None, entry):
        raise removal_error(call.repo, commit, call.path, f"{show_path(call.path)} at {commit.hex[:8]}")
    tree, offset, total = tree_of(entry), arguments.offset, None
    if isinstance(entry.data, Tree):
        committed.require_sight(of_content=True)
    sought, found = arguments.search.casefold(), trees.entries(reader, tree)
    if sought:
        found = (one for one in found if sought in one.name.decode(errors="replace").casefold())
    if not call.is_owner:
        named = ((one, join_path(call.path, one.name)) for one in found)
        found = islice((one for one, at in named if call.may_see(at) and committed.may_see(at)), offset, None)
    elif sought:
        found, total = iter((matching := list(found))[offset:]), len(matching)
    else:
        found, total = _from_position(reader, tree, offset), tree.count
    page = {join_path(call.path, one.name): one for one in islice(found, arguments.limit)}
    directories = [path for path, one in page.items() if is_directory(one) and not arguments.names_only]
    changed = _change_times(reader, commit, directories)
    children = [Item.of(path, one, changed.get(path)) for path, one in page.items()]
    staged, more = not arguments.names_only and has_changes(call), next(found, None) is not None
    return DirectoryPage(commit.hex, staged, Item.of(call.path, entry), children, more, total)


def has_changes(call: Call) -> bool:
    """Whether `status` would list anything on the branch. A file that was only touched is no change."""
    if call.workspace is None or not call.workspace.has_staged:
        return False
    taken = snapshot.take(call.workspace)
    if call.is_owner:
        return taken.has_changes()
    return any(call.may_see(change.path) for change in taken.changes())


def _change_times(reader: Reader, head: Recorded, paths: list[bytes]) -> dict[bytes, int]:
    """Along first parents, so that a merge counts from when it landed."""
    line = list(graph.walk([head], lambda commit: commit.parents[:1])) if paths else []
    times = {}
    for path in paths:
        may_have, past = PathQuery(path).may_have_changed, history.PathHistory(reader, path)
        likely = (one for one in line if may_have(one.event))
        changes = (one for one in likely if past.unchanged_from(one) not in one.parents[:1])
        times[path] = next(changes, line[-1]).commit.time_ns
    return times


def _from_position(reader: Reader, tree: Tree, skipped: int) -> Iterator[Entry]:
    """Nodes that lie wholly before the position are not read."""
    node = trees.load_node(reader, tree)
    yield from node.entries[skipped:]
    for child in node.children:
        if skipped < child.tree.count:
            yield from _from_position(reader, child.tree, skipped)
        skipped = max(skipped - child.tree.count, 0)


class GraphArguments(PageArguments, frozen=True, kw_only=True):
    count_seconds: Annotated[float, msgspec.Meta(ge=0)] = 0
    """How long to go on past the page, for the total. A path's history has to read trees."""


class Graph(msgspec.Struct, frozen=True):
    commits: list[CommitInfo]
    refs: dict[str, list[RefSummary]]
    """By commit, for those on this page."""
    awaited: list[str]
    """Parents of commits on earlier pages that those pages do not hold."""
    more: bool
    total: int | None
    removed: dict[str, Removal]
    """By commit, where the path's content cannot be read."""


@operation("commit_graph", "command", GraphArguments)
def commit_graph(call: Call, arguments: GraphArguments) -> Graph:
    """Newest first: the commits of a ref, those that changed a path, or with no ref those of every ref."""
    repo, guard = call.repo, call.lake.guard
    refs = [ref for ref in list(repo.state.refs.values()) if guard.admits(ref.access, call.caller, X_OK)]
    if call.ref:
        call.require_sight()
        found = history.log(repo.objects, call.commit, call.path)
    else:
        call.require_repo_readable()
        found = graph.walk(ref.head for ref in refs)
    if sought := arguments.search.casefold():
        found = (commit for commit in found if _mentions(commit, sought))
    awaited: dict[Recorded, None] = {}
    skipped = list(islice(found, arguments.offset))
    for commit in skipped:
        awaited.pop(commit, None)
        awaited.update(dict.fromkeys(commit.parents))
    page = dict.fromkeys(islice(found, arguments.limit))
    names: defaultdict[str, list[RefSummary]] = defaultdict(list)
    if guard.admits(repo.state.access, call.caller, R_OK):
        for ref in sorted((ref for ref in refs if ref.head in page), key=lambda ref: ref.name):
            names[ref.head.hex].append(RefSummary.of(ref))
    rest = _count(found, time.monotonic() + arguments.count_seconds if call.path else math.inf)
    total = None if rest is None else len(skipped) + len(page) + rest
    removals = Removals(repo, call.path)
    removed = {one.hex: why for one in page if call.path and (why := removals.of(one))}
    commits = list(map(CommitInfo.of, page))
    return Graph(commits, dict(names), [one.hex for one in awaited], rest != 0, total, removed)


def _mentions(recorded: Recorded, text: str) -> bool:
    commit = recorded.commit
    fields = commit.message, commit.author, commit.committer, *map("=".join, commit.metadata.items())
    # A short word turns up by chance at the start of an id.
    return text in "\n".join(fields).casefold() or (len(text) >= 4 and recorded.hex.startswith(text))


def _count(commits: Iterable[Recorded], deadline: float) -> int | None:
    count = 0
    for _ in commits:
        if time.monotonic() > deadline:
            return None
        count += 1
    return count
