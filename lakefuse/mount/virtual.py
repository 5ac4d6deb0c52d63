"""Inodes that no tree holds: the mount point, repos, history and control files."""

import errno
import stat
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from blake3 import blake3
from pyfuse3 import EntryAttributes

from lakefuse.caller import Caller
from lakefuse.errors import FileError
from lakefuse.history.events import Access
from lakefuse.mount import attributes
from lakefuse.operations.call import Call
from lakefuse.staging.nodes import INODE_BITS
from lakefuse.staging.workspace import Workspace

V = TypeVar("V", bound="Virtual")


class OpenFile:
    """What a file handle does. The kernel has checked that it was opened for it."""

    is_direct = True
    """Its reads and writes pass the kernel's page cache by."""

    def read(self, offset: int, size: int) -> bytes | memoryview:
        raise FileError(errno.EINVAL)

    def write(self, offset: int, data: bytes) -> None:
        raise FileError(errno.EINVAL)

    def sync(self) -> None:
        pass

    def close(self) -> None:
        pass


class Virtual:
    """`key` says which inode this is. By default it is an empty directory that refuses every change."""

    kind = stat.S_IFDIR
    timeout = attributes.FOREVER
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

    def attributes(self) -> EntryAttributes:
        return attributes.made_up(self.id, self.kind, self.access, self.time_ns, self.timeout)

    def listed_attributes(self) -> EntryAttributes:
        return self.attributes()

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

    def target(self) -> bytes:
        raise FileError(errno.EINVAL)

    def call(self, caller: Caller) -> Call | None:
        """What an xattr on it is about."""
        return None


class Virtuals:
    """Those that the kernel knows, by number."""

    def __init__(self, top: Virtual) -> None:
        top.lookups = 1
        self._known = {top.id: top}
        self._lock = threading.Lock()

    def __getitem__(self, inode: int) -> Virtual:
        found = self._known.get(inode)
        if found is None or found.is_stale:
            raise FileError(errno.ESTALE)
        return found

    def remember(self, virtual: Virtual) -> None:
        with self._lock:
            self._known.setdefault(virtual.id, virtual).lookups += 1

    def forget(self, inode: int, count: int) -> None:
        with self._lock:
            if (found := self._known.get(inode)) is not None:
                found.lookups -= count
                if found.lookups <= 0:
                    del self._known[inode]

    def every(self, kind: type[V]) -> list[V]:
        with self._lock:
            return [one for one in self._known.values() if isinstance(one, kind)]
