"""One set of file operations, on a directory (plain or mounted) and on a workspace with no mount."""

import ctypes
import os
import stat
from typing import NamedTuple

from lakefuse.blocking import run_locked
from lakefuse.objects.files import FileReader
from lakefuse.staging import posix
from lakefuse.staging.layers import Layered
from lakefuse.staging.nodes import Directory

NO_REPLACE, EXCHANGE = 1, 2

_libc = ctypes.CDLL(None, use_errno=True)


def renameat2(old, new, flags):
    here = -100
    if _libc.renameat2(here, os.fsencode(old), here, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Item(NamedTuple):
    """All of a file that counts as a change."""

    mode: int
    data: bytes
    xattrs: tuple

    @property
    def is_directory(self):
        return stat.S_ISDIR(self.mode)

    def __repr__(self):
        return f"<{self.mode:o} {len(self.data)} bytes {hash(self.data) % 9973} {self.xattrs}>"


class Found(NamedTuple):
    item: Item
    inode: int
    links: int
    mtime_ns: int


def items(found):
    return {path: one.item for path, one in found.items()}


class Disk:
    def __init__(self, root):
        self.root = root

    def scan(self, directory=""):
        found = {}
        for name in os.listdir(self.root / directory):
            path = os.path.join(directory, name)
            full = self.root / path
            info, data, xattrs = full.lstat(), b"", ()
            if stat.S_ISLNK(info.st_mode):
                data = os.readlink(bytes(full))
            else:
                names = sorted(name for name in os.listxattr(full) if name.startswith("user."))
                xattrs = tuple((name, os.getxattr(full, name)) for name in names)
            if stat.S_ISREG(info.st_mode):
                data = full.read_bytes()
                assert len(data) == info.st_size
            found[path] = Found(
                Item(info.st_mode, data, xattrs), info.st_ino, info.st_nlink, info.st_mtime_ns
            )
            if stat.S_ISDIR(info.st_mode):
                found |= self.scan(path)
        return found

    def open(self, path, flags):
        return os.open(self.root / path, flags | os.O_NOFOLLOW, 0o600)

    def inode(self, handle):
        return os.fstat(handle).st_ino

    def read(self, handle):
        return os.pread(handle, os.fstat(handle).st_size + 1, 0)

    def write(self, handle, offset, data):
        assert os.pwrite(handle, data, offset) == len(data)

    def resize(self, handle, size):
        os.ftruncate(handle, size)

    def close(self, handle):
        os.close(handle)

    def truncate(self, path, size):
        os.truncate(self.root / path, size)

    def mkdir(self, path):
        os.mkdir(self.root / path, 0o700)

    def mkfifo(self, path):
        os.mkfifo(self.root / path, 0o600)

    def symlink(self, path, target):
        os.symlink(target, bytes(self.root / path))

    def link(self, old, new):
        os.link(self.root / old, self.root / new, follow_symlinks=False)

    def unlink(self, path):
        os.unlink(self.root / path)

    def rmdir(self, path):
        os.rmdir(self.root / path)

    def rename(self, old, new, flags):
        renameat2(self.root / old, self.root / new, flags)

    def chmod(self, path, mode):
        os.chmod(self.root / path, mode)

    def touch(self, path, time_ns):
        os.utime(self.root / path, ns=(time_ns, time_ns), follow_symlinks=False)

    def set_xattr(self, path, name, value):
        if value is None:
            os.removexattr(self.root / path, name)
        else:
            os.setxattr(self.root / path, name, value)


def _step(method):
    """As the mount runs a handler: under the lock, again after each wait, and logged at the end."""

    def run(self, *arguments):
        def step():
            result = method(self, *arguments)
            self.workspace.save()
            return result

        return run_locked(self.workspace.lock, step)

    return run


class Unmounted:
    """Only for operations that succeed: most refusals are the kernel's."""

    def __init__(self, workspace):
        self.workspace = workspace

    def _node(self, path):
        return self.workspace.find(path.encode())

    def _place(self, path):
        directory, name = os.path.split(path)
        return self._node(directory), name.encode()

    def _bytes(self, node):
        objects = self.workspace.repo.objects
        return Layered(objects, FileReader(objects, node.content), node.layers).read(0, node.size)

    def scan(self, directory=None, above=""):
        found, directory = {}, directory or self.workspace.root
        for name, node in list(self.workspace.listing(directory, iter(sorted(directory.overlay)), b"")):
            path, entry = os.path.join(above, name.decode()), node.entry
            data = self._bytes(node) if stat.S_ISREG(entry.mode) else b""
            xattrs = tuple((key.decode(), value) for key, value in entry.xattrs)
            item = Item(entry.mode, entry.data if stat.S_ISLNK(entry.mode) else data, xattrs)
            found[path] = Found(item, node.id, node.link_count, entry.mtime_ns)
            if isinstance(node, Directory):
                found |= self.scan(node, path)
        return found

    def _create(self, path, mode, target=b""):
        return posix.create(*self._place(path), mode, 0, 0, target)

    @_step
    def open(self, path, flags):
        node = self._node(path) or self._create(path, stat.S_IFREG | 0o600)
        writes = bool(flags & os.O_ACCMODE)
        if writes:
            posix.begin_writing(node)
        node.handles += 1
        if flags & os.O_TRUNC:
            posix.truncate(node, 0)
        return node, writes

    def inode(self, handle):
        return handle[0].id

    @_step
    def read(self, handle):
        return self._bytes(handle[0])

    @_step
    def write(self, handle, offset, data):
        posix.write(handle[0], offset, data)

    @_step
    def resize(self, handle, size):
        posix.truncate(handle[0], size)

    @_step
    def close(self, handle):
        node, writes = handle
        node.handles -= 1
        node.writers -= writes
        self.workspace.release(node)

    @_step
    def truncate(self, path, size):
        posix.truncate(self._node(path), size)

    @_step
    def mkdir(self, path):
        self._create(path, stat.S_IFDIR | 0o700)

    @_step
    def mkfifo(self, path):
        self._create(path, stat.S_IFIFO | 0o600)

    @_step
    def symlink(self, path, target):
        self._create(path, stat.S_IFLNK | 0o777, target)

    @_step
    def link(self, old, new):
        posix.link(self._node(old), *self._place(new))

    @_step
    def unlink(self, path):
        posix.remove(*self._place(path), as_directory=False)

    @_step
    def rmdir(self, path):
        posix.remove(*self._place(path), as_directory=True)

    @_step
    def rename(self, old, new, flags):
        posix.rename(*self._place(old), *self._place(new), posix.RenameMode(flags))

    @_step
    def chmod(self, path, mode):
        posix.set_attributes(self._node(path), mode=mode)

    @_step
    def touch(self, path, time_ns):
        posix.set_attributes(self._node(path), mtime_ns=time_ns)

    @_step
    def set_xattr(self, path, name, value):
        posix.set_xattr(self._node(path), name.encode(), value)


def size_of(directory):
    """The bytes in all the files below it."""
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
