"""One ref as a tree of nodes: a commit, with whatever is staged laid over it."""

import heapq
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace

from lakefuse.errors import LakeError
from lakefuse.history.events import Access
from lakefuse.history.repo import Repo
from lakefuse.names import split_path
from lakefuse.objects import trees
from lakefuse.objects.loose import Nodes
from lakefuse.objects.model import Entry
from lakefuse.staging import records
from lakefuse.staging.database import Database, KeyUpdates
from lakefuse.staging.layers import BackingFiles, ExtentChanges, Layer
from lakefuse.staging.mtimes import LocalMtimes
from lakefuse.staging.nodes import Directory, Inodes, Node, Root, node_for
from lakefuse.staging.records import number

_LAYER_FIELDS = attrgetter("backing.id", "floor", "size")

ChangedNodes = defaultdict[Node, set[bytes]]
"""Each with the names that have changed in its overlay, if it is a directory."""


class Kernel:
    """Told what changed behind the back of whoever caches nodes. No call may wait."""

    def content_changed(self, node_id: int) -> None:
        pass

    def node_changed(self, node_id: int) -> None:
        pass

    def name_changed(self, directory_id: int, name: bytes) -> None:
        pass


@dataclass
class StagingContext:
    database: Database
    files: BackingFiles
    inodes: Inodes = field(default_factory=Inodes)
    kernel: Kernel = field(default_factory=Kernel)
    replacing: deque[Node] = field(default_factory=deque)
    """Files that took the place of staged bytes, by rename or truncation. As ext4 does, sync them unasked."""
    nameless: set[Node] = field(default_factory=set)
    """Files whose layers lie on stored content, and which lost their last name while they were open."""
    on_filled: Callable[[Node], None] = lambda node: None
    """A file that is written in order has more to upload. It is called under the lock, and must not wait."""
    await_room: Callable[[], None] = lambda: None
    """Makes room for the log, or raises `NoSpace`."""

    def __post_init__(self) -> None:
        self.mtimes = LocalMtimes(self.database)


class Workspace:
    """Hold `lock` for every use, and call `save` before letting go of it after a change.

    A step lets go of the lock while it waits for the store: see `lakefuse.blocking`.
    """

    repo: Repo
    """Unset in a workspace read from the staging database, until its repo is opened."""

    def __init__(
        self, shared: StagingContext, repo_id: str, name: str, base: bytes, root: Entry, root_id: int = 0
    ) -> None:
        self.shared = shared
        self.key = os.urandom(8)
        self.repo_id = repo_id
        self.name = name
        """The ref as it is spelled in paths, without the "@"."""
        self.ref = name
        """The same, except that a transaction stands for its branch."""
        self.base = base
        self.base_root = root
        """What the staged nodes lie on: the tree of the commit `base`, with any shared changes."""
        self.committed_root: Entry | None = None
        """The commit's own tree, if there are shared changes."""
        self.trees: Nodes = {}
        """What `base_root` and the staged directories need of nodes that are in no pack."""
        self.saved_trees: Nodes = {}
        self.recent_trees: deque[Nodes] = deque(maxlen=16)
        """For queries that are still reading what was shown a moment ago."""
        self.access = Access(0o755, os.geteuid(), os.getegid())
        self.is_tag = False
        self.is_current = False
        """It has caught up with its branch at least once since the lake was opened."""
        self.refusal: LakeError | None = None
        """Why it cannot be written, if so."""
        self.contested: set[bytes] = set()
        """Staged paths that the branch has changed since, and the commit on which they were staged."""
        self.made_on = b""
        self.only_open: dict[bytes, tuple[Node, Entry]] = {}
        """Those contested only because the file was open for writing, each with its entry at that time."""
        self.intended = b""
        """A commit or a share that was sent to the journal, and is not yet taken out of staging."""
        self.lock = threading.RLock()
        self.acting = threading.RLock()
        """Held through a whole action, so that `base` stays put."""
        self.observers: dict[int, ChangedNodes] = {}
        """For work that lets go of the lock, and must learn what changed meanwhile."""
        self._batch: KeyUpdates = {}
        self._unsaved: set[Node] = set()
        self.root = Root(self, None, root)
        if root_id:
            self.root.id = root_id
            shared.inodes[root_id] = self.root
        else:
            shared.inodes.enter(self.root, f"{repo_id}@{name}".encode())

    @property
    def has_staged(self) -> bool:
        """Whether it may differ from its commit, by changes of its own or shared ones."""
        return self.root.staged or self.committed_root is not None

    def require_writable(self) -> None:
        if self.refusal is not None:
            raise self.refusal.with_traceback(None)

    def committed(self, directory: Directory, name: bytes) -> Entry | None:
        """The entry that the directory's own tree has under that name."""
        tree = directory.tree
        return trees.lookup(self.repo.objects, tree, name) if tree.count else None

    def child(self, directory: Directory, name: bytes) -> Node | None:
        node = directory.children.get(name)
        if node is not None or name in directory.overlay:
            return node
        entry = self.committed(directory, name)
        return None if entry is None else self.load(directory, entry)

    def load(self, directory: Directory, entry: Entry) -> Node:
        node = directory.children[entry.name] = node_for(self, directory, entry)
        self.shared.inodes.enter(node, number(directory.id) + entry.name)
        return node

    def find(self, path: bytes) -> Node | None:
        node: Node | None = self.root
        for name in split_path(path):
            node = self.child(node, name) if isinstance(node, Directory) else None
        return node

    def peek(self, path: bytes) -> Entry | None:
        """The entry at a path, without bringing nodes into memory."""
        node: Node = self.root
        names = split_path(path)
        for at, name in enumerate(names):
            if not isinstance(node, Directory) or node.overlay.get(name, node) is None:
                return None
            if name not in node.children:
                return trees.find(self.repo.objects, node.entry, b"/".join(names[at:]))
            node = node.children[name]
        return node.entry

    def listing(
        self, directory: Directory, staged: Iterator[bytes], after: bytes
    ) -> Iterator[tuple[bytes, Node]]:
        """Children beyond `after`, in order of name. `staged` gives the overlay's names from there on."""
        committed = (
            (entry.name, 0, entry) for entry in trees.entries(self.repo.objects, directory.tree, after)
        )
        for name, _, entry in heapq.merge(committed, ((name, 1, None) for name in staged)):
            node = directory.children.get(name)
            if name == after:
                continue
            after = name
            if node is None and entry is not None and name not in directory.overlay:
                node = self.load(directory, entry)
            if node is not None:
                yield name, node

    def release(self, node: Node) -> None:
        """Drop a node from memory if nothing needs it, and then its parents likewise."""
        while not (node.lookups or node.handles or node.staged):
            parent = node.parent
            if isinstance(node, Directory) and node.children and not node.stale:
                return
            if node.is_attached and (node.pinned or parent is None):
                return
            if self.shared.inodes.get(node.id) is node:
                del self.shared.inodes[node.id]
            node.layers = ()
            self.shared.nameless.discard(node)
            if parent is None or parent.children.get(node.entry.name) is not node:
                return
            del parent.children[node.entry.name]
            node = parent

    def stage(self, node: Node) -> None:
        """Note that a node has changed, which puts it and its ancestors into the overlay."""
        if self.observers:
            self._tell_observers(node)
        if node.staged and not node.extra.links:
            self._unsaved.add(node)
            return
        waiting = [node] if node.is_attached else []
        while waiting:
            node = waiting.pop()
            node.staged = True
            self._unsaved.add(node)
            if node is self.root:
                self.note_header()
            for parent, name in node.links:
                if parent.overlay.get(name) is not node:
                    self.set_overlay(parent, name, node)
                if not parent.staged:
                    waiting.append(parent)

    def _tell_observers(self, node: Node, *names: bytes) -> None:
        for changed in self.observers.values():
            changed[node].update(names)

    def unstage(self, node: Node) -> None:
        if node.staged:
            node.staged = False
            self._unsaved.discard(node)
            self._batch[records.NODE + self.key + number(node.id)] = None
            if node is self.root:
                self.note_header()

    def set_overlay(self, directory: Directory, name: bytes, node: Node | None) -> None:
        self._tell_observers(directory, name)
        directory.overlay[name] = node
        self._batch[records.LINK + self.key + number(directory.id) + name] = number(node.id) if node else b""

    def clear_overlay(self, directory: Directory, name: bytes) -> None:
        if name in directory.overlay:
            self._tell_observers(directory, name)
            del directory.overlay[name]
            self._batch[records.LINK + self.key + number(directory.id) + name] = None

    def attach(self, directory: Directory, name: bytes, node: Node) -> None:
        """Give a node one more name, which must be free."""
        if node.parent is None:
            node.parent = directory
            node.entry = replace(node.entry, name=name)
        else:
            node.own_extra().links += ((directory, name),)
        node.pinned = True
        directory.children[name] = node
        directory.subdirectories += isinstance(node, Directory)
        self.set_overlay(directory, name, node)
        self.stage(directory)
        self.stage(node)

    def detach(self, directory: Directory, name: bytes) -> Node:
        """Take a name from a node in memory. The overlay's entry for that name is the caller's to set."""
        node = directory.children.pop(name)
        if (directory, name) in node.extra.links:
            node.extra.links = tuple(link for link in node.extra.links if link != (directory, name))
        elif node.extra.links:
            (node.parent, first), node.extra.links = node.extra.links[0], node.extra.links[1:]
            node.entry = replace(node.entry, name=first)
        else:
            node.parent = None
            return node
        # A commit may have taken the names that remain, and `stage` counts on a staged node being reachable.
        if not node.is_in_overlay:
            self.unstage(node)
        return node

    def discard(self, node: Node) -> None:
        """Forget what is staged of a node that has lost its last name."""
        if isinstance(node, Directory):
            for name in list(node.overlay):
                self.clear_overlay(node, name)
        elif node.handles and node.layers and node.layers[0].floor:
            self.shared.nameless.add(node)
        self.unstage(node)
        self.release(node)

    def note_extents(self, layer: Layer, changes: ExtentChanges) -> None:
        for start, end in changes:
            self._batch[records.EXTENT + layer.backing.id + number(start)] = (
                None if end is None else number(end)
            )

    def note(self, key: bytes, value: bytes | None) -> None:
        """Write to the staging database along with the next `save`."""
        self._batch[key] = value

    def note_header(self) -> None:
        header = records.WorkspaceRecord(
            self.repo_id, self.name, self.base, self.base_root, self.root.id,
            sorted(self.contested), self.made_on, self.intended,
        )  # fmt: skip
        self._batch[records.WORKSPACE + self.key] = records.encode(header) if self.root.staged else None
        # The log may have been tidied away by the time that this workspace is recovered.
        wanted = self.trees if self.root.staged else {}
        for one in wanted.keys() ^ self.saved_trees.keys() if wanted is not self.saved_trees else ():
            self._batch[records.TREE + self.key + one] = wanted[one].data if one in wanted else None
        self.saved_trees = wanted

    def save(self) -> None:
        """Log all changes since the last call as one atomic batch. If that fails, they stay due."""
        batch = self._batch
        for node in self._unsaved:
            layers = [*map(_LAYER_FIELDS, node.layers)]
            extra = node.extra
            record = records.NodeRecord(
                node.entry, node.atime_ns, node.ctime_ns, node.version, layers,
                node.subdirectories if isinstance(node, Directory) else 0,
                extra.rdev, extra.moved_from, extra.notes,
            )  # fmt: skip
            batch[records.NODE + self.key + number(node.id)] = records.encode(record)
        self._unsaved.clear()
        if batch:
            self.shared.database.write(batch)
            self._batch = {}

    def staged_nodes(self) -> Iterator[Node]:
        """Every staged node, parents first. One with several names comes once for each."""
        waiting: list[Node] = [self.root] if self.root.staged else []
        while waiting:
            node = waiting.pop()
            yield node
            if isinstance(node, Directory):
                waiting.extend(filter(None, node.overlay.values()))
