"""The inodes that the kernel knows, and how often it has been told of each."""

import errno
import threading

from pyfuse3 import EntryAttributes

from lakefuse.errors import FileError
from lakefuse.fs.repos import RepoDirectory
from lakefuse.fs.virtual import Inode, Virtual
from lakefuse.lake.guard import settings_of
from lakefuse.lake.lake import Lake
from lakefuse.mount import attributes
from lakefuse.staging.workspace import Workspace


class KernelInodes:
    def __init__(self, lake: Lake, top: Virtual) -> None:
        self._lake = lake
        self._is_shared = lake.options.allow_other
        self.nodes = lake.staging.shared.inodes
        top.lookups = 1
        self._virtuals = {top.id: top}
        self._lock = threading.Lock()

    def __getitem__(self, inode: int) -> Inode:
        if (node := self.nodes.get(inode)) is not None:
            return node
        found = self._virtuals.get(inode)
        if found is None or found.is_stale:
            raise FileError(errno.ESTALE)
        return found

    def timeout(self, workspace: Workspace) -> float:
        """The kernel's cache serves every user, so under access rules it must ask each time."""
        return 0 if self._is_shared and settings_of(workspace.repo).access else attributes.FOREVER

    def attributes(self, node: Inode) -> EntryAttributes:
        if isinstance(node, Virtual):
            return attributes.of_virtual(node)
        return attributes.of_node(node, self.timeout(node.workspace))

    def enter(self, node: Inode, *, listed: bool = False) -> EntryAttributes:
        if isinstance(node, Virtual):
            found = attributes.of_virtual(node, listed=listed)
            with self._lock:
                self._virtuals.setdefault(node.id, node).lookups += 1
            return found
        node.lookups += 1
        view = node.workspace
        found = attributes.of_node(node, self.timeout(view))
        # The likes of `main~1` and a prefix can come to mean another commit, and nothing announces that.
        if node is view.root and not (
            self._lake.is_branch(view) or view.is_tag or view.name == view.base.hex()
        ):
            found.entry_timeout = 0
        return found

    def forget_virtual(self, inode: int, count: int) -> None:
        with self._lock:
            if (found := self._virtuals.get(inode)) is not None:
                found.lookups -= count
                if found.lookups <= 0:
                    del self._virtuals[inode]

    def repos(self) -> list[RepoDirectory]:
        with self._lock:
            return [one for one in self._virtuals.values() if isinstance(one, RepoDirectory)]
