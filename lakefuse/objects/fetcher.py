"""Ranged reads into the cache: neighbours together, in parallel, and never twice at once."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from lakefuse.objects.cache import Cache
from lakefuse.objects.locator import Location, Locator
from lakefuse.objects.packs import Pack
from lakefuse.storage.base import Storage

_LARGEST_RANGE = 12 << 20
_LARGEST_WINDOW = 4 << 20
_LARGEST_GAP = 64 << 10
_FIRST_WINDOW = 256 << 10
_SMALL_OBJECT = 400 << 10
"""Windows overlap by this much, so that an object on a boundary lies whole in the earlier one."""

Receiver = Callable[[bytes, memoryview], None]
"""Takes an object's id and its stored bytes."""


@dataclass
class _RangedRead:
    """One ranged read, and the objects that it is for."""

    pack: Pack
    start: int
    end: int
    objects: dict[bytes, Location]

    def can_take(self, location: Location) -> bool:
        pack, offset, length = location
        is_near = pack is self.pack and self.start <= offset <= self.end + _LARGEST_GAP
        return is_near and offset + length - self.start <= _LARGEST_RANGE


class Fetcher:
    def __init__(self, storage: Storage, locator: Locator, cache: Cache, pool: Executor) -> None:
        self._storage = storage
        self._locator = locator
        self._cache = cache
        self._pool = pool
        self._lock = threading.Lock()
        self._running: dict[tuple[bytes, int, int], Future[bytes]] = {}
        self._windows: dict[bytes, int] = {}

    def get(self, location: Location, *, neighbours: bool) -> bytes:
        """One object's stored bytes. Each miss in a pack widens the range of neighbours that come with it."""
        pack, offset, length = location
        with self._lock:
            running = self._covering(location)
        if running is None and (cached := self._cache.get(pack.id, offset, length)) is not None:
            return cached
        if running is None:
            start, end = self._window(location) if neighbours else (offset, offset + length)
            future: Future[bytes] = Future()
            with self._lock:
                running = self._covering(location)
                if running is None:
                    self._running[pack.id, start, end] = future
            if running is None:
                self._fetch(_RangedRead(pack, start, end, {}), future)
                running = start, future
        start, future = running
        return future.result()[offset - start : offset - start + length]

    def _window(self, location: Location) -> tuple[int, int]:
        pack, offset, length = location
        size = self._windows.get(pack.id, _FIRST_WINDOW)
        self._windows[pack.id] = min(size * 4, _LARGEST_WINDOW)
        start = offset - offset % size
        end = max(start + size + min(2 * length, _SMALL_OBJECT), offset + length)
        return start, min(end, pack.size)

    def prefetch(self, wanted: Iterable[tuple[bytes, Location]], receive: Receiver) -> None:
        """Start fetching these objects, and return without waiting. `receive` gets each that arrives."""
        reads: list[_RangedRead] = []
        with self._lock:
            for object_id, location in dict(wanted).items():
                pack, offset, length = location
                if self._covering(location) or self._cache.holds(pack.id, offset, length):
                    continue
                if not reads or not reads[-1].can_take(location):
                    reads.append(_RangedRead(pack, offset, offset, {}))
                reads[-1].end = max(reads[-1].end, offset + length)
                reads[-1].objects[object_id] = location
            for read in reads:
                future: Future[bytes] = Future()
                self._pool.submit(self._fetch, read, future, receive)
                self._running[read.pack.id, read.start, read.end] = future

    def _covering(self, location: Location) -> tuple[int, Future[bytes]] | None:
        pack, offset, length = location
        for (pack_id, start, end), future in self._running.items():
            if pack_id == pack.id and start <= offset and offset + length <= end:
                return start, future
        return None

    def _fetch(self, read: _RangedRead, future: Future[bytes], receive: Receiver | None = None) -> None:
        pack, start = read.pack, read.start
        try:
            data = self._storage.get(self._locator.key(pack.id), start, read.end - start)
            if receive is not None:
                for object_id, (_, offset, length) in read.objects.items():
                    receive(object_id, memoryview(data)[offset - start : offset - start + length])
                # Readers need not wait for the disk.
                future.set_result(data)
            self._cache.put(pack.id, start, data)
            if receive is None:
                future.set_result(data)
        except Exception as error:
            if not future.done():
                future.set_exception(error)
        finally:
            with self._lock:
                self._running.pop((pack.id, start, read.end), None)
