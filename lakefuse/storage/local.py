"""A store in a local directory. Imports read users' own directories through it too.

Below the root, every step opens one name relative to its parent with `O_NOFOLLOW`, so a symlink
leads nowhere, even one that is swapped in while a call runs.
"""

import errno
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress

from lakefuse.errors import InvalidName, LakeError, NoSpace, SourceChanged, StoreError, is_full_disk
from lakefuse.platform import disk
from lakefuse.platform.mounts import renumbering_devices
from lakefuse.storage.base import Listed, MissingKey, Storage

_TEMPORARY = re.compile(r"\.lakefuse-[0-9a-f]{32}\.tmp")
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY
_IN_THE_WAY = "a symlink or a file of the wrong kind is in the way"
_HINTS = {
    errno.EACCES: "check the directory's owner and mode",
    errno.EPERM: "check the directory's owner, and that its file system has hard links",
    errno.EOPNOTSUPP: "keep the store on a file system that has hard links",
    errno.EROFS: "mount the lake with --read-only, or make the disk writable",
    errno.ENOTDIR: _IN_THE_WAY,
    errno.EISDIR: _IN_THE_WAY,
    errno.ELOOP: _IN_THE_WAY,
}


class LocalStorage(Storage):
    def __init__(self, root: str) -> None:
        self.url = root
        self.counts, self.timings = Counter(), Counter()
        self._root_seen = False
        self._durable: set[tuple[str, ...]] = set()
        self._clock_setting = 0

    def get(
        self, key: str, start: int = 0, length: int | None = None, *, version: str | None = None
    ) -> bytes:
        with self._timed("get"):
            return self._get(key, start, length, version)

    def _get(self, key: str, start: int, length: int | None, version: str | None) -> bytes:
        *parents, name = _parts(key)
        data = b""
        try:
            with self._directory(parents) as directory, _regular_file(directory, name) as (file, status):
                remaining = max(status.st_size - start, 0)
                data = _read(file, start, remaining if length is None else min(length, remaining))
                # Looking after the read also catches a write that overlapped it.
                if version is not None and not _is_version(os.fstat(file), version):
                    raise SourceChanged(f"{self.url}/{key} has changed since it was imported")
                return data
        except OSError as error:
            if version is not None and error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise SourceChanged(f"{self.url}/{key} is gone since it was imported") from error
            if self._absent(error):
                raise MissingKey(f"{self.url}/{key} does not exist") from None
            raise self._failure("read", key, error) from error
        finally:
            self._count("get", read=len(data))

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._timed("put"), self._writing(key, data) as (directory, source, name):
            if not _TEMPORARY.fullmatch(source):
                # Only a name can be renamed.
                unnamed, source = source, _temporary_name()
                os.link(unnamed, source, src_dir_fd=directory, dst_dir_fd=directory)
            try:
                os.rename(source, name, src_dir_fd=directory, dst_dir_fd=directory)
            except OSError:
                os.unlink(source, dir_fd=directory)
                raise

    def create(self, key: str, data: bytes) -> bool:
        with self._timed("put"), self._writing(key, data) as (directory, source, name):
            try:
                os.link(source, name, src_dir_fd=directory, dst_dir_fd=directory)
            except FileExistsError:
                with _regular_file(directory, name) as (file, status):
                    return status.st_size == len(data) and _read(file, 0, len(data)) == data
        return True

    @contextmanager
    def _writing(self, key: str, data: bytes | memoryview) -> Iterator[tuple[int, str, str]]:
        """The key's directory, a path to a synced file that holds `data`, and the name to give that."""
        *parents, name = _parts(key)
        try:
            with self._directory(parents, create=True) as directory:
                with _written(directory, data) as source:
                    yield directory, source, name
                # Even after losing: the caller will build on a name that the winner may not have synced yet.
                disk.sync(directory)
        except OSError as error:
            raise self._failure("write", key, error) from error
        self._count("put", written=len(data))

    def list(self, prefix: str = "") -> Iterator[Listed]:
        for key, status in self.walk(prefix):
            if stat.S_ISREG(status.st_mode):
                yield Listed(key, status.st_size, status.st_mtime_ns, version_of(status))

    def walk(self, prefix: str = "", prune: Container[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
        """Every key below `prefix`, of any kind, with its `lstat`. A directory comes before its content.

        A directory whose key is in `prune` is not entered. The caller may add it on receiving it.
        """
        self._count("list")
        pending = [prefix]
        while pending:
            below = pending.pop()
            try:
                parents = _parts(below.removesuffix("/")) if below else ()
                with self._directory(parents) as directory, os.scandir(directory) as entries:
                    for entry in entries:
                        if _TEMPORARY.fullmatch(entry.name):
                            continue
                        try:
                            status = entry.stat(follow_symlinks=False)
                        except FileNotFoundError:
                            continue
                        key = below + entry.name
                        yield key, status
                        if stat.S_ISDIR(status.st_mode) and key not in prune:
                            pending.append(key + "/")
            except OSError as error:
                if not self._absent(error):
                    self.timings["list", "errors"] += 1
                    raise self._failure("list", below, error) from error

    def delete(self, key: str) -> None:
        *parents, name = _parts(key)
        self._count("delete")
        with self._timed("delete"):
            try:
                with self._directory(parents) as directory:
                    os.unlink(name, dir_fd=directory)
            except OSError as error:
                if not self._absent(error):
                    raise self._failure("delete", key, error) from error

    def read_clock(self) -> None:
        """A new file's time is that of the file server, if there is one."""
        self._clock_setting = _clock_setting()
        # A full or read-only disk must still be readable.
        with suppress(OSError), self._directory(()) as directory, _new_file(directory) as (file, _):
            self._clock = os.fstat(file).st_mtime_ns, time.monotonic_ns()

    def now_ns(self) -> int:
        # On a local disk, the store's clock moves along when this machine's is set, or wakes from sleep.
        if self.knows_time and abs(_clock_setting() - self._clock_setting) > 10**9:
            self.read_clock()
        return super().now_ns()

    @contextmanager
    def _directory(self, names: Sequence[str], *, create: bool = False) -> Iterator[int]:
        # A directory that exists may be another writer's, made a moment ago and not yet synced.
        sync = create and tuple(names) not in self._durable
        if create and not self._root_seen:
            _make_root(self.url)
        directory = os.open(self.url, _DIRECTORY)
        self._root_seen = True
        try:
            for name in names:
                try:
                    child = os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
                except FileNotFoundError:
                    if not create:
                        raise
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=directory)
                    sync = True
                    child = os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
                parent, directory = directory, child
                try:
                    if sync:
                        disk.sync(parent)
                finally:
                    os.close(parent)
            if sync:
                self._durable.add(tuple(names))
            yield directory
        finally:
            os.close(directory)

    def _absent(self, error: OSError) -> bool:
        return error.errno == errno.ENOENT and not self._vanished(error)

    def _vanished(self, error: OSError) -> bool:
        """A root that was there and is not is an unplugged disk, not an empty store."""
        return error.errno == errno.ENOENT and error.filename == self.url and self._root_seen

    def _failure(self, verb: str, key: str, error: OSError) -> LakeError:
        if self._vanished(error):
            return StoreError(f"the directory {self.url} has gone", hint="check that its disk is mounted")
        if is_full_disk(error):
            return NoSpace(f"the disk that holds {self.url} is full")
        return StoreError(
            f"cannot {verb} {self.url}/{key}: {error.strerror}", hint=_HINTS.get(error.errno or 0)
        )


def _parts(key: str) -> list[str]:
    parts = key.split("/")
    if "\0" in key or not {"", ".", ".."}.isdisjoint(parts):
        raise InvalidName(f"{key!r} cannot be the name of a file below a directory")
    return parts


def version_of(status: os.stat_result, renumbering: Container[int] = ()) -> str:
    """On the devices in `renumbering`, a file's inode number and change time do not last."""
    lasting = f"{status.st_size:x}-{status.st_mtime_ns:x}"
    # The change time is the one that `touch -r` and `rsync -t` cannot put back.
    return lasting if status.st_dev in renumbering else f"{lasting}-{status.st_ino:x}-{status.st_ctime_ns:x}"


def _is_version(status: os.stat_result, version: str) -> bool:
    lasting = version_of(status, [status.st_dev])
    if version in (lasting, version_of(status)):
        return True
    # The first release gave all four parts on every device.
    return version.startswith(f"{lasting}-") and status.st_dev in renumbering_devices()


def _make_root(path: str) -> None:
    if os.path.lexists(path):
        return
    parent = os.path.dirname(path)
    _make_root(parent)
    with suppress(FileExistsError):
        os.mkdir(path)
    disk.sync_path(parent)


@contextmanager
def _regular_file(directory: int, name: str) -> Iterator[tuple[int, os.stat_result]]:
    # Looking first avoids opening a device, which can have effects. Looking again closes the race.
    _require_regular(os.stat(name, dir_fd=directory, follow_symlinks=False))
    file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)
    try:
        yield file, _require_regular(os.fstat(file))
    finally:
        os.close(file)


def _require_regular(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.ELOOP, "Not a regular file")
    return status


def _read(file: int, start: int, length: int) -> bytes:
    pieces = []
    while length and (piece := os.pread(file, length, start)):
        pieces.append(piece)
        start += len(piece)
        length -= len(piece)
    return b"".join(pieces)


def _temporary_name() -> str:
    return f".lakefuse-{os.urandom(16).hex()}.tmp"


def _clock_setting() -> int:
    """It changes only when this machine's clock jumps."""
    return time.time_ns() - time.monotonic_ns()


@contextmanager
def _written(directory: int, data: bytes | memoryview) -> Iterator[str]:
    """A path to a synced file that holds `data`, valid inside the block."""
    with _new_file(directory) as (file, source):
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[os.write(file, remaining) :]
        disk.sync(file)
        yield source


@contextmanager
def _new_file(directory: int) -> Iterator[tuple[int, str]]:
    """A descriptor and a path. The file is gone after the block, unless it has been given a name."""
    if unnamed := disk.create_unnamed(directory):
        file, source = unnamed
    else:
        source = _temporary_name()
        file = os.open(source, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory)
    try:
        yield file, source
    finally:
        os.close(file)
        if _TEMPORARY.fullmatch(source):
            with suppress(FileNotFoundError):
                os.unlink(source, dir_fd=directory)
