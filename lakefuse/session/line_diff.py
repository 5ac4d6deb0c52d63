"""The unified diff of two texts, in bounded time."""

import re
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_EFFORT = 3_000_000


class _Matcher(SequenceMatcher[str]):
    """Its time grows with lines times changes. Past a limit, what is left shows as replaced whole."""

    effort = 0

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        self.effort += (ahi or 0) - alo
        return Match(alo, blo, 0) if self.effort > _EFFORT else super().find_longest_match(alo, ahi, blo, bhi)


def hunks(old_text: str, new_text: str) -> str:
    return "".join(_hunks(_LINE.findall(old_text), _LINE.findall(new_text)))


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(None, old, new).get_grouped_opcodes():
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
