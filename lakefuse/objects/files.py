"""Reading a stored file, ahead of a reader that goes through it in order."""

from collections.abc import Iterator

from lakefuse.blocking import before_waiting
from lakefuse.errors import Corrupt
from lakefuse.objects.chunks import Piece, pieces
from lakefuse.objects.imported import BLOCK
from lakefuse.objects.model import Content
from lakefuse.objects.packs import Kind
from lakefuse.objects.store import Objects

_KERNEL_READ = 128 << 10
_SMALL_FILE = 1 << 20
_FIRST_WINDOW = 2 << 20
_LARGEST_WINDOW = 32 << 20
_SLACK = 4 << 20
"""The kernel may send the reads of one pass a little out of order."""


class FileReader:
    def __init__(self, objects: Objects, content: Content) -> None:
        self.content = content
        self._objects = objects
        self._kept: dict[bytes, bytes | memoryview] = {}
        """The chunk in which the last read ended, and those of a read that has to start again."""
        self._run_start = self._run_end = self._horizon = 0
        self._has_jumped = False

    def read(self, offset: int, length: int) -> bytes:
        return bytes(self.view(offset, length))

    def view(self, offset: int, length: int) -> bytes | memoryview:
        """As `read`, without a copy where one chunk holds it all."""
        end = min(offset + length, self.content.size)
        if offset >= end:
            return b""
        if self.content.size > _SMALL_FILE:
            self._read_ahead(offset, end)
        parts = [memoryview(data)[max(offset - at, 0) : end - at] for at, data in self._parts(offset, end)]
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def __iter__(self) -> Iterator[bytes]:
        for offset in range(0, self.content.size, 4 << 20):
            yield self.read(offset, 4 << 20)

    def _parts(self, offset: int, end: int) -> Iterator[tuple[int, bytes | memoryview]]:
        if self.content.source is not None:
            for number in range(offset // BLOCK, -(-end // BLOCK)):
                yield number * BLOCK, self._objects.local.imported.block(self.content, number)
            return
        wanted = list(pieces(self._objects, self.content, offset, end))
        for at, piece in enumerate(wanted):
            data = (
                self._kept.get(piece.id)
                or self._objects.cached(piece.id, Kind.DATA)
                or self._fetch(wanted[at:])
            )
            self._kept[piece.id] = data
            if len(data) != piece.end - piece.start:
                raise Corrupt(f"chunk {piece.id.hex()[:16]} is not of the size recorded for it")
            yield piece.start, data
        self._kept = {piece.id: data}

    def _fetch(self, wanted: list[Piece]) -> bytes | memoryview:
        before_waiting(lambda: self._kept.update({wanted[0].id: self._fetch(wanted)}))
        # Small files tend to be read with those stored beside them. Parts of a large one do not.
        is_small = self.content.size <= _SMALL_FILE
        if len(wanted) > 1 and not is_small:
            self._objects.prefetch(piece.id for piece in wanted)
        return self._objects.read(wanted[0].id, Kind.DATA, neighbours=is_small)

    def _read_ahead(self, offset: int, end: int) -> None:
        if not max(self._run_start, self._run_end - _SLACK) <= offset <= self._run_end + _KERNEL_READ:
            self._run_start = self._run_end = self._horizon = offset
            self._has_jumped = True
        self._run_end = max(self._run_end, end)
        run = self._run_end - self._run_start
        if run < (4 * _KERNEL_READ if self._has_jumped else _KERNEL_READ):
            return
        # A share of what was read bounds the waste. Who goes straight from the top mostly reads it all.
        window = run // 2 if self._has_jumped else max(run * 8, _FIRST_WINDOW)
        window = min(window, _LARGEST_WINDOW, self._objects.local.cache.limit // 4)
        start, stop = max(self._horizon, end), min(self._run_end + window, self.content.size)
        if start < stop and (stop - start >= window // 2 or stop == self.content.size):
            self._horizon = stop
            self._objects.local.background.submit(self._prefetch, start, stop)

    def _prefetch(self, start: int, end: int) -> None:
        if self.content.source is not None:
            self._objects.local.imported.prefetch(self.content, start, end)
        else:
            self._objects.prefetch(piece.id for piece in pieces(self._objects, self.content, start, end))
