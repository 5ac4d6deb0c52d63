"""The chunks that were cut from a layer while it was still being written."""

from array import array
from bisect import bisect_left, bisect_right

from lakefuse.objects.chunks import LOOKAHEAD
from lakefuse.objects.model import Content

_ID = 32


class Cuts:
    """They lie end to end. They only save work, so they are not logged: the layer has all their bytes."""

    def __init__(self, start: int) -> None:
        self._bounds = array("Q", [start])
        self._ids = bytearray()
        self.unchanged_until = start
        """Whoever reads the next bytes sets this to their end. A write among them lowers it."""

    @property
    def end(self) -> int:
        return self._bounds[-1]

    def add(self, chunk: Content) -> bool:
        """False if its bytes have changed since they were read."""
        if self.end + chunk.size + LOOKAHEAD > self.unchanged_until:
            return False
        self._ids += chunk.id
        self._bounds.append(self.end + chunk.size)
        return True

    def forget(self, start: int, end: int) -> None:
        """These bytes are about to change."""
        if end > self.end:
            self.unchanged_until = min(self.unchanged_until, start)
        first = max(bisect_right(self._bounds, start - LOOKAHEAD) - 1, 0)
        last = min(bisect_left(self._bounds, end), len(self._bounds) - 1)
        if first < last:
            self._ids[first * _ID : last * _ID] = bytes((last - first) * _ID)

    def chunk_at(self, offset: int) -> Content | None:
        at = bisect_left(self._bounds, offset)
        if at >= len(self._bounds) - 1 or self._bounds[at] != offset:
            return None
        chunk = bytes(self._ids[at * _ID : (at + 1) * _ID])
        return Content(chunk, self._bounds[at + 1] - offset) if any(chunk) else None
