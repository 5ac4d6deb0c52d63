"""Syncing, reserving room and files with no name, each by the best means that the system has."""

import errno
import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from lakefuse.platform import linux

_START_WRITING = 2
_ZEROS = 1 << 20


def sync(descriptor: int, *, data_only: bool = False) -> None:
    """Make a file, or a directory's names, survive power loss."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        # On macOS `fsync` leaves the bytes in the drive's cache. Network disks have nothing better.
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise
    (os.fdatasync if data_only and hasattr(os, "fdatasync") else os.fsync)(descriptor)


def sync_path(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def start_writing(path: str, start: int, end: int) -> None:
    """Only a hint. It waits for nothing, and leaves any error for `sync` to report."""
    with suppress(OSError, AttributeError), open(path, "rb", buffering=0) as file:
        linux.call("sync_file_range", file.fileno(), start, end - start, _START_WRITING)


def reserve(descriptor: int, start: int, end: int) -> None:
    """Take the disk space for this part of a file now. The bytes that it has stay as they are."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, start, end - start)
        return
    while (size := os.fstat(descriptor).st_size) < end:
        os.pwrite(descriptor, bytes(min(end - size, _ZEROS)), size)


def memory_file(content: bytes = b"") -> IO[bytes]:
    """A file for another process or a library to use. On Linux it needs no room on any disk."""
    try:
        file: IO[bytes] = open(linux.call("memfd_create", b"lakefuse", 1), "w+b")  # noqa: SIM115
    except AttributeError:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


def create_unnamed(directory: int) -> tuple[int, str] | None:
    """A new file that a crash leaves no trace of, and a path by which to link it, if the system has such."""
    if not hasattr(os, "O_TMPFILE") or not linux.is_present():
        return None
    try:
        file = os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o666, dir_fd=directory)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
            raise
        return None
    return file, f"/proc/self/fd/{file}"


def xattr_names(path: bytes) -> list[bytes]:
    try:
        return sorted(map(os.fsencode, os.listxattr(path)))
    except (OSError, AttributeError):
        return []


def get_xattr(path: bytes, name: bytes) -> bytes:
    return os.getxattr(path, name)


def set_xattr(descriptor: int, name: bytes, value: bytes) -> None:
    if not hasattr(os, "setxattr"):
        raise OSError(errno.EOPNOTSUPP, "Python cannot set one on this system")
    os.setxattr(descriptor, name, value)
