"""How much of a pack to fetch along with an object that was missed."""

from collections import deque
from dataclasses import dataclass

from lakefuse.objects.locator import Location
from lakefuse.objects.packs import Kind, Pack

_WINDOWS = (256 << 10, 1 << 20)
"""For the first misses in a pack. The next brings all of it."""
_SMALL_OBJECT = 400 << 10
"""Windows overlap by this much, so that an object on a boundary lies whole in the earlier one."""
_LARGEST_WINDOW = 4 << 20
_SAMPLE = 512
_NEAR = 1 << 20
_PROOF = 8
"""This many misses, each near the end of what the one before brought, show a reader that goes in order."""


@dataclass
class _Misses:
    """The recent ones in one pack, and the run in which they ended."""

    count: int = 0
    run_misses: int = 0
    run_bytes: int = 0
    run_end: int = 0


class Neighbours:
    """They pay only if the cache keeps them until they are read, or if they are read at once."""

    def __init__(self, cache_size: int) -> None:
        self._cache_size = cache_size
        self._recent: deque[Pack] = deque()
        self._packs: dict[bytes, _Misses] = {}
        self._packs_size = 0

    def missed(self, location: Location, *, widen: bool) -> tuple[int, int]:
        """Note a miss, and give the range to fetch for it. The caller holds a lock."""
        pack, offset, length = location
        misses = self._count(pack)
        if not -_NEAR <= offset - misses.run_end <= _NEAR:
            misses.run_misses = misses.run_bytes = 0
        start, end = offset, offset + length
        if widen and (pack.kind is Kind.META or self._all_fit()):
            size = _WINDOWS[misses.count - 1] if misses.count <= len(_WINDOWS) else pack.size
            if pack.kind is Kind.META or pack.size > self._cache_size // 4:
                size = min(size, _LARGEST_WINDOW)
            start -= offset % size
            end = max(start + size + min(2 * length, _SMALL_OBJECT), end)
        elif widen and misses.run_misses >= _PROOF:
            end += min(misses.run_bytes // 2, _LARGEST_WINDOW)
        misses.run_misses += 1
        misses.run_bytes += end - start
        misses.run_end = min(end, pack.index_start)
        return start, min(end, pack.size)

    def _count(self, pack: Pack) -> _Misses:
        if (misses := self._packs.get(pack.id)) is None:
            misses = self._packs[pack.id] = _Misses()
            self._packs_size += pack.size
            before = self._recent[-1] if self._recent else pack
            # A run goes on from the end of one pack to the start of another.
            if (last := self._packs[before.id]).run_end >= before.index_start - _NEAR:
                misses.run_misses, misses.run_bytes = last.run_misses, last.run_bytes
        self._recent.append(pack)
        misses.count += 1
        if len(self._recent) > _SAMPLE:
            oldest = self._recent.popleft()
            self._packs[oldest.id].count -= 1
            if not self._packs[oldest.id].count:
                del self._packs[oldest.id]
                self._packs_size -= oldest.size
        return misses

    def _all_fit(self) -> bool:
        """Whether the cache can hold all the packs among which the reads fall.

        The fewer misses fall in a pack that had one already, the more packs are still to be met.
        """
        repeats = len(self._recent) - len(self._packs)
        return self._packs_size * (len(self._recent) + 1) // (repeats + 1) <= self._cache_size * 3 // 4
