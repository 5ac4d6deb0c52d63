"""What readers that go through files in order share: memory, and an allowance for guessing wrong."""

import threading
import time
from dataclasses import dataclass
from typing import cast
from weakref import WeakKeyDictionary

from lakefuse.platform.buffers import LARGE, free_spare_buffers

_MEMORY = 160 << 20
_WINDOWS = 64 << 20
"""Of all readers together. The rest of the memory is for the packs in which a window starts and ends."""
_LARGEST_WINDOW = 48 << 20
_IDLE_SECONDS = 5.0
_VIEWERS = 8
"""How many readers may each keep a chunk that is a view of a large range, and so all of that range."""

Chunks = dict[bytes, bytes | memoryview]


@dataclass(eq=False)
class _Batch:
    """The chunks of one ranged read. They are views of it, so it takes its memory until the last has gone."""

    chunks: Chunks
    size: int


class ReadAhead:
    def __init__(self, cache_size: int) -> None:
        self._lock = threading.Lock()
        self._batches: dict[_Batch, None] = {}
        self._batch_of: dict[bytes, _Batch] = {}
        self._size = 0
        self._viewers = WeakKeyDictionary[object, Chunks]()
        self._is_idle = True
        self._room = min(_WINDOWS, cache_size // 2)
        self.largest_whole = min(_MEMORY * 7 // 8, cache_size // 4)
        """Of a file whose chunks are kept after use, for a reader that jumps about in it."""
        self._readers: dict[int, float] = {}
        self._full_allowance = min(2 * _LARGEST_WINDOW, cache_size // 8)
        self.allowance = self._full_allowance
        """The bytes that may be asked for on a guess. Each that is read earns one and a quarter back."""

    def note_read(self, length: int) -> None:
        self.allowance = min(self.allowance + length * 5 // 4, self._full_allowance)

    def note_asked(self, reader: int, length: int, *, is_last: bool) -> None:
        now = time.monotonic()
        with self._lock:
            self.allowance = max(self.allowance - length, 0)
            readers = self._readers | {reader: 0 if is_last else now + _IDLE_SECONDS}
            self._readers = {one: until for one, until in readers.items() if until > now}

    def largest_window(self, reader: int) -> int:
        """An equal share, so that one reader's chunks do not push out another's."""
        return min(self._room // (len(self._readers) + (reader not in self._readers)), _LARGEST_WINDOW)

    def put(self, chunks: Chunks) -> None:
        """Keep checked chunks for their reader. It would find them in the cache too, and check them again."""
        batch = _Batch(chunks, sum(map(len, chunks.values())) + 200 * len(chunks))
        with self._lock:
            for chunk_id in chunks.keys() & self._batch_of.keys():
                self._take(chunk_id)
            self._is_idle = False
            if chunks:
                self._batch_of.update(dict.fromkeys(chunks, batch))
                self._batches[batch] = None
                self._size += batch.size
            while self._size > _MEMORY:
                for chunk_id in list(next(iter(self._batches)).chunks):
                    self._take(chunk_id)

    def kept_by(self, reader: object, chunk_id: bytes, data: bytes | memoryview) -> Chunks:
        """To hold until its next read, which may never come. So a view in it may be replaced by a copy."""
        kept = {chunk_id: data}
        with self._lock:
            self._viewers.pop(reader, None)
            if len(cast(bytes, memoryview(data).obj)) >= LARGE:
                self._viewers[reader] = kept
                if len(self._viewers) > _VIEWERS:
                    self._copy_views(_VIEWERS)
        return kept

    def _copy_views(self, leave: int) -> None:
        for reader in list(self._viewers)[::-1][leave:]:
            kept = self._viewers.pop(reader)
            kept.update({chunk_id: bytes(data) for chunk_id, data in kept.copy().items()})

    def clear(self) -> None:
        with self._lock:
            self._batches, self._batch_of, self._size = {}, {}, 0
            self._copy_views(0)
        free_spare_buffers()

    def clear_if_idle(self) -> None:
        """If nothing has come since the last call."""
        if self._is_idle:
            self.clear()
        self._is_idle = True

    def peek(self, chunk_id: bytes) -> bytes | memoryview | None:
        batch = self._batch_of.get(chunk_id)
        return batch.chunks.get(chunk_id) if batch else None

    def take(self, chunk_id: bytes) -> bytes | memoryview | None:
        with self._lock:
            return self._take(chunk_id) if chunk_id in self._batch_of else None

    def _take(self, chunk_id: bytes) -> bytes | memoryview:
        batch = self._batch_of.pop(chunk_id)
        if len(batch.chunks) == 1:
            del self._batches[batch]
            self._size -= batch.size
        return batch.chunks.pop(chunk_id)
