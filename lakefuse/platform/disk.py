"""Syncing, locking, reserving room and files with no name, each as well as the system can."""

import errno
import fcntl
import mmap
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from lakefuse.platform import linux

_START_WRITING = 2
_STEP = 8 << 20
_writer: ThreadPoolExecutor
_uncached: threading.Semaphore


def _start_afresh() -> None:
    """A forked child lacks its parent's threads, which may hold the locks in these."""
    global _writer, _uncached
    _writer, _uncached = ThreadPoolExecutor(1, "write-behind"), threading.Semaphore(2)


_start_afresh()
os.register_at_fork(after_in_child=_start_afresh)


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


def write_all(fd: int, data: bytes | memoryview, offset: int) -> None:
    done = os.pwrite(fd, data, offset)
    while done < len(data):
        done += os.pwrite(fd, memoryview(data)[done:], offset + done)


def write_uncached(fd: int, data: bytes | memoryview) -> int:
    """Start a new file with the whole pages of a large buffer, past the page cache. Returns how many bytes.

    That spares a copy, and the memory for it. But it waits for the disk, so with a slow one few may do it.
    """
    if not isinstance(data, memoryview) or not hasattr(os, "O_DIRECT") or not _uncached.acquire(False):
        return 0
    flags = fcntl.fcntl(fd, fcntl.F_GETFL)
    try:
        fcntl.fcntl(fd, fcntl.F_SETFL, flags | os.O_DIRECT)
        return os.pwrite(fd, data[: len(data) - len(data) % mmap.PAGESIZE], 0)
    except OSError:
        return 0  # Not every file system can. A plain write then meets any other fault.
    finally:
        _uncached.release()
        fcntl.fcntl(fd, fcntl.F_SETFL, flags)


def write_behind(path: str, start: int, end: int) -> None:
    """Send a file to disk while it grows, so that `sync` has little left to do. That reports any error."""
    _writer.submit(_start_writing, path, start, end)


def _start_writing(path: str, start: int, end: int) -> None:
    with suppress(OSError, AttributeError), open(path, "rb", buffering=0) as file:
        linux.call("sync_file_range", file.fileno(), start, end - start, _START_WRITING)


def lock(descriptor: int, seconds: float = 0, *, shared: bool = False) -> bool:
    """Lock a file until it is closed. False if another process holds it all that time."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)


def reserve(descriptor: int, start: int, end: int) -> None:
    """Take the disk space for this part of a file now. The bytes that it has stay as they are."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, start, end - start)
        return
    while (size := os.fstat(descriptor).st_size) < end:
        os.pwrite(descriptor, bytes(min(end - size, _STEP)), size)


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


def user_xattrs(path: bytes) -> list[tuple[bytes, bytes]]:
    try:
        names = sorted(map(os.fsencode, os.listxattr(path)))
    except (OSError, AttributeError):
        return []
    return [(name, os.getxattr(path, name)) for name in names if name.startswith(b"user.")]


def set_xattr(descriptor: int, name: bytes, value: bytes) -> None:
    if not hasattr(os, "setxattr"):
        raise OSError(errno.EOPNOTSUPP, "Python cannot set one on this system")
    os.setxattr(descriptor, name, value)
