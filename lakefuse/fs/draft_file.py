"""A file that is being written on local disk, and becomes a shared change when it is closed."""

import gc
import io
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from lakefuse.errors import InvalidValue, NoSpace, is_full_disk
from lakefuse.fs.os_errors import OsErrors
from lakefuse.objects.chunks import PlainBytes, Readable

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_IN_MEMORY = 16 << 20

_refs: "WeakKeyDictionary[DraftFile, str]" = WeakKeyDictionary()
"""The ref that each of this process's files is for."""
os.register_at_fork(after_in_child=_refs.clear)


def open_drafts(ref: str) -> list[str]:
    """The paths that this process has open for writing."""

    def find() -> list[str]:
        files = (held() for held in _refs.keyrefs())  # A copy, since other threads may be opening more.
        return sorted({file.name for file in files if file and not file.closed and _refs[file] == ref})

    if find():
        gc.collect()  # Closes any that the program has dropped.
    return find()


class DraftFile(io.BufferedIOBase):
    """Nobody sees any of it before `close`. A write that fails, or a `with` that does, discards it all."""

    def __init__(self, ref: str, name: str, share: Callable[[Readable], None]) -> None:
        self.name = name
        self.mode = "wb"
        self.appends = self.is_abandoned = False
        self.is_untouched = False
        """It holds just what it was opened with, so to share it could only undo another's write."""
        self._share = share
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._failure: OSError | None = None
        self._pid = os.getpid()
        _refs[self] = ref

    def readable(self) -> bool:
        return True

    writable = seekable = readable

    def read(self, size: int | None = -1) -> bytes:
        return self._spool.read(-1 if size is None else size)

    read1 = read

    def _will_change(self) -> None:
        if self._pid != os.getpid():
            with OsErrors(self.name):
                raise InvalidValue("this file was opened before a fork", hint="open it in the child")
        self.is_untouched = False

    def write(self, data: "ReadableBuffer") -> int:
        self._will_change()
        try:
            if self.appends:
                self._spool.seek(0, os.SEEK_END)
            return self._spool.write(data)
        except OSError as error:
            self._failure = error
            if not is_full_disk(error):
                raise
            with OsErrors(self.name):
                hint = "a file waits there until it is closed: make room, or set TMPDIR"
                raise NoSpace(f"{tempfile.gettempdir()} is full", hint=hint) from None

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._spool.seek(offset, whence)

    def truncate(self, size: int | None = None) -> int:
        self._will_change()
        size = self.tell() if size is None else size
        self._spool.rollover()  # In memory it could not grow.
        self._spool.truncate(size)
        return size

    def _read_at(self, offset: int, length: int) -> bytes:
        self._spool.seek(offset)
        return self._spool.read(length)

    def close(self) -> None:
        try:
            # A forked child holds a copy, which it must not share when it exits.
            if self.closed or self.is_untouched or self.is_abandoned or self._pid != os.getpid():
                return
            if sys.is_finalizing():
                print(f"lakefuse: {self.name} was never closed, so it was not saved", file=sys.stderr)
            elif self._failure is not None:
                raise self._failure
            else:
                with OsErrors(self.name):
                    self._share(PlainBytes(self._spool.seek(0, os.SEEK_END), self._read_at))
        finally:
            self.discard()

    def discard(self) -> None:
        super().close()
        self._spool.close()

    def __exit__(self, failure: object, *_: Any) -> None:
        (self.close if failure is None else self.discard)()

    def __del__(self) -> None:
        self.close()  # Python reports a failure here, but hides one in the inherited method.


class CompressedDraft(io.BufferedIOBase):
    """Most compressors leave their file open, so their `close` cannot say that it was not stored."""

    def __init__(self, file: Any, compressor: Any) -> None:
        self._file = file
        self._compressor = compressor

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        return int(self._compressor.write(data))

    def tell(self) -> int:
        return int(self._compressor.tell())

    def close(self) -> None:
        self.__exit__(None)

    __del__ = close

    def __exit__(self, failure: object, *_: Any) -> None:
        if not self.closed:
            super().close()
            self._file.is_abandoned = failure is not None  # Some compressors do close their file.
            with self._file:
                self._compressor.close()


class TextFile(io.TextIOWrapper):
    """It lets a `DraftFile` know that a `with` has failed."""

    def __exit__(self, failure: Any, *_: object) -> None:
        if failure is not None:
            self.buffer.__exit__(failure, None, None)  # type: ignore[attr-defined]
        self.close()

    def __del__(self) -> None:
        with suppress(ValueError):  # It was detached, or never whole.
            self.close()
