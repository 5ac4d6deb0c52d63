"""One end of a copy: a file or directory on a disk, in a mount, or behind a URL. Paths are below it."""

import errno
import os
import shutil
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, cast

from lakefuse.errors import Busy, FileError, LakeError
from lakefuse.fs.info import Info
from lakefuse.fs.os_errors import OsErrors
from lakefuse.names import join_path
from lakefuse.objects.chunks import PlainBytes, write_content
from lakefuse.objects.model import Entry, Reader, same
from lakefuse.objects.writer import ScratchWriter
from lakefuse.session.mounted import OsFiles
from lakefuse.session.places import FileAccess, Place, call
from lakefuse.session.urls import Direct

if TYPE_CHECKING:
    from lakefuse.fs.shared import SharedFiles, Target
    from lakefuse.sharing.draft import TreeDraft

Advance = Callable[[int], None]

_BLOCK = 4 << 20
_BATCH_SECONDS = 5.0
"""So much of an upload is lost if it is cut short, besides the file under way."""


class Receiver(Protocol):
    def remove(self, path: bytes) -> None: ...

    def directory(self, path: bytes, info: Info) -> None: ...

    def symlink(self, path: bytes, info: Info, target: bytes) -> None: ...

    def file(self, path: bytes, info: Info, source: BinaryIO, advance: Advance) -> None: ...


def _readable(file: BinaryIO, advance: Advance = lambda count: None) -> PlainBytes:
    reached = 0

    def read(offset: int, length: int) -> bytes:
        nonlocal reached
        file.seek(offset)
        advance(max(offset + length - reached, 0))
        reached = max(reached, offset + length)
        return file.read(length)

    return PlainBytes(file.seek(0, os.SEEK_END), read)


class End(ABC):
    def __init__(self, files: FileAccess, top: bytes, shown: str, holder: object) -> None:
        self._files = files
        self._top = top
        self._shown = shown
        self.holder = holder
        """Paths of two ends can be compared only where this is equal."""

    def _at(self, path: bytes) -> bytes:
        return join_path(self._top, path) if path else self._top

    def show(self, path: bytes) -> str:
        return os.path.join(self._shown, os.fsdecode(path)) if path else self._shown

    def stat(self, path: bytes, *, follow: bool = False) -> Info:
        with OsErrors(self.show(path)):
            return self._files.stat(self._at(path), follow=follow)

    def find(self, path: bytes, *, follow: bool = True) -> Info | None:
        """What a write to the path would replace."""
        with suppress(FileNotFoundError):
            return self.stat(path, follow=follow)
        return None

    def list(self, path: bytes) -> Iterator[Info]:
        with OsErrors(self.show(path)):
            yield from self._files.list(self._at(path))

    def open(self, path: bytes) -> BinaryIO:
        with OsErrors(self.show(path)):
            return self._files.open(self._at(path))

    def readlink(self, path: bytes) -> bytes:
        return self._files.readlink(self._at(path))

    def content_id(self, path: bytes, info: Info) -> str:
        if info.content_id is not None and not info.content_id.startswith("import:"):
            return info.content_id
        with self.open(path) as file:
            return write_content(ScratchWriter(cast(Reader, None)), _readable(file)).content_id

    def require_writable(self) -> None:
        """Refuse, by name, a ref that is missing or takes no writes."""
        return

    def _changed(self) -> Busy:
        return Busy(
            f"{self._shown} changed while it was being copied, so it was not removed",
            hint="once its writers are done, bring the copy up to date with `cp -r`, then remove it",
        )

    @abstractmethod
    def state(self) -> object:
        """What it holds now, for `remove_if_still`."""

    @abstractmethod
    def remove_if_still(self, state: Any) -> None: ...

    @abstractmethod
    def real_path(self) -> bytes: ...

    @abstractmethod
    def remove(self, path: bytes) -> None:
        """With all that it holds."""

    @abstractmethod
    def rename(self, target: "End") -> None: ...

    @abstractmethod
    def receiving(self) -> AbstractContextManager[Receiver]: ...


class _OnDisk(End):
    def __init__(self, path: Path) -> None:
        super().__init__(OsFiles(Path()), os.fsencode(path), str(path), None)

    def real_path(self) -> bytes:
        return os.path.realpath(self._top).strip(b"/")

    def remove(self, path: bytes) -> None:
        (shutil.rmtree if self.stat(path).kind == "directory" else os.unlink)(self._at(path))

    def state(self, path: bytes = b"", info: Info | None = None) -> object:
        if (info := info or self.stat(path)).kind != "directory":
            return info
        return {one.name: self.state(join_path(path, os.fsencode(one.name)), one) for one in self.list(path)}

    def remove_if_still(self, state: object) -> None:
        if self.state() != state:
            raise self._changed()
        self.remove(b"")

    def rename(self, target: End) -> None:
        if not isinstance(target, _OnDisk):
            raise FileError(errno.EXDEV)
        try:
            os.rename(self._top, target._top)
        except OSError as error:
            error.filename = target._shown  # The source is known to be there.
            raise

    def receiving(self) -> AbstractContextManager[Receiver]:
        return nullcontext(self)

    def directory(self, path: bytes, info: Info) -> None:
        os.makedirs(self._at(path), stat.S_IMODE(info.mode) | 0o700)

    @contextmanager
    def _replacing(self, path: bytes) -> Iterator[bytes]:
        """A copy that is cut short leaves no part of a file under the file's name."""
        final = self._at(path) if path else os.path.realpath(self._top)
        draft = os.path.join(os.path.dirname(final), b".lakefuse-%s.part" % os.urandom(8).hex().encode())
        try:
            yield draft
            os.rename(draft, final)
        except BaseException as error:
            with suppress(OSError):
                os.unlink(draft)
            if isinstance(error, OSError) and not isinstance(error, LakeError):
                error.filename = self.show(path)
            raise

    def symlink(self, path: bytes, info: Info, target: bytes) -> None:
        with self._replacing(path) as draft:
            os.symlink(target, draft)

    def file(self, path: bytes, info: Info, source: BinaryIO, advance: Advance) -> None:
        def write(file: BinaryIO) -> None:
            while block := source.read(_BLOCK):
                advance(file.write(block))

        if not path and (old := self.find(b"")) and not old.is_storable:
            with open(self._top, "wb") as device:  # Such as /dev/null, which must not be replaced.
                return write(device)
        with self._replacing(path) as draft:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, info.mode & 0o777), "wb") as file:
                write(file)
            return os.utime(draft, ns=(info.mtime_ns, info.mtime_ns))


class _InMount(_OnDisk):
    def __init__(self, place: Place) -> None:
        super().__init__(place.location)
        self._ref = place.whole_ref

    def require_writable(self) -> None:
        # A name with a dot is a step's own view, which the kernel alone judges.
        if not self._ref.ref.startswith(".") and not os.access(self._ref.location, os.W_OK):
            call(self._ref, "require_writable")


class _AtUrl(End):
    def __init__(self, place: Place, session: Direct) -> None:
        self._shared = session.files
        self._place = place
        self._shared.catch_up(place.below_top)
        super().__init__(self._shared, place.below_top, str(place), session.store)

    def list(self, path: bytes) -> Iterator[Info]:
        with OsErrors(self.show(path)):
            yield from self._shared.list_known(self._at(path))

    def real_path(self) -> bytes:
        return self._shared.resolve(self._top)

    def remove(self, path: bytes) -> None:
        with OsErrors(self.show(path)):
            self._shared.remove(self._at(path), recursive=True)

    def require_writable(self) -> None:
        with OsErrors(self._shown):
            self._place.whole_ref.stat()
            self._shared.in_ref(self._place.whole_ref.below_top)

    def state(self) -> Entry | None:
        return self._shared.source(self._top, follow=False).entry

    def remove_if_still(self, state: Entry | None) -> None:
        def edit(draft: "TreeDraft") -> None:
            if not same(draft.find(target.path), state):
                raise self._changed()
            draft.remove(target.path)

        with OsErrors(self._shown):
            target = self._shared.in_ref(self._top, follow=False, unnames=True)
            with self._shared.writing(target) as write:
                write.apply(edit, conditional=True)

    def rename(self, target: End) -> None:
        if not isinstance(target, _AtUrl) or target._place[:3] != self._place[:3]:
            raise FileError(errno.EXDEV)
        with OsErrors(target._shown):
            self._shared.rename(self._top, target._top)

    @contextmanager
    def receiving(self) -> Iterator[Receiver]:
        with OsErrors(self._shown):
            upload = _Upload(self._shared, self._shared.in_ref(self._top))
        try:
            yield upload
            upload.share()
        finally:
            upload.close()


class _Upload:
    """Files go up in batches, and each batch is one shared change."""

    def __init__(self, files: "SharedFiles", target: "Target") -> None:
        self._files = files
        self._target = target
        self._begin()

    def _begin(self) -> None:
        self._write = self._files.writing(self._target).__enter__()
        self._edits: list[Callable[[TreeDraft], None]] = []
        self._due = time.monotonic() + _BATCH_SECONDS

    def _at(self, path: bytes) -> bytes:
        return join_path(self._target.path, path) if path else self._target.path

    def remove(self, path: bytes) -> None:
        self._edits.append(lambda draft: draft.remove(self._at(path)))

    def directory(self, path: bytes, info: Info) -> None:
        self._edits.append(lambda draft: draft.make_directory(self._at(path), info.mode & 0o777 | 0o700))

    def symlink(self, path: bytes, info: Info, target: bytes) -> None:
        caller = self._files.caller
        self._put(path, Entry(b"", stat.S_IFLNK | 0o777, target, info.mtime_ns, caller.uid, caller.gid))

    def file(self, path: bytes, info: Info, source: BinaryIO, advance: Advance) -> None:
        content = _readable(source, advance)
        self._put(path, self._write.file(content, mode=info.mode & 0o777, mtime_ns=info.mtime_ns))

    def _put(self, path: bytes, entry: Entry) -> None:
        self._edits.append(lambda draft: draft.put(self._at(path), entry))
        if time.monotonic() > self._due:
            self.share()
            self.close()
            self._begin()

    def share(self) -> None:
        if self._edits:
            self._write.apply(lambda draft: [edit(draft) for edit in self._edits])

    def close(self) -> None:
        self._write.__exit__(None, None, None)


def end_of(location: Place | Path) -> End:
    if isinstance(location, Path):
        return _OnDisk(location)
    if isinstance(location.session, Direct):
        return _AtUrl(location, location.session)
    return _InMount(location)
