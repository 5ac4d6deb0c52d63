"""Inodes: the files and directories of a ref that are in use or staged."""

import stat
from typing import TYPE_CHECKING

from blake3 import blake3

from lakefuse.history.events import Access
from lakefuse.objects.model import Content, Entry, Tree, tree_of
from lakefuse.staging.layers import Layer

if TYPE_CHECKING:
    from lakefuse.staging.workspace import Workspace

INODE_BITS = 52
"""Programs that keep inode numbers in a double can hold these. Larger numbers are the mount's own."""


class Node:
    """`entry` holds the attributes as they are now, and the committed data that any changes lie on."""

    __slots__ = (
        "atime_ns", "ctime_ns", "entry", "extra", "handles", "id", "layers", "lookups", "parent",
        "pinned", "staged", "stale", "version", "workspace", "writers",
    )  # fmt: skip

    def __init__(self, workspace: "Workspace", parent: "Directory | None", entry: Entry) -> None:
        self.id = 0
        self.workspace = workspace
        self.parent = parent
        self.entry = entry
        self.atime_ns = self.ctime_ns = entry.mtime_ns
        self.layers: tuple[Layer, ...] = ()
        self.version = 0
        """Rises with each change of the file's bytes."""
        self.staged = False
        """It is in its parent's overlay, and so in the staging database."""
        self.stale = False
        """The branch has moved on from it. Files that are open keep reading it."""
        self.pinned = False
        """Its number cannot be worked out from its path, so it stays in memory."""
        self.lookups = self.handles = self.writers = 0
        self.extra = _NOTHING

    def own_extra(self) -> "Extra":
        if self.extra is _NOTHING:
            self.extra = Extra()
        return self.extra

    @property
    def links(self) -> "list[tuple[Directory, bytes]]":
        return [(self.parent, self.entry.name), *self.extra.links] if self.parent else []

    @property
    def link_count(self) -> int:
        return 1 + len(self.extra.links) if self.parent else 0

    @property
    def access(self) -> Access:
        return Access(self.entry.mode & 0o7777, self.entry.uid, self.entry.gid)

    @property
    def content(self) -> Content:
        assert isinstance(self.entry.data, Content)
        return self.entry.data

    @property
    def size(self) -> int:
        data = self.entry.data
        if isinstance(data, Content):
            return self.layers[-1].size if self.layers else data.size
        return len(data) if isinstance(data, bytes) else 4096

    @property
    def mtime_ns(self) -> int:
        """As `stat` gives it."""
        mtimes, branch = self.workspace.shared.mtimes, (self.workspace.repo_id, self.workspace.name)
        return (
            mtimes.of(branch, self.path(), self.entry) if branch in mtimes.branches else self.entry.mtime_ns
        )

    @property
    def is_special(self) -> bool:
        """FIFOs, sockets and devices live on a branch, but no commit takes them."""
        return stat.S_IFMT(self.entry.mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

    @property
    def is_attached(self) -> bool:
        return self.parent is not None

    @property
    def is_in_overlay(self) -> bool:
        return any(name in parent.overlay for parent, name in self.links)

    def path(self) -> bytes:
        names, node = [], self
        while node.parent is not None:
            names.append(node.entry.name)
            node = node.parent
        return b"/".join(reversed(names))

    def committed_path(self) -> bytes:
        """Where it lay before any staged renames."""
        names, node = [], self
        while node.parent is not None and not node.extra.moved_from:
            names.append(node.entry.name)
            node = node.parent
        return b"/".join(filter(None, [node.extra.moved_from, *reversed(names)]))


class Extra:
    """What few nodes need. The rest share one empty instance, so that a million nodes stay small."""

    __slots__ = ("has_company", "hashed", "links", "moved_from", "notes", "rdev")

    def __init__(self) -> None:
        self.links: tuple[tuple[Directory, bytes], ...] = ()
        self.has_company = False
        """It was opened again while it was open for writing."""
        self.rdev = 0
        self.moved_from = b""
        self.notes = b""
        """The watcher's record of how the staged bytes came about."""
        self.hashed: tuple[int, Content] | None = None
        """The id of the staged bytes at some version."""


_NOTHING = Extra()


class Directory(Node):
    __slots__ = ("children", "overlay", "subdirectories")

    def __init__(self, workspace: "Workspace", parent: "Directory | None", entry: Entry) -> None:
        super().__init__(workspace, parent, entry)
        self.children: dict[bytes, Node] = {}
        """Every child that is in memory."""
        self.overlay: dict[bytes, Node | None] = {}
        """Staged children. None hides a name of the tree, and appears for no other name."""
        self.subdirectories = self.tree.subdirectories

    @property
    def tree(self) -> Tree:
        return tree_of(self.entry)

    @property
    def link_count(self) -> int:
        return 2 + self.subdirectories if self.is_attached else 0

    @property
    def is_empty(self) -> bool:
        return len(self.overlay) == self.tree.count and not any(self.overlay.values())


class Root(Directory):
    """A ref's own directory. Its mode and owner belong to the ref, not to any commit."""

    __slots__ = ()

    @property
    def access(self) -> Access:
        return self.workspace.access

    @property
    def is_attached(self) -> bool:
        return not self.stale


def node_for(workspace: "Workspace", parent: Directory | None, entry: Entry) -> Node:
    return (Directory if type(entry.data) is Tree else Node)(workspace, parent, entry)


class Inodes(dict[int, Node]):
    """Every node in memory, by number. A number follows from the path, so it outlives the node."""

    def enter(self, node: Node, seed: bytes) -> None:
        while True:
            seed = blake3(seed).digest(8)
            node.id = int.from_bytes(seed, "big") >> (64 - INODE_BITS) | 2
            if self.setdefault(node.id, node) is node:
                return
            node.pinned = True
