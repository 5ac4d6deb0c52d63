"""The unified diff of two texts, in bounded time."""

import re
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_EFFORT = 10_000_000


class _Matcher(SequenceMatcher[str]):
    """Its time grows with lines times changes. Past a limit, it matches only the ends of what is left."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new, self._effort = old, new, 0
        places: dict[str, list[int]] = vars(self)["b2j"]
        self._costs = list(accumulate((1 + len(places.get(line, ())) for line in old), initial=0))

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        assert ahi is not None and bhi is not None
        if (effort := self._effort + self._costs[ahi] - self._costs[alo]) <= _EFFORT:
            self._effort = effort
            return super().find_longest_match(alo, ahi, blo, bhi)
        old, new, steps = self._old, self._new, range(min(ahi - alo, bhi - blo))
        if size := next((at for at in steps if old[alo + at] != new[blo + at]), len(steps)):
            return Match(alo, blo, size)
        size = next((at for at in steps if old[ahi - 1 - at] != new[bhi - 1 - at]), len(steps))
        return Match(ahi - size, bhi - size, size)


def hunks(old_text: str, new_text: str) -> str:
    return "".join(_hunks(_LINE.findall(old_text), _LINE.findall(new_text)))


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes():
        yield f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@\n"
        for kind, old_start, old_end, new_start, new_end in group:
            yield from _marked(" " if kind == "equal" else "-", old[old_start:old_end])
            if kind != "equal":
                yield from _marked("+", new[new_start:new_end])


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
