"""A family tree as people and programs get it: versions with their descriptions."""

from collections.abc import Iterator
from itertools import zip_longest
from textwrap import wrap
from typing import Literal

import msgspec
from rich.cells import cell_len, chop_cells, set_cell_size

from lakefuse.lineage.drawing import between_rows, draw
from lakefuse.lineage.model import Version
from lakefuse.lineage.remarks import RemarkKind
from lakefuse.names import clipped, credit, show_text, title_of

_HEADINGS = ("", "VERSION", "COMMIT", "ACTIVITY", "BRANCH", "USER", "TIME", "MESSAGE", "DESCRIPTION")
_MESSAGE_WIDTH = 32
_SHORTEST_ID = 4


class DescribedVersion(Version, frozen=True):
    description: str
    kinds: tuple[RemarkKind, ...] = ()
    described: bool = True
    """False where the time to wait ran out first."""
    details: tuple[str, ...] = ()
    """What the description says of several columns at once, for each of them."""
    removed: Literal["purged", "expired", "collected"] | None = None
    """Why its content cannot be read, if it cannot."""

    def matches(self, text: str) -> bool:
        wanted = text.casefold()
        fields = (self.label, self.activity, self.branch, self.author, self.committer, self.time)
        said = (self.description, *self.details, *self.kinds) if self.described else ()
        if any(wanted in field.casefold() for field in (*fields, self.message, self.removed or "", *said)):
            return True
        # Many words, such as "added", turn up by chance within an id.
        return len(wanted) >= _SHORTEST_ID and self.commit.startswith(wanted)

    def cells(self) -> list[str]:
        title = clipped(show_text(title_of(self.message)), _MESSAGE_WIDTH)
        user, mark = credit(self.author, self.committer), f"({self.removed}) " if self.removed else ""
        fields = [self.label, self.commit[:8], self.activity, self.branch, user, f"{self.time[:19]}Z"]
        return [*map(show_text, fields), title, mark + show_text(self.description)]


class Lineage(msgspec.Struct, frozen=True):
    repo: str
    path: str
    versions: list[DescribedVersion]
    undescribed: int = 0
    """Versions for which the time ran out. A search may have missed those."""

    def plain(self, width: int | None = None) -> str:
        """Where the table would be wider than `width`, each description goes below its version."""
        if not self.versions:
            return ""
        cells = {version.label: version.cells() for version in self.versions}
        drawn = draw([(version.label, version.parents) for version in self.versions])
        rows = [[*_HEADINGS], *([row.drawing, *cells.get(row.label or "", ())] for row in drawn)]
        lines = aligned(rows)
        return "\n".join(
            lines if width is None or max(map(cell_len, lines)) <= width else _narrow(rows, width)
        )


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip_longest(*rows, fillvalue="")]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]


def _narrow(rows: list[list[str]], width: int) -> Iterator[str]:
    """Without the activity, the time of day and the description's column."""
    lines = aligned([[*row[:3], *row[4:6], *(time[:10] for time in row[6:7]), *row[7:8]] for row in rows])
    indent = max(len(row[0]) for row in rows) + 2
    for at, (row, line) in enumerate(zip(rows, lines, strict=True)):
        yield line if cell_len(line) <= width else set_cell_size(line, width - 1) + "…"
        lanes = between_rows(row[0], rows[at + 1][0] if at + 1 < len(rows) else "").ljust(indent)
        room = max(width - indent, 2)
        for part in wrap(row[-1], room) if at and row[1:] else ():
            yield from (lanes + piece for piece in chop_cells(part, room))
