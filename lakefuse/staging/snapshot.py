"""What is staged at one moment, held still so that it can be turned into a tree without the lock."""

import copy
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from lakefuse.blocking import before_waiting, run_locked
from lakefuse.errors import NotFound
from lakefuse.history.diff import Change, diff
from lakefuse.names import join_path, show_path, split_path
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_content
from lakefuse.objects.depth import MAX_DEPTH, TooDeep, require_depth
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import EMPTY_TREE, Content, Entry, Tree, Writer, is_directory, tree_of
from lakefuse.objects.writer import ScratchWriter
from lakefuse.staging.ignoring import Matcher, ignored, matches_nothing
from lakefuse.staging.layers import Layer, Layered
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.turns import visit_staged
from lakefuse.staging.workspace import Workspace

_NAMES_AT_ONCE = 1 << 14
"""A larger directory is sorted and stored in parts, which bounds both pauses and memory."""


@dataclass(slots=True, eq=False)
class StagedFile:
    """A file with staged bytes. `content` and `origin` are filled in on the way to a commit."""

    path: bytes
    node: Node
    entry: Entry
    layers: tuple[Layer, ...]
    version: int
    notes: bytes
    content: Content
    origin: bytes = b""

    @staticmethod
    def of(node: Node, path: bytes) -> "StagedFile":
        layers = node.layers
        if layers and not layers[-1].sealed:
            layers = (*layers[:-1], layers[-1].as_it_stands())
        return StagedFile(path, node, node.entry, layers, node.version, node.extra.notes, node.content)

    def write(self, writer: Writer, is_stored: Callable[[Content], bool] | None = None) -> Content:
        """`is_stored` tells whether the writer can count on a chunk that was uploaded early."""
        below, top = self.entry.data, self.layers[-1]
        assert isinstance(below, Content)
        if len(self.layers) == 1 and top.floor == top.size == below.size > 0 and not top.starts:
            return below
        objects = self.node.workspace.repo.objects
        return write_content(writer, Layered(objects, FileReader(objects, below), self.layers, is_stored))

    def identify(self) -> Content:
        """The content that a commit would give it. The answer is kept until the file changes."""
        known = self.node.extra.hashed
        if known is not None and known[0] == self.version:
            return known[1]
        before_waiting(self.identify)
        content = self.write(ScratchWriter(self.node.workspace.repo.objects))
        with self.node.workspace.lock:
            self.node.own_extra().hashed = self.version, content
        return content


@dataclass(slots=True)
class _StagedDirectory:
    entry: Entry
    names: list[bytes]
    children: list["_Item"]


_Item = _StagedDirectory | StagedFile | Entry | None


def _entry_of(writer: Writer, item: _Item, name: bytes) -> Entry | None:
    if isinstance(item, StagedFile):
        return replace(item.entry, name=name, data=item.content, origin=item.origin)
    if isinstance(item, _StagedDirectory):
        tree, children = tree_of(item.entry), zip(item.names, item.children, strict=True)
        while edits := {
            key: _entry_of(writer, child, key) for key, child in islice(children, _NAMES_AT_ONCE)
        }:
            tree = trees.update(writer, tree, edits)
        return replace(item.entry, data=tree)
    return item and replace(item, name=name)


def _is_deeper(path: bytes, before: bytes) -> bool:
    return path.count(b"/") > before.count(b"/")


def _sorted(names: list[bytes]) -> list[bytes]:
    """No other thread runs during a sort, so a long list is sorted in parts, which merge quickly."""
    parts = (sorted(names[at : at + _NAMES_AT_ONCE]) for at in range(0, len(names), _NAMES_AT_ONCE))
    return sorted([name for part in parts for name in part])


class Snapshot:
    """Of `scope` and all below it. It takes the lock in turns. Only a sealed one may be committed.

    It leaves out the new files that `.lakefuseignore` matches. A query that names one still gets it.
    It holds backing files on disk, so keep it out of reference cycles: an idle daemon never collects those.
    """

    def __init__(
        self, workspace: Workspace, scope: bytes, *, seal: bool = False, with_ignored: bool = False
    ) -> None:
        self.scope = scope
        self.files: list[StagedFile] = []
        """In the order of a listing, so that files which are read together are stored together."""
        self.open_files: list[bytes] = []
        self.ignored: set[bytes] = set()
        """The paths that were left out."""
        self._workspace = workspace
        self._seal, self._with_ignored = seal, with_ignored
        self._objects = workspace.repo.objects
        self._matchers: list[Matcher] = []
        self._seen_files: dict[Node, StagedFile | Entry] = {}
        self._seen_directories: dict[Node, tuple[Entry, dict[bytes, Node | None]]] = {}
        self._left_out: set[tuple[Node, bytes]] = set()
        visit_staged(workspace, self._visit, self._find_top)
        if len(set(self._matchers)) > 1:
            # The patterns changed meanwhile. With the lock held throughout, they cannot do so again.
            run_locked(workspace.lock, lambda: visit_staged(workspace, self._visit, self._find_top))
        workspace.recent_trees.append(self.trees)
        self._moved_down: list[tuple[bytes, Tree, set[bytes]]] = []
        """Stored trees that renames have put deeper than they were, and the names staged over each."""
        is_left_out = self.scope_is_ignored and seal and not isinstance(self._node, Directory)
        self.ignored.update([scope] if is_left_out else [])
        self._top = None if is_left_out else self._take(self._node, scope, self._is_deeper)
        del self._seen_files, self._seen_directories

    def _find_top(self) -> Node | None:
        workspace, scope = self._workspace, self.scope
        self.base = workspace.base
        self.base_root = workspace.base_root
        self.trees = workspace.trees
        self.is_staged = workspace.root.staged
        """Whether this machine had anything of its own there."""
        self._ancestors: list[Entry | None] = []
        node: Node | None = workspace.root
        for name in split_path(scope):
            self._ancestors.append(node.entry if isinstance(node, Directory) else None)
            node = workspace.child(node, name) if isinstance(node, Directory) else None
        self._committed_root = workspace.committed_root or self.base_root
        self.old = trees.find(self._objects, self._committed_root, scope)
        """The entry at the scope in the commit."""
        self.shared = (
            trees.find(self._objects, self.base_root, scope) if workspace.committed_root else self.old
        )
        """The same with the shared changes."""
        if node is None and self.old is None and self.shared is None:
            raise NotFound(f"there is no {show_path(scope)} on {workspace.name}", hint="check the path")
        self._matches = matches_nothing if self._with_ignored or not self.is_staged else ignored(workspace)
        self.scope_is_ignored = node is not None and bool(scope) and self._is_ignored(node, scope)
        if self.scope_is_ignored and not self._seal:
            self._matches = matches_nothing
        self._matchers.append(self._matches)
        self._node = node
        self._is_deeper = node is not None and _is_deeper(scope, node.committed_path())
        return node

    def _visit(self, node: Node) -> None:
        if isinstance(node, Directory):
            self._seen_directories[node] = node.entry, node.overlay.copy()
            return
        is_wanted = self._matches is matches_nothing
        for parent, name in node.links if self._left_out or not is_wanted else ():
            if self._is_ignored(node, join_path(parent.path(), name)):
                self._left_out.add((parent, name))
            else:
                self._left_out.discard((parent, name))
                is_wanted = True
        # An ignored file would gain a layer with each commit.
        if node.layers and self._seal and is_wanted:
            node.layers[-1].sealed = True
        self._seen_files[node] = StagedFile.of(node, b"") if node.layers else node.entry

    def _is_ignored(self, node: Node, path: bytes) -> bool:
        """Only what was written here as new can be. What is committed, shared or imported stays tracked."""
        is_directory = isinstance(node, Directory)
        if not self._matches(path, is_directory):
            return False
        data = node.entry.data
        if tree_of(node.entry).count or (isinstance(data, Content) and not node.layers):
            return False
        known = {path, node.committed_path()}
        return not any(trees.find(self._objects, self.base_root, one) for one in known)

    def _take(self, node: Node | None, path: bytes, is_deeper: bool) -> _Item:
        if node is None or node.is_special:
            return None
        if not isinstance(node, Directory):
            return self._take_file(node, path)
        if len(path) > MAX_DEPTH and path.count(b"/") >= MAX_DEPTH:
            raise TooDeep(path)
        entry, overlay = self._seen_directories.pop(node)
        tree = tree_of(entry)
        is_deeper = _is_deeper(path, node.extra.moved_from) if node.extra.moved_from else is_deeper
        if is_deeper and tree.subdirectories:
            self._moved_down.append((path, tree, set(overlay)))
        names = _sorted(list(overlay))
        children: list[_Item] = [None] * len(names)
        for wants_directory in (False, True):
            for at, name in enumerate(names):
                if isinstance(child := overlay[name], Directory) is not wants_directory:
                    continue
                if self._left_out and not wants_directory and child and (node, name) in self._left_out:
                    self.ignored.add(join_path(path, name))
                else:
                    children[at] = self._take(child, join_path(path, name), is_deeper)
        is_bare = not any(children) and not tree.count
        holds_ignored = is_bare and any(join_path(path, name) in self.ignored for name in names)
        is_new = holds_ignored and not trees.find(self._objects, self.base_root, path)
        if is_new or (is_bare and path and self._is_ignored(node, path)):
            self.ignored.add(path)
            return None
        return _StagedDirectory(entry, names, children)

    def _take_file(self, node: Node, path: bytes) -> StagedFile | Entry:
        if node.writers:
            self.open_files.append(path)
        seen = self._seen_files[node]
        if isinstance(seen, StagedFile):
            seen = copy.copy(seen) if seen.path else seen  # It has several names.
            seen.path = path
            self.files.append(seen)
        return seen

    def drop_files(self) -> None:
        """Once it is committed, so that each file's memory comes free as the file leaves staging."""
        self.files, self._top = [], None

    def build(self, writer: Writer) -> Entry | None:
        """The entry at the scope, from the `content` and `origin` that its files have been given."""
        return _entry_of(writer, self._top, self.scope.rpartition(b"/")[2])

    def build_root(self, writer: Writer) -> Entry:
        """The base commit's tree, with the scope as it is staged."""
        for moved in self._moved_down:
            require_depth(writer, *moved)
        names = split_path(self.scope)
        way: list[Entry | None] = [self.base_root]
        for name in names[:-1]:
            way.append(trees.lookup(writer, tree_of(way[-1]), name))
        new = self.build(writer)
        for name, old, staged in reversed(list(zip(names, way, self._ancestors, strict=False))):
            if old is not None and is_directory(old):
                new = replace(old, data=trees.update(writer, tree_of(old), {name: new}))
            elif staged is not None and new is not None:
                new = replace(staged, data=trees.update(writer, EMPTY_TREE, {name: new}))
            else:
                new = old
        assert new is not None
        return new

    def identify_files(self, wanted: Callable[[StagedFile], bool]) -> None:
        """Give the wanted files their content ids, and the rest ids that equal no other."""
        for file in self.files:
            file.content = file.identify() if wanted(file) else Content(os.urandom(32), file.layers[-1].size)

    def has_changes(self, *, own: bool = False) -> bool:
        return any(self._changes(own))

    def changes(self, *, own: bool = False) -> list[Change]:
        """Since the commit. With `own`, only this machine's, which lie over the shared ones."""
        return list(self._changes(own))

    def _changes(self, own: bool) -> Iterator[Change]:
        def may_be_unchanged(file: StagedFile) -> bool:
            old = trees.find(self._objects, self.base_root if own else self._committed_root, file.path)
            return old is not None and isinstance(old.data, Content) and old.data.size == file.layers[-1].size

        self.identify_files(may_be_unchanged)
        writer = ScratchWriter(self._objects)
        return diff(writer, self.shared if own else self.old, self.build(writer), self.scope)


def take(
    workspace: Workspace, scope: bytes = b"", *, seal: bool = False, with_ignored: bool = False
) -> Snapshot:
    return Snapshot(workspace, scope, seal=seal, with_ignored=with_ignored)
