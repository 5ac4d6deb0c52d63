"""An open file as Python's `io` expects it."""

import io
import os
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, cast

from lakefuse.errors import InvalidValue
from lakefuse.fs.locking import run
from lakefuse.fs.os_errors import OsErrors
from lakefuse.fs.virtual import OpenFile

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer


def stream(file: OpenFile, flags: int) -> BinaryIO:
    raw, access = _Raw(file, flags), flags & os.O_ACCMODE
    if access == os.O_RDWR:
        return cast(BinaryIO, io.BufferedRandom(raw))
    return io.BufferedWriter(raw) if access else io.BufferedReader(raw)


class _Raw(io.RawIOBase):
    def __init__(self, file: OpenFile, flags: int) -> None:
        self._file = file
        self._pid = os.getpid()
        self._appends = flags & os.O_APPEND
        self._position = file.size if self._appends else 0

    @property
    def size(self) -> int:
        return self._file.size

    def readable(self) -> bool:
        return True

    writable = seekable = readable

    def _next(self, size: int) -> Sequence[bytes | memoryview]:
        with OsErrors():
            if self._pid != os.getpid():
                # Its lake's threads and connections stayed with the parent, so a read could wait for ever.
                raise InvalidValue("this file was opened before a fork", hint="open it in the child")
            parts = run(lambda: self._file.read_parts(self._position, size))
        self._position += sum(map(len, parts))
        return [part for part in parts if part]

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view, filled = memoryview(buffer).cast("B"), 0
        for part in self._next(len(view)):
            view[filled : filled + len(part)] = part
            filled += len(part)
        return filled

    def readall(self) -> bytes:
        return b"".join(chain.from_iterable(iter(lambda: self._next(4 << 20), [])))

    def write(self, buffer: "ReadableBuffer") -> int:
        data, offset = bytes(buffer), self._file.size if self._appends else self._position
        with OsErrors():
            run(lambda: self._file.write(offset, data))
        self._position = offset + len(data)
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        self._position = position
        return position

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._pid == os.getpid():
                self._file.close()
