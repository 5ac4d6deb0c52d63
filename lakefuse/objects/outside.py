"""Reading imported files where they lie, pinned to the version that was imported."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future

from lakefuse.blocking import before_waiting
from lakefuse.errors import AccessDenied, SourceChanged
from lakefuse.objects.cache import Cache
from lakefuse.objects.model import Content, Source, chunk_id
from lakefuse.storage.base import Storage

BLOCK = 1 << 20


def _refuse(source: Source) -> Storage:
    raise AccessDenied(
        f"this file was imported from {source.url}, which is not an allowed source",
        hint=f"pass --allow-source {source.url}",
    )


class Outside:
    def __init__(self, cache: Cache, pool: Executor) -> None:
        self.open_source: Callable[[Source], Storage] = _refuse
        """Gives the storage at the source's URL if it is allowed. It is asked at every block read."""
        self._cache = cache
        self._pool = pool
        self._lock = threading.Lock()
        self._running: dict[bytes, Future[bytes]] = {}

    def block(self, content: Content, number: int) -> bytes | memoryview:
        assert content.source is not None
        storage = self.open_source(content.source)
        key, length = _place(content, number)
        # No id covers these bytes, so each cached block carries its own hash.
        if (cached := self._cache.get(key, 0, 32 + length)) is not None:
            if chunk_id(memoryview(cached)[32:]) == cached[:32]:
                return memoryview(cached)[32:]
            self._cache.discard(key, 0, 32 + length)
        before_waiting(lambda: self.block(content, number))
        with self._lock:
            running = self._running.get(key)
        if running is not None and not running.cancel():
            return running.result()
        return self._fetch(storage, content, number)

    def prefetch(self, content: Content, start: int, end: int) -> None:
        assert content.source is not None
        storage = self.open_source(content.source)
        for number in range(start // BLOCK, -(-min(end, content.size) // BLOCK)):
            key, length = _place(content, number)
            with self._lock:
                if key not in self._running and not self._cache.holds(key, 0, 32 + length):
                    self._running[key] = self._pool.submit(self._fetch, storage, content, number)

    def _fetch(self, storage: Storage, content: Content, number: int) -> bytes:
        source = content.source
        assert source is not None
        key, length = _place(content, number)
        try:
            data = storage.get(os.fsdecode(source.key), number * BLOCK, length, version=source.version)
            if len(data) != length:
                raise SourceChanged(f"{os.fsdecode(source.key)!r} in {source.url} is shorter than it was")
            self._cache.put(key, 0, chunk_id(data) + data)
            return data
        finally:
            with self._lock:
                self._running.pop(key, None)


def _place(content: Content, number: int) -> tuple[bytes, int]:
    return content.id + number.to_bytes(6, "big"), min(BLOCK, content.size - number * BLOCK)
