"""Changing the commit beneath a workspace, and what then happens to its nodes."""

from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, Tree, is_directory, same, tree_of
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.snapshot import StagedFile

_FEW_NODES = 256


def reroot(
    directory: Directory,
    tree: Tree,
    differences: list[tuple[bytes, Entry | None, Entry | None]] | None = None,
) -> None:
    """Lay a directory over another tree. What it shows stays the same, so this may stop at any point.

    If the trees' `differences` are given, they may lack the names that have a staged node.
    """
    workspace = directory.workspace
    if directory.tree == tree:
        return
    if differences is None:
        differences = list(trees.differences(workspace.repo.objects, directory.tree, tree))
    for name, old, new in differences:
        if name in directory.overlay:
            if new is None and directory.overlay[name] is None:
                workspace.clear_overlay(directory, name)
        elif old is None:
            workspace.set_overlay(directory, name, None)
        else:
            workspace.stage(directory.children.get(name) or workspace.load(directory, old))
    directory.entry = replace(directory.entry, data=tree)
    workspace.stage(directory)


def prune(node: Node, directory: Directory | None, name: bytes, committed: Entry) -> None:
    """Take a name out of the overlay if its node is exactly the committed entry."""
    workspace = node.workspace
    if node.layers or node.writers or (isinstance(node, Directory) and node.overlay):
        return
    if (node.entry if node.entry.name == name else replace(node.entry, name=name)) != committed:
        return
    if directory is not None:
        workspace.clear_overlay(directory, name)
    if not node.is_in_overlay:
        node.extra.moved_from = node.extra.notes = b""
        node.extra.hashed = None
        workspace.unstage(node)
        workspace.release(node)


def retire(directory: Directory, name: bytes) -> None:
    """Let the tree's entry show under this name. Files that are open keep the node that they have."""
    if node := _take_name(directory, name):
        retire_node(node)


def _take_name(directory: Directory, name: bytes) -> Node | None:
    """Returns its node if that was the last of its names."""
    workspace = directory.workspace
    workspace.clear_overlay(directory, name)
    if name not in directory.children:
        return None
    node = workspace.detach(directory, name)
    if node.lookups:
        workspace.shared.kernel.name_changed(directory.id, name)
    if not node.is_attached:
        return node
    _announce(node)
    return None


def retire_node(top: Node) -> None:
    """It does not recurse, since staged directories can be nested to any depth."""
    parents_first = [top]
    for node in parents_first:
        node.stale = True
        if isinstance(node, Directory):
            parents_first += filter(None, [_take_name(node, name) for name in list(node.children)])
    for node in reversed(parents_first):
        node.workspace.discard(node)
        _announce(node)


def _announce(node: Node) -> None:
    if node.lookups:
        node.workspace.shared.kernel.node_changed(node.id)


def adopt(node: Node, entry: Entry) -> None:
    """Give a node a committed entry that has the same bytes, or any entry if it is a directory."""
    node.entry = replace(entry, name=node.entry.name)
    node.layers = ()
    node.ctime_ns = max(node.ctime_ns, entry.mtime_ns)
    if node.staged:
        node.workspace.stage(node)
    _announce(node)


def shows(node: Node, entry: Entry | None) -> bool:
    """Whether committing this file over that entry would be no change."""
    if entry is None or not node.layers:
        return same(node.entry, entry)
    if not isinstance(entry.data, Content) or entry.data.size != node.size:
        return False
    return same(replace(node.entry, data=StagedFile.of(node, b"").identify()), entry)


def _has_own_changes(directory: Directory, old: Entry | None) -> bool:
    return old is None or (directory.entry.mode, directory.entry.xattrs) != (old.mode, old.xattrs)


def count_subdirectories(
    directory: Directory, tree: Tree, overlay: Iterable[tuple[bytes, Node | None]]
) -> int:
    objects = directory.workspace.repo.objects
    return tree.subdirectories + sum(
        isinstance(node, Directory) - is_directory(trees.lookup(objects, tree, name))
        for name, node in overlay
    )


class Move:
    """A plan to show another tree beneath the staged changes, which stay on top.

    Making the plan may wait for the store, and changes nothing that shows. Applying it cannot fail.
    """

    def __init__(self, directory: Directory, old: Entry, new: Entry) -> None:
        self.conflicts: list[bytes] = []
        """Staged paths that differ between the two trees as well."""
        self.only_open: dict[bytes, Node] = {}
        """Those of them that are unchanged files, but open for writing."""
        self._steps: list[Callable[[], None]] = []
        self._directory(directory, directory.path(), old, new)

    def apply(self) -> None:
        for step in self._steps:
            step()

    def _directory(self, directory: Directory, path: bytes, old: Entry | None, new: Entry | None) -> bool:
        """Plan for a directory and all in it. Returns whether anything staged remains there."""
        before, after = tree_of(old), tree_of(new)
        reroot(directory, before)
        remaining = dict(directory.overlay)
        for name, one, other in self._changed_names(directory, before, after):
            if not self._name(directory, name, join_path(path, name), one, other):
                remaining.pop(name, None)
        entry = replace(self._attributes(directory.entry, path, old, new), data=after)
        subdirectories = count_subdirectories(directory, after, remaining.items())

        def finish() -> None:
            directory.subdirectories = subdirectories
            adopt(directory, entry)

        self._steps.append(finish)
        return any(remaining.values())

    def _changed_names(
        self, directory: Directory, before: Tree, after: Tree
    ) -> list[tuple[bytes, Entry | None, Entry | None]]:
        objects = directory.workspace.repo.objects
        known = directory.children, directory.overlay
        if len(known[0]) + len(known[1]) > _FEW_NODES:
            changed = trees.differences(objects, before, after)
            return [one for one in changed if one[0] in known[0] or one[0] in known[1]]
        names = sorted(known[0].keys() | known[1].keys()) if before != after else []
        pairs = (
            (name, trees.lookup(objects, before, name), trees.lookup(objects, after, name)) for name in names
        )
        return [one for one in pairs if one[1] != one[2]]

    def _attributes(self, mine: Entry, path: bytes, old: Entry | None, new: Entry | None) -> Entry:
        if new is None or not is_directory(new):
            return mine
        if old is None or not is_directory(old):
            xattrs = dict(new.xattrs) | dict(mine.xattrs)
            if any(xattrs[name] != value for name, value in new.xattrs):
                self.conflicts.append(path)
            return replace(new, xattrs=tuple(sorted(xattrs.items())))
        taken = {}
        for name in ("mode", "xattrs", "uid", "gid", "mtime_ns"):
            ours, base, theirs = (getattr(entry, name) for entry in (mine, old, new))
            if ours == base:
                taken[name] = theirs
            elif theirs not in (base, ours) and name in ("mode", "xattrs"):
                self.conflicts.append(path)
        return replace(mine, **taken)

    def _name(
        self, directory: Directory, name: bytes, path: bytes, old: Entry | None, new: Entry | None
    ) -> bool:
        """Plan for one name that differs between the trees. Returns whether it stays in the overlay."""
        node = directory.children.get(name)
        if isinstance(node, Directory):
            stays = self._subdirectory(node, path, old, new)
        elif node is None:
            stays = new is not None
            if stays and not same(old, new):
                self.conflicts.append(path)
        else:
            stays = self._file(node, directory, name, path, old, new)
        if not stays:
            self._steps.append(partial(retire, directory, name))
        return stays and name in directory.overlay

    def _subdirectory(self, node: Directory, path: bytes, old: Entry | None, new: Entry | None) -> bool:
        if new is not None and is_directory(new):
            self._directory(node, path, old, new)
            self._steps.append(partial(prune, node, node.parent, new.name, new))
            return True
        is_emptied = is_directory(old) and not (node.staged and self._directory(node, path, old, None))
        if is_emptied and not _has_own_changes(node, old):
            return False
        if is_emptied or (new is not None and not same(old, new)):
            self.conflicts.append(path)
        return True

    def _file(
        self, node: Node, directory: Directory, name: bytes, path: bytes, old: Entry | None, new: Entry | None
    ) -> bool:
        if not node.writers and new is not None and shows(node, new):
            self._steps += [partial(adopt, node, new), partial(prune, node, directory, name, new)]
        elif not node.writers and shows(node, old):
            return False
        elif not same(old, new) and not (new is None and is_directory(old)):
            self.conflicts.append(path)
            if not node.layers and same(node.entry, old):
                self.only_open[path] = node
        return True
