"""Reading imported files where they lie, pinned to the version that was imported."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future

from lakefuse.blocking import before_waiting
from lakefuse.errors import AccessDenied
from lakefuse.objects.cache import Cache
from lakefuse.objects.model import Content, chunk_id

BLOCK = 1 << 20

SourceReader = Callable[[str, str, int, int, int], bytes]
"""Takes an address, version, size, start and length. A length of 0 only checks that the place is allowed."""


def _refuse(url: str, version: str, size: int, start: int, length: int) -> bytes:
    raise AccessDenied(f"this file was imported from {url}, which is not an allowed source")


class ImportedFiles:
    def __init__(self, cache: Cache, pool: Executor) -> None:
        self.read_source: SourceReader = _refuse
        self._cache = cache
        self._pool = pool
        self._lock = threading.Lock()
        self._running: dict[bytes, Future[bytes]] = {}

    def _read(self, content: Content, start: int, length: int) -> bytes:
        assert content.source is not None
        url, version = os.fsdecode(content.source.url), content.source.version
        return self.read_source(url, version, content.size, start, length)

    def block(self, content: Content, number: int) -> bytes | memoryview:
        self._read(content, 0, 0)
        key, length = _place(content, number)
        # No id covers these bytes, so each cached block carries its own hash.
        if (cached := self._cache.get(key, 0, 32 + length)) is not None:
            if chunk_id(memoryview(cached)[32:]) == cached[:32]:
                return memoryview(cached)[32:]
            self._cache.discard(key, 0, 32 + length)
        before_waiting(lambda: self.block(content, number))
        with self._lock:
            running = self._running.get(key)
        return running.result() if running is not None else self._fetch(content, number)

    def prefetch(self, content: Content, start: int, end: int) -> None:
        for number in range(start // BLOCK, -(-min(end, content.size) // BLOCK)):
            key, length = _place(content, number)
            with self._lock:
                if key not in self._running and not self._cache.holds(key, 0, 32 + length):
                    self._running[key] = self._pool.submit(self._fetch, content, number)

    def _fetch(self, content: Content, number: int) -> bytes:
        key, length = _place(content, number)
        try:
            data = self._read(content, number * BLOCK, length)
            self._cache.put(key, 0, chunk_id(data) + data)
            return data
        finally:
            with self._lock:
                self._running.pop(key, None)


def _place(content: Content, number: int) -> tuple[bytes, int]:
    return content.id + number.to_bytes(6, "big"), min(BLOCK, content.size - number * BLOCK)
