"""Copying a committed file or directory out of a store, with no mount."""

import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from lakefuse.errors import InvalidValue, LakeError, NoSpace, NotFound, StoreError, is_full_disk
from lakefuse.export import destination
from lakefuse.history import refs
from lakefuse.history.store import temporary_store
from lakefuse.names import join_path, path_to_json, show_path, split_path
from lakefuse.objects import trees
from lakefuse.objects.files import FileReader
from lakefuse.objects.imported import SourceReader
from lakefuse.objects.model import Content, Entry, Tree
from lakefuse.objects.store import Objects
from lakefuse.progress import Progress, no_progress
from lakefuse.storage.base import Storage
from lakefuse.units import counted, format_size

_CACHE_SIZE = 512 << 20
_THREADS = 8
_UNDER_WAY = 128


class PathWarning(msgspec.Struct, order=True):
    path: str
    message: str


class Exported(msgspec.Struct):
    ok: bool
    commit: str
    files: int = 0
    bytes: int = 0
    failed: list[PathWarning] = []
    warnings: list[PathWarning] = []

    def plain(self) -> str:
        text = f"copied {counted(self.files, 'file')} ({format_size(self.bytes)}) from {self.commit[:8]}"
        return f"{text}, and failed on {len(self.failed):,}" if self.failed else text


def export(
    storage: Storage, source: str, dest: bytes | BinaryIO, read_source: SourceReader, progress: Progress
) -> Exported:
    """A file that cannot be copied is listed, and the rest go on. A failing store or disk ends it all."""
    repo_name, ref, path = _parse(source)
    with temporary_store(storage, _CACHE_SIZE) as store:
        store.local.imported.read_source = read_source
        if repo_name not in store.names:
            known = ", ".join(sorted(store.names)[:20]) or "none"
            raise NotFound(f"{storage.url} has no repo {repo_name!r}", hint=f"its repos are: {known}")
        repo = store.repo(repo_name)
        commit = refs.resolve(repo, ref)
        entry = trees.find(repo.objects, commit.root, path)
        if entry is None:
            raise NotFound(
                f"there is no {show_path(path)} in {repo_name}/@{ref}", hint="get sees only what is committed"
            )
        if isinstance(dest, bytes):
            return _Copy(repo.objects, commit.hex, progress).run(path, entry, dest)
        if not isinstance(entry.data, Content):
            raise InvalidValue(f"{show_path(path)} is not a file", hint="give a directory as DEST")
        dest.writelines(FileReader(repo.objects, entry.data))
        return Exported(True, commit.hex, 1, entry.data.size)


@contextmanager
def temporary_copy(objects: Objects, root: Entry) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="lakefuse-check-") as scratch:
        for failure in _Copy(objects, "", no_progress).run(b"", root, os.fsencode(scratch)).failed:
            raise LakeError(f"cannot copy {failure.path} for a check: {failure.message}")
        yield Path(scratch)


def _parse(source: str) -> tuple[str, str, bytes]:
    repo, _, rest = source.removeprefix("lakefuse://").partition("/")
    ref, _, path = rest.partition("/")
    if not repo or not ref.startswith("@") or ref == "@":
        raise InvalidValue(
            f"{source!r} does not name data in a store",
            hint="write REPO/@REF/PATH, such as hr/@main/Salaries.csv",
        )
    return repo, ref[1:], b"/".join(split_path(os.fsencode(path)))


class _Abandoned(Exception):
    """The copy has ended, so this file's bytes are no longer wanted."""


class _OpenDirectory(NamedTuple):
    descriptor: int
    path: bytes
    entry: Entry | None
    """None where its attributes are to stay as they are."""


class _Copy:
    def __init__(self, objects: Objects, commit: str, progress: Progress) -> None:
        self._objects = objects
        self._copied = Exported(True, commit)
        self._progress = progress
        self._pool = ThreadPoolExecutor(_THREADS, "get")
        self._pending: deque[Future[None] | _OpenDirectory] = deque()
        """In the order of the walk, so that a directory is finished after all that is in it."""
        self._open: set[int] = set()
        self._lock = threading.Lock()
        self._received = 0
        self._total: int | None = None
        self._is_abandoned = False

    def run(self, path: bytes, entry: Entry, dest: bytes) -> Exported:
        try:
            if isinstance(entry.data, Tree):
                # A ref's root has no attributes of its own, and a directory that exists keeps those it has.
                own = entry if path and not os.path.lexists(dest) else None
                self._walk(_OpenDirectory(self._top(dest, 0o700 if own else 0o777), path, own), entry.data)
            else:
                self._start_lone(path, entry, dest)
            self._drain(0)
        finally:
            self._is_abandoned = True
            self._pool.shutdown(cancel_futures=True)
            for descriptor in self._open:
                os.close(descriptor)
        self._copied.ok = not self._copied.failed
        self._copied.failed.sort()
        return self._copied

    def _top(self, directory: bytes, mode: int = 0o777) -> int:
        """The user named this one, so symlinks on the way to it are followed."""
        if os.path.lexists(directory) and not os.path.isdir(directory):
            raise InvalidValue(f"{os.fsdecode(directory)} is not a directory", hint="choose another DEST")
        os.makedirs(directory, mode, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        self._open.add(descriptor)
        return descriptor

    def _start_lone(self, path: bytes, entry: Entry, dest: bytes) -> None:
        directory, name = os.path.split(dest)
        if name in (b"", b".", b"..") or (os.path.isdir(dest) and not self._replaces_link(entry, dest)):
            directory, name = dest, entry.name
        elif os.path.islink(dest) and not self._replaces_link(entry, dest):
            # Such as /dev/stdout, which must be neither replaced nor written piecemeal.
            raise InvalidValue(f"{os.fsdecode(dest)} is a symlink", hint="name a regular file or a directory")
        self._total = entry.data.size if isinstance(entry.data, Content) else None
        self._pending.append(self._pool.submit(self._copy, self._top(directory or b"."), name, path, entry))

    @staticmethod
    def _replaces_link(entry: Entry, dest: bytes) -> bool:
        """Whether DEST is what an earlier copy of this very symlink left."""
        return os.path.islink(dest) and os.readlink(dest) == entry.data

    def _walk(self, top: _OpenDirectory, tree: Tree) -> None:
        stack = [(top, trees.entries(self._objects, tree))]
        while stack:
            directory, entries = stack[-1]
            entry = None
            with self._noting_failure(directory.path):
                entry = next(entries, None)
            if entry is None:
                self._pending.append(stack.pop()[0])
            else:
                parent, path = directory.descriptor, join_path(directory.path, entry.name)
                if isinstance(entry.data, Tree):
                    with self._noting_failure(path):
                        below = _OpenDirectory(destination.enter_directory(parent, entry.name), path, entry)
                        self._open.add(below.descriptor)
                        stack.append((below, trees.entries(self._objects, entry.data)))
                else:
                    self._pending.append(self._pool.submit(self._copy, parent, entry.name, path, entry))
            self._drain(_UNDER_WAY)

    def _drain(self, leave: int) -> None:
        while len(self._pending) > leave:
            first = self._pending.popleft()
            if isinstance(first, _OpenDirectory):
                if first.entry is not None:
                    destination.set_attributes(first.descriptor, first.entry, self._warner(first.path))
                self._open.remove(first.descriptor)
                os.close(first.descriptor)
                continue
            while not first.done():
                wait([first], 0.2)
                self._progress("copying bytes", self._received, self._total)
            first.result()

    def _copy(self, parent: int, name: bytes, path: bytes, entry: Entry) -> None:
        data = entry.data
        with self._noting_failure(path):
            if isinstance(data, Content):
                destination.write_file(parent, name, entry, self._blocks(data), self._warner(path))
            elif isinstance(data, bytes):
                destination.write_symlink(parent, name, entry, data)
            with self._lock:
                self._copied.files += 1
                self._copied.bytes += data.size if isinstance(data, Content) else 0

    def _blocks(self, content: Content) -> Iterator[bytes]:
        for block in FileReader(self._objects, content):
            if self._is_abandoned:
                raise _Abandoned
            with self._lock:
                self._received += len(block)
            yield block

    def _warner(self, path: bytes) -> Callable[[str], None]:
        return lambda message: self._copied.warnings.append(PathWarning(path_to_json(path), message))

    @contextmanager
    def _noting_failure(self, path: bytes) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except LakeError as error:
            message = str(error).replace("mount with --allow-source", "give --allow-source")
            self._copied.failed.append(PathWarning(path_to_json(path), message))
        except OSError as error:
            if is_full_disk(error):
                raise NoSpace(f"the disk filled up while {show_path(path)} was written") from None
            self._copied.failed.append(PathWarning(path_to_json(path), error.strerror or str(error)))
