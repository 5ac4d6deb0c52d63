"""What `stat` says."""

from pyfuse3 import EntryAttributes

from lakefuse.fs.virtual import Virtual
from lakefuse.history.following import IN_USE_SECONDS
from lakefuse.staging.nodes import Directory, Node

FOREVER = 86400.0
"""Every change behind the kernel's back is announced, so it may keep what it learns."""

_BLOCK_SIZE = 128 << 10
"""Programs size their buffers by this, and each write is a round trip."""


def of_node(node: Node, timeout: float) -> EntryAttributes:
    entry, size = node.entry, node.size
    found = EntryAttributes()
    found.st_ino = node.id
    # A refused lookup drops the name for every user, which would break `getcwd` inside a directory.
    found.entry_timeout = FOREVER if isinstance(node, Directory) else timeout
    found.attr_timeout = timeout
    found.st_mode, found.st_uid, found.st_gid = entry.mode, entry.uid, entry.gid
    found.st_nlink = node.link_count
    found.st_rdev = node.extra.rdev
    found.st_size = size
    found.st_blksize = _BLOCK_SIZE
    found.st_blocks = (size + 511) // 512
    found.st_atime_ns, found.st_mtime_ns, found.st_ctime_ns = node.atime_ns, node.mtime_ns, node.ctime_ns
    workspace = node.workspace
    if node is workspace.root:
        # Or a program that the kernel's cache answers would let its repo fall idle.
        found.entry_timeout = IN_USE_SECONDS / 2
        access = workspace.access
        found.st_mode, found.st_uid, found.st_gid = 0o040000 | access.mode, access.uid, access.gid
        if not entry.mtime_ns and (commit := workspace.repo.state.commits.get(workspace.base)):
            found.st_atime_ns = found.st_mtime_ns = found.st_ctime_ns = commit.commit.time_ns
    return found


def of_virtual(virtual: Virtual, *, listed: bool = False) -> EntryAttributes:
    may_cache, access, found = virtual.refresh(listed=listed), virtual.access, EntryAttributes()
    found.st_ino, found.st_size = virtual.id, virtual.size
    found.entry_timeout = virtual.timeout or FOREVER
    found.attr_timeout = found.entry_timeout if may_cache else 0
    found.st_mode, found.st_uid, found.st_gid = virtual.kind | access.mode, access.uid, access.gid
    # For a directory, 1 tells programs that the count says nothing of its subdirectories.
    found.st_nlink = 1
    found.st_blksize = _BLOCK_SIZE
    found.st_atime_ns = found.st_mtime_ns = found.st_ctime_ns = virtual.time_ns
    return found
