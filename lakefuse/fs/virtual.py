"""Inodes that no tree holds: the mount point, repos, history and control files."""

import errno
import stat
from collections.abc import Callable, Sequence

from blake3 import blake3

from lakefuse.caller import Caller
from lakefuse.errors import FileError
from lakefuse.history.events import Access
from lakefuse.lake.landing import Outcome
from lakefuse.staging.nodes import INODE_BITS, Node
from lakefuse.staging.workspace import Workspace

XATTR_PREFIX = b"user.lakefuse."


class OpenFile:
    """What a file handle does. Its holder has checked that it was opened for it."""

    is_direct = True
    """Its reads and writes pass the kernel's page cache by."""

    @property
    def size(self) -> int:
        return 0

    def read(self, offset: int, size: int) -> bytes | memoryview:
        raise FileError(errno.EINVAL)

    def read_parts(self, offset: int, size: int) -> Sequence[bytes | memoryview]:
        """As `read`, for a caller that copies the bytes anyway."""
        return [self.read(offset, size)]

    def write(self, offset: int, data: bytes) -> None:
        raise FileError(errno.EINVAL)

    def sync(self) -> None:
        pass

    def close(self) -> None:
        pass


class Virtual:
    """`key` says which inode this is. By default it is an empty directory that refuses every change."""

    kind = stat.S_IFDIR
    timeout: float | None = None
    """How long it may be cached, if its changes are not announced."""
    repo_name = ""
    """The repo that an xattr on it is about."""
    refusal = errno.EPERM

    def __init__(self, key: str, access: Access, time_ns: int) -> None:
        digest = blake3(key.encode(errors="surrogateescape")).digest(8)
        self.id = int.from_bytes(digest, "big") >> (64 - INODE_BITS) | 1 << INODE_BITS
        self.access = access
        self.time_ns = time_ns
        self.lookups = 0

    @property
    def is_stale(self) -> bool:
        return False

    @property
    def size(self) -> int:
        return 0

    def refresh(self, *, listed: bool = False) -> bool:
        """Bring `access` and `time_ns` up to date, and say whether they may be cached."""
        return True

    def names(self) -> Sequence[str]:
        return ()

    def child(self, name: str) -> "Virtual | Workspace":
        raise FileError(errno.ENOENT)

    def make(self, name: str, mode: int, caller: Caller) -> None:
        raise FileError(self.refusal)

    def remove(self, name: str, caller: Caller) -> None:
        raise FileError(self.refusal)

    def change_access(self, change: Callable[[Access], Access], caller: Caller) -> None:
        if change(self.access) != self.access:
            raise FileError(errno.EPERM)

    def open(self, flags: int, caller: Caller) -> OpenFile:
        raise FileError(errno.EISDIR)

    def target(self, caller: Caller) -> bytes:
        raise FileError(errno.EINVAL)


Inode = Node | Virtual


class Controls:
    """Actions and queries as control files and xattrs, which a higher layer supplies. This one has none."""

    def directory(self, workspace: Workspace) -> Virtual:
        raise FileError(errno.ENOENT)

    def query(self, node: Inode, name: str, caller: Caller) -> bytes:
        raise FileError(errno.ENODATA)

    def act(self, node: Inode, name: str, value: bytes, caller: Caller) -> None:
        raise FileError(errno.EINVAL)

    def record(self, caller: Caller, repo: str, ref: str, action: Callable[[], Outcome]) -> None:
        """Run an action, and keep how it ended for the ref's `result` file."""
        action()
