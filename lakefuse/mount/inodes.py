"""The inodes that the kernel knows, and how often it has been told of each."""

import errno

from pyfuse3 import EntryAttributes

from lakefuse.errors import FileError, InvalidName
from lakefuse.lake.lake import Lake
from lakefuse.mount import attributes
from lakefuse.mount.dispatch import Reading
from lakefuse.mount.permissions import Permissions
from lakefuse.mount.virtual import Virtual, Virtuals
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.workspace import Workspace


def require_current(node: Node) -> None:
    """Call it under the workspace's lock. On `ESTALE` the kernel looks the whole path up again."""
    if node.stale:
        raise FileError(errno.ESTALE)


class KernelInodes:
    def __init__(self, lake: Lake, top: Virtual, permissions: Permissions) -> None:
        self.virtuals = Virtuals(top)
        self._lake = lake
        self._nodes = lake.staging.shared.inodes
        self._permissions = permissions

    def __getitem__(self, inode: int) -> Node | Virtual:
        return self._nodes.get(inode) or self.virtuals[inode]

    def directory(self, inode: int) -> Directory:
        """A directory of a ref, for a change that no other directory takes."""
        found = self[inode]
        if isinstance(found, Directory):
            return found
        raise FileError(found.refusal if isinstance(found, Virtual) else errno.ENOTDIR)

    def timeout(self, workspace: Workspace) -> float:
        return attributes.FOREVER if self._permissions.may_cache(workspace) else 0

    def attributes(self, node: Node) -> EntryAttributes:
        return attributes.of_node(node, self.timeout(node.workspace))

    def enter(self, node: Node) -> EntryAttributes:
        node.lookups += 1
        return self.attributes(node)

    def enter_virtual(self, virtual: Virtual, *, listed: bool = False) -> EntryAttributes:
        found = virtual.listed_attributes() if listed else virtual.attributes()
        self.virtuals.remember(virtual)
        return found

    def enter_child(self, directory: Virtual, name: str, *, listed: bool = False) -> EntryAttributes:
        while True:
            try:
                child = directory.child(name)
            except InvalidName:
                raise FileError(errno.ENOENT) from None
            if isinstance(child, Virtual):
                return self.enter_virtual(child, listed=listed)
            with Reading(child):
                if not child.root.stale:
                    found = self.enter(child.root)
                    break
        # The likes of `main~1` and a prefix can come to mean another commit, and nothing announces that.
        if not (self._lake.is_branch(child) or child.is_tag or child.name == child.base.hex()):
            found.entry_timeout = 0
        return found

    def forget(self, inode: int, count: int) -> None:
        node = self._nodes.get(inode)
        if node is None:
            self.virtuals.forget(inode, count)
            return
        with Reading(node.workspace) as workspace:
            node.lookups -= count
            if node is workspace.root and not node.lookups and not self._lake.is_branch(workspace):
                self._lake.drop(workspace)
            else:
                workspace.release(node)
