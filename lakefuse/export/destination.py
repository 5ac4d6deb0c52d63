"""Writing stored entries to local disk.

Every step names one entry relative to an open directory and follows no symlink, so nothing that a tree
holds, or that an earlier copy left, leads outside the destination.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress

from lakefuse.objects.model import Entry
from lakefuse.platform import disk

Warn = Callable[[str], None]

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_HOLE = bytes(64 << 10)


def enter_directory(parent: int, name: bytes) -> int:
    """Open a directory, making it if need be. It is the user's alone to write until `set_attributes`."""
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    try:
        directory = os.open(name, _DIRECTORY, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise FileExistsError(
                errno.EEXIST, "a file or a symlink is where this directory should go"
            ) from None
        raise
    mode = stat.S_IMODE(os.fstat(directory).st_mode)
    if mode & 0o700 != 0o700:
        with suppress(PermissionError):
            os.fchmod(directory, mode | 0o700)
    return directory


def set_attributes(descriptor: int, entry: Entry, warn: Warn) -> None:
    """The copy belongs to whoever makes it, so a file never keeps set-user-id or set-group-id."""
    for name, value in entry.xattrs:
        try:
            # Other namespaces grant rights, and no mount stores them.
            if not name.startswith(b"user.") or 0 in name:
                raise OSError(errno.EPERM, "only user.* names are copied")
            disk.set_xattr(descriptor, name, value)
        except OSError as error:
            warn(f"the xattr {os.fsdecode(name)!r} was left out: {error.strerror}")
    try:
        os.fchmod(descriptor, entry.mode & (0o7777 if stat.S_ISDIR(entry.mode) else 0o1777))
        os.utime(descriptor, ns=(entry.mtime_ns, entry.mtime_ns))
    except OSError as error:
        warn(f"its mode or time could not be set: {error.strerror}")


def write_file(parent: int, name: bytes, entry: Entry, blocks: Iterable[bytes], warn: Warn) -> None:
    def make(draft: bytes) -> None:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
            for block in blocks:
                view = memoryview(block)
                for at in range(0, len(block), len(_HOLE)):
                    if block.startswith(_HOLE, at):
                        file.seek(len(_HOLE), os.SEEK_CUR)
                    else:
                        file.write(view[at : at + len(_HOLE)])
            file.truncate()
            set_attributes(file.fileno(), entry, warn)
            disk.sync(file.fileno())

    _publish(parent, name, make)


def write_symlink(parent: int, name: bytes, entry: Entry, target: bytes) -> None:
    if not target or 0 in target:
        raise OSError(errno.EINVAL, "no symlink can have this target")

    def make(draft: bytes) -> None:
        os.symlink(target, draft, dir_fd=parent)
        os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=parent, follow_symlinks=False)

    _publish(parent, name, make)


def _publish(parent: int, name: bytes, make: Callable[[bytes], None]) -> None:
    with suppress(FileNotFoundError):
        mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISLNK(mode):
            raise FileExistsError(errno.EEXIST, "a directory or a special file is where this file should go")
    draft = b".lakefuse-%s.part" % os.urandom(8).hex().encode()
    try:
        make(draft)
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=parent)
        raise
