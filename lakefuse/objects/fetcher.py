"""Ranged reads into the cache: neighbours together, in parallel, and never twice at once."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field

from lakefuse.errors import Corrupt
from lakefuse.objects.cache import Cache
from lakefuse.objects.locator import Location, Locator
from lakefuse.objects.neighbours import Neighbours
from lakefuse.objects.packs import PACK_SIZE, Pack, decode_index
from lakefuse.storage.base import Storage

_LARGEST_RANGE = PACK_SIZE + (1 << 20)
_LARGEST_GAP = 64 << 10
_QUICKLY_CACHED = 2 << 20

Receiver = Callable[[dict[bytes, memoryview]], None]
"""Takes the stored bytes of the objects that one ranged read was for, by id."""


@dataclass(eq=False)
class _RangedRead:
    """One ranged read, and the objects that it is for."""

    pack: Pack
    start: int
    end: int
    objects: dict[bytes, Location] = field(default_factory=dict)
    data: Future[memoryview] = field(default_factory=Future)
    """Readers get it before the cache does, so that they need not wait for the disk."""
    is_damaged: bool = False

    def can_take(self, location: Location) -> bool:
        pack, offset, length = location
        is_near = pack is self.pack and self.start <= offset <= self.end + _LARGEST_GAP
        return is_near and offset + length - self.start <= _LARGEST_RANGE

    def part(self, data: memoryview, location: Location) -> memoryview:
        return data[location.offset - self.start :][: location.length]

    def parts(self, data: memoryview) -> dict[bytes, memoryview]:
        """Of the objects that it is for, or else of all in its pack."""
        if self.objects:
            return {one: self.part(data, location) for one, location in self.objects.items()}
        with suppress(Corrupt):  # The objects may still be sound.
            index = decode_index(self.pack, bytes(data[self.pack.index_start :]))
            return {one: data[offset : offset + length] for one, offset, length in index}
        return {}


class Fetcher:
    def __init__(self, storage: Storage, locator: Locator, cache: Cache, pool: Executor) -> None:
        self._storage = storage
        self._locator = locator
        self._cache = cache
        self._pool = pool
        self._lock = threading.Lock()
        self._running: list[_RangedRead] = []
        self._neighbours = Neighbours(cache.limit)

    def held(self, location: Location) -> bytes | memoryview | None:
        """One object's stored bytes, if they are on this machine."""
        with self._lock:
            read = self._covering(location)
        if read is not None and read.data.done() and not read.data.exception():
            return read.part(read.data.result(), location)
        return self._cache.get(location.pack.id, location.offset, location.length)

    def get(self, location: Location, receive: Receiver | None, *, neighbours: bool) -> bytes | memoryview:
        """One object's stored bytes. If its whole pack comes with it, `receive` gets all that is there."""
        with self._lock:
            running = self._covering(location)
        if running is None and (cached := self._cache.get(location.pack.id, *location[1:])) is not None:
            return cached
        with self._lock:
            read = running = running or self._covering(location)
            if read is None:
                read = _RangedRead(location.pack, *self._neighbours.missed(location, widen=neighbours))
                if read.end - read.start > _QUICKLY_CACHED:
                    is_whole = read.end - read.start == read.pack.size
                    self._pool.submit(self._fetch, running := read, receive if is_whole else None)
                self._running.append(read)
        if running is None:
            self._fetch(read)
        return read.part(read.data.result(), location)

    def discard(self, location: Location) -> None:
        """Drop every copy of these bytes, as they turned out to be damaged."""
        with self._lock:
            while read := self._covering(location):
                read.is_damaged = True
        self._cache.discard(location.pack.id, location.offset, location.length)

    def prefetch(self, wanted: dict[bytes, Location], receive: Receiver) -> None:
        """Start fetching these objects, and return without waiting. `receive` gets those that arrive."""
        reads: list[_RangedRead] = []
        with self._lock:
            for object_id, location in wanted.items():
                pack, offset, length = location
                if self._covering(location) or self._cache.holds(pack.id, offset, length):
                    continue
                if not reads or not reads[-1].can_take(location):
                    reads.append(_RangedRead(pack, offset, offset))
                reads[-1].end = max(reads[-1].end, offset + length)
                reads[-1].objects[object_id] = location
            for read in reads:
                self._pool.submit(self._fetch, read, receive)
                self._running.append(read)

    def _covering(self, location: Location) -> _RangedRead | None:
        pack, offset, length = location
        for read in self._running:
            if read.pack.id == pack.id and read.start <= offset <= read.end - length and not read.is_damaged:
                return read
        return None

    def _fetch(self, read: _RangedRead, receive: Receiver | None = None) -> None:
        pack, start = read.pack, read.start
        try:
            data = self._storage.get_range(self._locator.key(pack.id), start, read.end - start)
            view = memoryview(data)
            if receive is not None:
                receive(read.parts(view))
            read.data.set_result(view)
            self._cache.put(pack.id, start, data, is_copy=receive is not None)
        except Exception as error:
            if not read.data.done():
                read.data.set_exception(error)
        finally:
            with self._lock:
                self._running.remove(read)
                if read.is_damaged:
                    self._cache.discard(pack.id, start, read.end - start)
