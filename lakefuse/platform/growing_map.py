"""An LMDB environment that maps only what it needs: `ulimit -v`, or the processor, may allow little."""

from __future__ import annotations

import mmap
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb

_FIRST_SIZE = 64 << 20


class GrowingMap:
    def __init__(self, directory: Path, **settings: Any) -> None:
        self.env = lmdb.open(
            str(directory), map_size=_FIRST_SIZE, max_readers=1024, lib_version=0, **settings
        )
        self._writing = threading.Lock()
        self._remapping = threading.Lock()
        self._readers: set[lmdb.Transaction[bytes]] = set()

    @contextmanager
    def reading(self) -> Iterator[lmdb.Transaction[bytes]]:
        """The map cannot grow inside this block, so take no lock there."""
        with self._remapping:
            self._readers.add(txn := self.env.begin())
        try:
            with txn:
                yield txn
        finally:
            self._readers.remove(txn)

    def write(self, change: Callable[[lmdb.Transaction[bytes]], None]) -> None:
        """One transaction. `change` runs again each time that it fills the map."""
        with self._writing:
            while True:
                try:
                    with self.env.begin(write=True) as txn:
                        return change(txn)
                except lmdb.MapFullError:
                    self._grow()

    def _grow(self) -> None:
        size = self.env.info()["map_size"]
        more = min(size, 1 << 30)
        try:
            # LMDB gives up the old map before it asks for the new, and cannot go back if that is refused.
            mmap.mmap(-1, more + _FIRST_SIZE, mmap.MAP_PRIVATE, prot=0).close()
        except OSError:
            raise lmdb.MapFullError("this process may map no more memory; raise `ulimit -v`") from None
        with self._remapping:
            while self._readers:
                time.sleep(0.001)
            self.env.set_mapsize(size + more)
