"""The commit graph as lanes beside a list. Each row is drawn alone, so that a page can start anywhere."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lakefuse.lineage.drawing import free_lane


class LaneRow(NamedTuple):
    lane: int
    """Where the commit's dot is."""
    passing: list[int]
    arriving: list[int]
    """Lanes that come down from the commit's children."""
    leaving: list[int]
    """Lanes that go down to its parents."""

    @property
    def breadth(self) -> int:
        return 1 + max([self.lane, *self.passing, *self.arriving, *self.leaving])

    def folded(self, most: int) -> "LaneRow":
        """With all lanes that do not fit drawn as the last one."""
        lists = (
            sorted({min(lane, most - 1) for lane in lanes})
            for lanes in (self.passing, self.arriving, self.leaving)
        )
        return LaneRow(min(self.lane, most - 1), *lists)


def rows(commits: Iterable[tuple[str, Sequence[str]]], awaited: Sequence[str] = ()) -> Iterator[LaneRow]:
    """Takes (id, parents), children first. `awaited` are the commits to which lanes enter from above."""
    lanes: list[str | None] = list(awaited)
    for commit, parents in commits:
        arriving = [lane for lane, held in enumerate(lanes) if held == commit]
        passing = [lane for lane, held in enumerate(lanes) if held not in (None, commit)]
        own = arriving[0] if arriving else free_lane(lanes)
        for lane in arriving:
            lanes[lane] = None
        leaving = []
        for position, parent in enumerate(parents):
            lane = own if not position else lanes.index(parent) if parent in lanes else free_lane(lanes)
            lanes[lane] = parent
            leaving.append(lane)
        yield LaneRow(own, passing, arriving, leaving)
