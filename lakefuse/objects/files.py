"""Reading a stored file, ahead of a reader that goes through it in order."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress

from lakefuse.blocking import before_waiting
from lakefuse.errors import Corrupt, LakeError
from lakefuse.objects.chunks import Piece, pieces
from lakefuse.objects.imported import BLOCK
from lakefuse.objects.model import Content
from lakefuse.objects.packs import PACK_SIZE, Kind
from lakefuse.objects.purged import require_unpurged
from lakefuse.objects.store import Objects

_KERNEL_READ = 128 << 10
_SMALL_FILE = 1 << 20
_FIRST_WINDOW = 2 << 20
_SHORT_RUN = 4 * _KERNEL_READ
_SCATTERED = 4
"""This many long jumps back, with only short runs between, are no reader of a table's columns."""
_SLACK = 4 << 20
"""The kernel may send the reads of one pass a little out of order."""


class FileReader:
    def __init__(self, objects: Objects, content: Content) -> None:
        self.content = content
        self._objects = objects
        self._kept: dict[bytes, bytes | memoryview] = {}
        """The chunk in which the last read ended, and those of a read that has to start again."""
        self._listed: tuple[list[int], list[Piece]] = [], []
        """The starts of the chunks around the last read, and those chunks."""
        self._run_start = self._run_end = self._horizon = 0
        self._counted = self._due = 0
        """Where the run ended when the window was last worked out, and where it will be again."""
        self._has_jumped = False
        self._jumps_back = 0
        self._starting: list[tuple[Future[None], int, int]] = []
        """Windows whose requests may not have been sent yet."""

    def read(self, offset: int, length: int) -> bytes:
        return b"".join(self.parts(offset, length))

    def parts(self, offset: int, length: int) -> list[memoryview]:
        """As `read`, in parts that are not copied."""
        end = min(offset + length, self.content.size)
        if offset >= end:
            return []
        require_unpurged(self._objects, self.content)
        if self.content.size > _SMALL_FILE:
            self._follow(offset, end)
        if self.content.source is None:
            start, parts = self._chunks(offset, end)
        else:
            start, block = offset - offset % BLOCK, self._objects.local.imported.block
            parts = [memoryview(block(self.content, at // BLOCK)) for at in range(start, end, BLOCK)]
        parts[0] = parts[0][offset - start :]
        if surplus := sum(map(len, parts)) - (end - offset):
            parts[-1] = parts[-1][:-surplus]
        return parts

    def __iter__(self) -> Iterator[bytes]:
        for offset in range(0, self.content.size, 4 << 20):
            yield self.read(offset, 4 << 20)

    @property
    def _comes_back(self) -> bool:
        """Then it keeps its chunks, or each small read would take one from the cache, and check it again."""
        return self._jumps_back >= _SCATTERED and self.content.size <= self._objects.local.ahead.largest_whole

    def _chunks(self, offset: int, end: int) -> tuple[int, list[memoryview]]:
        """Those that overlap a range, and where the first starts."""
        starts, listed = self._listed
        if not listed or offset < starts[0] or end > listed[-1].end:
            listed = list(pieces(self._objects, self.content, offset, max(end, self._due)))
            starts, _ = self._listed = [piece.start for piece in listed], listed
        wanted = listed[bisect_right(starts, offset) - 1 : bisect_left(starts, end)]
        kept, parts, ahead = self._kept, list[memoryview](), self._objects.local.ahead
        comes_back = self._comes_back
        for chunk_id, start, stop in wanted:
            data = kept.get(chunk_id) or (ahead.peek(chunk_id) if comes_back else None)
            if data is None:
                data = self._objects.cached(chunk_id, Kind.DATA) or self._fetch(wanted[len(parts) :])
                if comes_back:
                    ahead.put({chunk_id: bytes(data)})
            kept[chunk_id] = data
            if len(data) != stop - start:
                raise Corrupt(f"chunk {chunk_id.hex()[:16]} is not of the size recorded for it")
            parts.append(memoryview(data))
        self._kept = ahead.kept_by(self, chunk_id, kept[chunk_id])
        return wanted[0].start, parts

    def _fetch(self, wanted: list[Piece]) -> bytes | memoryview:
        before_waiting(lambda: self._kept.update({wanted[0].id: self._fetch(wanted)}))
        # A reader that has overtaken its window would fetch it chunk by chunk.
        for starting, start, end in self._starting:
            if start < wanted[-1].end and wanted[0].start < end and not starting.done():
                if starting.cancel():
                    self._prefetch(start, end)
                else:
                    starting.exception()
        # Small files tend to be read with those stored beside them. So do pages that are read at random.
        neighbours = self.content.size <= _SMALL_FILE or self._jumps_back >= _SCATTERED
        if len(wanted) > 1 and not neighbours:
            self._objects.prefetch(piece.id for piece in wanted)
        return self._objects.read(wanted[0].id, Kind.DATA, neighbours=neighbours, keep=self._comes_back)

    def _follow(self, offset: int, end: int) -> None:
        if offset < self._run_start or not -_SLACK <= offset - self._run_end <= _KERNEL_READ:
            self._jumps_back += offset < self._run_start - self.content.size // 8
            self._run_start = self._run_end = self._horizon = self._counted = self._due = offset
            self._has_jumped = True
        if end > self._run_end:
            self._run_end = end
            run = end - self._run_start
            if end > self._due and run >= (_SHORT_RUN if self._has_jumped else _KERNEL_READ):
                self._read_ahead(offset, end, run)

    def _read_ahead(self, offset: int, end: int, run: int) -> None:
        ahead, size = self._objects.local.ahead, self.content.size
        ahead.note_read(end - self._counted)
        # A share of what was read bounds the waste. Who goes straight from the top mostly reads it all.
        window = max(run - _SHORT_RUN, 0) // 2
        if not self._has_jumped:
            allowed = max(self._horizon - end, 0) + ahead.allowance
            window = max(window, min(max(run * 16, _FIRST_WINDOW), allowed))
        window = min(window, ahead.largest_window(id(self)))
        self._counted, self._due, self._jumps_back = end, min(end + window // 16, size - 1), 0
        start, stop = max(self._horizon, offset), min(end + window, size)
        ends_pack = not self._has_jumped and min(window * 2, ahead.allowance) >= PACK_SIZE and stop < size
        least = min(window // 2, PACK_SIZE // 4 if ends_pack else PACK_SIZE)
        if max(start, end) >= stop or (stop - start < least and stop < size):
            return
        self._starting = [one for one in self._starting if not one[0].done()]
        if ends_pack and self._starting:
            self._due = end  # The step before may yet move the horizon.
            return
        self._horizon = stop
        ahead.note_asked(id(self), stop - start, is_last=stop == size)
        starting = self._objects.local.background.submit(self._prefetch, start, stop, ends_pack)
        self._starting.append((starting, start, stop))

    def _prefetch(self, start: int, end: int, ends_pack: bool = False) -> None:
        """With `ends_pack`, go on to the end of the last pack, which saves a request for each."""
        if self.content.source is not None:
            self._objects.local.imported.prefetch(self.content, start, end)
            return
        if ends_pack:
            with suppress(LakeError):  # The read itself reports it.
                asked, end = end, self._end_of_pack(end)
                self._objects.local.ahead.note_asked(id(self), end - asked, is_last=end == self.content.size)
                if not self._has_jumped:
                    self._horizon = max(self._horizon, end)
        self._objects.prefetch(piece.id for piece in pieces(self._objects, self.content, start, end))

    def _end_of_pack(self, end: int) -> int:
        """Where the file leaves the pack that it is in just before `end`, if its chunks lie in order."""
        last, *further = pieces(self._objects, self.content, end - 1, end + PACK_SIZE)
        pack = self._objects.locator.find(last.id, Kind.DATA)[0].pack

        def is_beyond(piece: Piece) -> bool:
            return all(place.pack != pack for place in self._objects.locator.known(piece.id, Kind.DATA))

        return [last, *further][bisect_left(further, True, key=is_beyond)].end
