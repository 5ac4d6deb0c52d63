"""Objects that are set aside to be read again: in a temporary file, or in memory once the disk is full."""

import os
import shutil
import struct
import tempfile
import weakref
from typing import IO

from lakefuse.objects.id_table import IdTable
from lakefuse.platform.disk import memory_file, write_all

_LENGTH = struct.Struct(">I")
_BUFFER = 1 << 20
_FIRST_READ = 8 << 10
"""Most objects come whole with their length, in one system call."""


class Spool:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._starts = IdTable()
        self._file: IO[bytes] | None = None
        self._written = 0
        self._buffer = bytearray()

    def add(self, object_id: bytes, data: bytes | memoryview) -> None:
        self._starts.put(object_id, self._written + len(self._buffer))
        self._buffer += _LENGTH.pack(len(data))
        self._buffer += data
        if len(self._buffer) >= _BUFFER:
            self._flush()

    def __contains__(self, object_id: bytes) -> bool:
        return object_id in self._starts

    def get(self, object_id: bytes) -> bytes | None:
        if (start := self._starts.get(object_id)) is None:
            return None
        found = self._read(start, _FIRST_READ)
        end = _LENGTH.size + _LENGTH.unpack_from(found)[0]
        return (found if end <= len(found) else self._read(start, end))[_LENGTH.size : end]

    def _read(self, start: int, length: int) -> bytes:
        if self._file is None or start >= self._written:
            return bytes(self._buffer[start - self._written : start - self._written + length])
        return os.pread(self._file.fileno(), length, start)

    def _flush(self) -> None:
        try:
            self._write(self._file or self._use(tempfile.TemporaryFile(buffering=0)))  # noqa: SIM115
        except OSError:
            on_disk, in_memory = self._file, self._use(memory_file())
            if on_disk is not None:
                with on_disk:
                    shutil.copyfileobj(on_disk, in_memory)
                in_memory.flush()
            self._write(in_memory)
        self._written += len(self._buffer)
        self._buffer.clear()

    def _use(self, file: IO[bytes]) -> IO[bytes]:
        weakref.finalize(self, file.close)
        self._file = file
        return file

    def _write(self, file: IO[bytes]) -> None:
        write_all(file.fileno(), bytes(self._buffer), self._written)
