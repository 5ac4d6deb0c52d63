"""Version labels: a letter for each line of descent, and a number along it."""

from collections.abc import Sequence
from string import ascii_uppercase


def letters(line: int) -> str:
    """The name of a line, counted from 0, in the manner of spreadsheet columns: A to Z, then AA."""
    rest, last = divmod(line, len(ascii_uppercase))
    return (letters(rest - 1) if rest else "") + ascii_uppercase[last]


class Labeller:
    """Hands out labels in recorded order. Each depends only on earlier versions, so none ever changes."""

    def __init__(self) -> None:
        self._lengths: dict[str, int] = {}

    def add(self, parents: Sequence[str]) -> str:
        line, _, number = parents[0].partition(".") if parents else ("", "", "")
        if not line or self._lengths[line] != int(number):
            line = letters(len(self._lengths))
        self._lengths[line] = self._lengths.get(line, 0) + 1
        return f"{line}.{self._lengths[line]}"

    def candidates(self) -> list[str]:
        """Every label that the next version could get."""
        continued = [f"{line}.{length + 1}" for line, length in self._lengths.items()]
        return [*continued, f"{letters(len(self._lengths))}.1"]
