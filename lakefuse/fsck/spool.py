"""Bytes that are set aside to be read again: on disk, or in memory once the disk is full."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from lakefuse.platform.disk import memory_file
from lakefuse.staging.database import write_all


class Spool:
    def __init__(self, directory: Path) -> None:
        self._size = 0
        try:
            self._file: IO[bytes] = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        except OSError:
            self._file = memory_file()

    def add(self, data: bytes) -> int:
        """Returns where it starts."""
        start, self._size = self._size, self._size + len(data)
        try:
            write_all(self._file.fileno(), data, start)
        except OSError:
            with self._file as on_disk:
                self._file = memory_file()
                on_disk.seek(0)
                shutil.copyfileobj(on_disk, self._file)
            self._file.flush()
            write_all(self._file.fileno(), data, start)
        return start

    def read(self, start: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, start)

    def close(self) -> None:
        self._file.close()
