"""Directories and the commit graph a page at a time, for clients that cannot wait for the whole."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from os import R_OK, X_OK
from typing import Annotated, Literal

import msgspec

from lakefuse.errors import ContentCollected, NotFound
from lakefuse.gc.presence import is_collected
from lakefuse.history import graph
from lakefuse.history import log as history
from lakefuse.history.state import Recorded
from lakefuse.names import join_path, path_to_json, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, Reader, Tree, tree_of
from lakefuse.operations.call import Call
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.overview import RefInfo
from lakefuse.operations.table import Arguments, operation
from lakefuse.units import format_time


class PageArguments(Arguments, frozen=True, kw_only=True):
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**53)] = 0
    limit: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 100


class BrowseArguments(PageArguments, frozen=True, kw_only=True):
    prefix: str = ""
    require_content: bool = False
    """Refuse content that was collected, which through the mount is a bare I/O error."""


class Item(msgspec.Struct, frozen=True):
    path: str
    kind: Literal["file", "directory", "symlink"]
    size: int | None
    modified: str
    target: str | None

    @staticmethod
    def of(path: bytes, entry: Entry) -> "Item":
        name, modified, data = path_to_json(path), format_time(entry.mtime_ns), entry.data
        if isinstance(data, Content):
            return Item(name, "file", data.size, modified, None)
        if isinstance(data, Tree):
            return Item(name, "directory", None, modified, None)
        return Item(name, "symlink", None, modified, path_to_json(data))


class Listing(msgspec.Struct, frozen=True):
    commit: str
    staged: bool
    """The branch has been written to since `commit`. None of that is listed."""
    item: Item
    children: list[Item]
    more: bool
    total: int | None
    """None where counting would mean reading every entry."""


@operation("browse", "command", BrowseArguments)
def browse(call: Call, arguments: BrowseArguments) -> Listing:
    """A path as it was committed. No symlink is followed, on the way or at the end."""
    commit, reader = call.commit, call.repo.objects
    # Staged modes must not open what the commit keeps shut.
    committed = Call(call.lake, call.caller, call.repo_name, commit.hex, call.path)
    call.require_sight()
    committed.require_sight()
    entry = trees.find(reader, commit.root, call.path)
    if entry is None:
        hint = "it is only staged: commit it first" if call.entry_at(call.path) else "check the path"
        ref = commit.hex[:8] if call.ref == commit.hex else call.ref
        raise NotFound(f"there is no {show_path(call.path)} at {ref}", hint=hint)
    if arguments.require_content and is_collected(call.repo, None, entry):
        raise ContentCollected(f"the content of {show_path(call.path)} at {commit.hex[:8]} was collected")
    tree, offset, total = tree_of(entry), arguments.offset, None
    if isinstance(entry.data, Tree):
        committed.require_sight(of_content=True)
    if call.lake.guard.is_owner(call.caller.uid) and not arguments.prefix:
        found, total = _from_position(reader, tree, offset), tree.count
    else:
        named = ((one, join_path(call.path, one.name)) for one in _named(reader, tree, arguments.prefix))
        visible = (one for one, path in named if call.may_see(path) and committed.may_see(path))
        found = islice(visible, offset, None)
    children = [Item.of(join_path(call.path, one.name), one) for one in islice(found, arguments.limit)]
    staged = call.workspace is not None and call.workspace.has_staged
    more = next(found, None) is not None
    return Listing(commit.hex, staged, Item.of(call.path, entry), children, more, total)


def _from_position(reader: Reader, tree: Tree, skipped: int) -> Iterator[Entry]:
    """Nodes that lie wholly before the position are not read."""
    node = trees.load_node(reader, tree)
    yield from node.entries[skipped:]
    for child in node.children:
        if skipped < child.tree.count:
            yield from _from_position(reader, child.tree, skipped)
        skipped = max(skipped - child.tree.count, 0)


def _named(reader: Reader, tree: Tree, prefix: str) -> Iterator[Entry]:
    start = prefix.encode()
    exact = trees.lookup(reader, tree, start)
    longer = takewhile(lambda entry: entry.name.startswith(start), trees.entries(reader, tree, start))
    return chain([exact] if exact else [], longer)


class Graph(msgspec.Struct, frozen=True):
    commits: list[CommitInfo]
    refs: dict[str, list[RefInfo]]
    """By commit, for those on this page."""
    awaited: list[str]
    """Parents of commits on earlier pages that those pages do not hold."""
    more: bool


@operation("commit_graph", "command", PageArguments)
def commit_graph(call: Call, arguments: PageArguments) -> Graph:
    """Newest first: the commits of a ref, those that changed a path, or with no ref those of every ref."""
    repo, guard = call.repo, call.lake.guard
    refs = [ref for ref in list(repo.state.refs.values()) if guard.admits(ref.access, call.caller, X_OK)]
    if call.ref:
        call.require_sight()
        found = history.log(repo.objects, call.commit, call.path)
    else:
        guard.require_mode(repo.state.access, call.caller, R_OK, repo.name)
        found = graph.walk(ref.head for ref in refs)
    awaited: dict[Recorded, None] = {}
    for commit in islice(found, arguments.offset):
        awaited.pop(commit, None)
        awaited.update(dict.fromkeys(commit.parents))
    page = dict.fromkeys(islice(found, arguments.limit))
    names: defaultdict[str, list[RefInfo]] = defaultdict(list)
    if guard.admits(repo.state.access, call.caller, R_OK):
        for ref in sorted((ref for ref in refs if ref.head in page), key=lambda ref: ref.name):
            names[ref.head.hex].append(RefInfo(ref.name, "tag" if ref.is_tag else "branch", ref.head.hex))
    more = next(found, None) is not None
    return Graph(list(map(CommitInfo.of, page)), dict(names), [commit.hex for commit in awaited], more)
