"""Ranged reads into the cache: neighbours together, in parallel, and never twice at once."""

import threading
from collections.abc import Iterable
from concurrent.futures import Executor, Future

from lakefuse.objects.cache import Cache
from lakefuse.objects.locator import Location, Locator
from lakefuse.objects.packs import Pack
from lakefuse.storage.base import Storage

_LARGEST_RANGE = 4 << 20
_LARGEST_GAP = 64 << 10
_FIRST_WINDOW = 256 << 10
_SMALL_OBJECT = 400 << 10
"""Windows overlap by this much, so that an object on a boundary lies whole in the earlier one."""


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
                self._fetch(pack, start, end, future)
                running = start, future
        start, future = running
        return future.result()[offset - start : offset - start + length]

    def _window(self, location: Location) -> tuple[int, int]:
        pack, offset, length = location
        size = self._windows.get(pack.id, _FIRST_WINDOW)
        self._windows[pack.id] = min(size * 4, _LARGEST_RANGE)
        start = offset - offset % size
        end = max(start + size + min(2 * length, _SMALL_OBJECT), offset + length)
        return start, min(end, pack.size)

    def prefetch(self, locations: Iterable[Location]) -> None:
        """Start fetching these objects, and return without waiting."""
        ranges: list[tuple[Pack, int, int]] = []
        with self._lock:
            for location in locations:
                pack, offset, length = location
                if self._covering(location) or self._cache.holds(pack.id, offset, length):
                    continue
                if ranges and ranges[-1][0] is pack:
                    _, start, end = ranges[-1]
                    if start <= offset <= end + _LARGEST_GAP and offset + length - start <= _LARGEST_RANGE:
                        ranges[-1] = pack, start, max(end, offset + length)
                        continue
                ranges.append((pack, offset, offset + length))
            for pack, start, end in dict.fromkeys(ranges):
                future: Future[bytes] = Future()
                self._pool.submit(self._fetch, pack, start, end, future)
                self._running[pack.id, start, end] = future

    def _covering(self, location: Location) -> tuple[int, Future[bytes]] | None:
        pack, offset, length = location
        for (pack_id, start, end), future in self._running.items():
            if pack_id == pack.id and start <= offset and offset + length <= end:
                return start, future
        return None

    def _fetch(self, pack: Pack, start: int, end: int, future: Future[bytes]) -> None:
        try:
            data = self._storage.get(self._locator.key(pack.id), start, end - start)
            self._cache.put(pack.id, start, data)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(data)
        finally:
            with self._lock:
                self._running.pop((pack.id, start, end), None)
