"""Reading a stored file, ahead of a reader that goes through it in order."""

from collections.abc import Iterator

from lakefuse.blocking import before_waiting
from lakefuse.errors import Corrupt
from lakefuse.objects.chunks import Piece, pieces
from lakefuse.objects.model import Content
from lakefuse.objects.outside import BLOCK
from lakefuse.objects.packs import Kind
from lakefuse.objects.store import Objects

_LARGEST_WINDOW = 32 << 20
_SLACK = 1 << 20
"""The kernel may send the reads of one pass a little out of order."""


class FileReader:
    def __init__(self, objects: Objects, content: Content) -> None:
        self.content = content
        self._objects = objects
        self._last: tuple[bytes, bytes | memoryview] = (b"", b"")
        self._run_start = self._run_end = self._horizon = 0

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.content.size)
        if offset >= end:
            return b""
        self._read_ahead(offset, end)
        return b"".join(
            [data[max(offset - start, 0) : end - start] for start, data in self._parts(offset, end)]
        )

    def __iter__(self) -> Iterator[bytes]:
        for offset in range(0, self.content.size, 4 << 20):
            yield self.read(offset, 4 << 20)

    def _parts(self, offset: int, end: int) -> Iterator[tuple[int, bytes | memoryview]]:
        if self.content.source is not None:
            for number in range(offset // BLOCK, -(-end // BLOCK)):
                yield number * BLOCK, self._objects.local.outside.block(self.content, number)
            return
        wanted = list(pieces(self._objects, self.content, offset, end))
        for at, piece in enumerate(wanted):
            last_id, data = self._last
            if piece.id != last_id:
                data = self._objects.cached(piece.id, Kind.DATA) or self._fetch(wanted[at:])
                self._last = piece.id, data
            if len(data) != piece.end - piece.start:
                raise Corrupt(f"chunk {piece.id.hex()[:16]} is not of the size recorded for it")
            yield piece.start, data

    def _fetch(self, wanted: list[Piece]) -> bytes | memoryview:
        before_waiting(lambda: self._fetch(wanted))
        if len(wanted) > 1:
            self._objects.prefetch(piece.id for piece in wanted)
        # Small files tend to be read with those stored beside them. Parts of a large one do not.
        return self._objects.read(wanted[0].id, Kind.DATA, neighbours=not self.content.height)

    def _read_ahead(self, offset: int, end: int) -> None:
        if (
            not self._run_start <= offset <= self._run_end + _SLACK // 8
            or offset < self._run_end - 4 * _SLACK
        ):
            self._run_start = self._run_end = self._horizon = offset
        self._run_end = max(self._run_end, end)
        # A window of half of what was read in order bounds the waste when the reader stops.
        window = min(
            (self._run_end - self._run_start) // 2, _LARGEST_WINDOW, self._objects.local.cache.limit // 4
        )
        start, stop = max(self._horizon, end), min(self._run_end + window, self.content.size)
        if (
            window >= _SLACK // 4
            and start < stop
            and (stop - start >= window // 4 or stop == self.content.size)
        ):
            self._horizon = stop
            self._objects.local.background.submit(self._prefetch, start, stop)

    def _prefetch(self, start: int, end: int) -> None:
        if self.content.source is not None:
            self._objects.local.outside.prefetch(self.content, start, end)
        else:
            self._objects.prefetch(piece.id for piece in pieces(self._objects, self.content, start, end))
