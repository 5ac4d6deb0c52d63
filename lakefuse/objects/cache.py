"""Ranges of stored objects, kept on local disk within a size limit. Readers verify what they get."""

import os
import threading
from bisect import bisect_right, insort
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lakefuse.platform.disk import write_all, write_uncached

Range = tuple[bytes, int, int]
"""The id of a pack or an imported file, a start and an end."""

_MEMORY_LIMIT = 64 << 20
"""For ranges that the disk cannot take, so that reads go on with a tiny cache or a full disk."""
_BLOCK = 4096


def _cost(held: Range) -> int:
    return -(-(held[2] - held[1]) // _BLOCK) * _BLOCK


class Cache:
    def __init__(self, directory: Path, limit: int, *, is_shared: bool = False) -> None:
        """Other processes may add and remove files in one that `is_shared`."""
        directory.mkdir(parents=True, exist_ok=True)
        self.limit = limit
        self.size = 0
        self.hits = self.misses = 0
        self._directory = directory
        self._lock = threading.Lock()
        self._spans: dict[bytes, list[tuple[int, int]]] = {}
        self._on_disk: OrderedDict[Range, None] = OrderedDict()
        self._in_memory: OrderedDict[Range, bytes] = OrderedDict()
        self._memory_size = 0
        self._is_shared = is_shared
        self._since_scan = 0
        self._scan()

    def _scan(self) -> None:
        found = []
        for file in os.scandir(self._directory):
            with suppress(ValueError, FileNotFoundError):
                owner, start, end = file.name.split("-")
                found.append((file.stat().st_mtime_ns, (bytes.fromhex(owner), int(start), int(end))))
        with self._lock:
            self._since_scan = 0
            for held in self._on_disk.keys() - {held for _, held in found}:
                self._forget(held)
            for _, held in sorted(found):
                if held not in self._on_disk and held not in self._in_memory:
                    self.size += _cost(held)
                    self._on_disk[held] = None
                    insort(self._spans.setdefault(held[0], []), held[1:])
            evicted = self._make_room(0)
        self._remove_files(evicted)

    def _path(self, held: Range) -> str:
        return f"{self._directory}/{held[0].hex()}-{held[1]}-{held[2]}"

    def _covering(self, owner: bytes, start: int, end: int) -> Range | None:
        spans = self._spans.get(owner, ())
        for at in range(bisect_right(spans, (start + 1, 0)) - 1, -1, -1):
            if spans[at][1] >= end:
                return owner, *spans[at]
        return None

    def holds(self, owner: bytes, start: int, length: int) -> bool:
        with self._lock:
            return self._covering(owner, start, start + length) is not None

    def get(self, owner: bytes, start: int, length: int) -> bytes | None:
        with self._lock:
            held = self._covering(owner, start, start + length)
            if held is None:
                self.misses += 1
                return None
            self.hits += 1
            offset = start - held[1]
            if held in self._in_memory:
                return self._in_memory[held][offset : offset + length]
            self._on_disk.move_to_end(held)
        try:
            fd = os.open(self._path(held), os.O_RDONLY)
            try:
                data = os.pread(fd, length, offset)
            finally:
                os.close(fd)
        except OSError:
            data = b""
        if len(data) == length:
            return data
        self.discard(owner, start, length)
        return None

    def put(
        self,
        owner: bytes,
        start: int,
        data: bytes | memoryview,
        *,
        needed: bool = True,
        is_copy: bool = False,
    ) -> None:
        """Keep a range. One that is `needed` for a read under way is kept even if the disk cannot take it.

        One that `is_copy` of what its readers have in memory already need not take memory again.
        """
        held = owner, start, start + len(data)
        if self.holds(owner, start, len(data)):
            return
        self._since_scan += len(data)
        if self._is_shared and self._since_scan > self.limit // 32:
            with suppress(OSError):
                self._scan()  # What the others have added counts towards the limit too.
        written = self._write(held, data, is_copy)
        with self._lock:
            if held in self._on_disk or held in self._in_memory:
                self.size -= _cost(held) if written else 0
            elif written:
                self._on_disk[held] = None
                insort(self._spans.setdefault(owner, []), held[1:])
            elif needed:
                self._keep_in_memory(held, bytes(data))

    def _write(self, held: Range, data: bytes | memoryview, is_copy: bool) -> bool:
        with self._lock:
            if _cost(held) > self.limit // 4:
                return False
            evicted = self._make_room(_cost(held))
            reserved = self.size + _cost(held) <= self.limit
            self.size += _cost(held) if reserved else 0
        self._remove_files(evicted)
        if not reserved:
            return False
        try:
            with open(self._path(held), "wb", buffering=0) as file:
                done = write_uncached(file.fileno(), data) if is_copy else 0
                write_all(file.fileno(), memoryview(data)[done:], done)
        except OSError:
            self._remove_files([held])
            with self._lock:
                self.size -= _cost(held)
            return False
        return True

    def _keep_in_memory(self, held: Range, data: bytes) -> None:
        while self._in_memory and self._memory_size + len(data) > _MEMORY_LIMIT:
            self._forget(next(iter(self._in_memory)))
        self._in_memory[held] = data
        self._memory_size += len(data)
        insort(self._spans.setdefault(held[0], []), held[1:])

    def discard(self, owner: bytes, start: int, length: int) -> None:
        """Drop every copy of these bytes, as they turned out to be damaged."""
        dropped = []
        with self._lock:
            while held := self._covering(owner, start, start + length):
                self._forget(held)
                dropped.append(held)
        self._remove_files(dropped)

    def drop(self, is_unwanted: Callable[[bytes], bool]) -> None:
        """Remove every range of the owners that it picks, whichever process cached it."""
        if self._is_shared:
            self._scan()
        with self._lock:
            owners = filter(is_unwanted, self._spans)
            dropped = [(owner, *span) for owner in owners for span in self._spans[owner]]
            for held in dropped:
                self._forget(held)
        self._remove_files(dropped)

    def shed(self) -> None:
        """Give half of the disk space back, because staged changes need it more."""
        with self._lock:
            evicted = self._make_room(self.limit - self.size // 2)
        self._remove_files(evicted)

    def _make_room(self, needed: int) -> list[Range]:
        evicted = []
        while self._on_disk and self.size + needed > self.limit:
            evicted.append(next(iter(self._on_disk)))
            self._forget(evicted[-1])
        return evicted

    def _forget(self, held: Range) -> None:
        if held in self._in_memory:
            self._memory_size -= len(self._in_memory.pop(held))
        else:
            del self._on_disk[held]
            self.size -= _cost(held)
        spans = self._spans[held[0]]
        spans.remove(held[1:])
        if not spans:
            del self._spans[held[0]]

    def _remove_files(self, ranges: list[Range]) -> None:
        for held in ranges:
            with suppress(OSError):
                os.unlink(self._path(held))
