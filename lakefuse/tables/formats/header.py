"""Finds the header among the first rows of a sheet or a delimited file."""

import re
from collections.abc import Sequence

from lakefuse.tables.results import Note

SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 30
_NUMBER = re.compile(r"\s*[-+]?\d[\d.,:/-]*\s*")

Cells = Sequence[str]


def filled(row: Cells) -> int:
    return sum(1 for cell in row if cell.strip())


def find_header(rows: Sequence[Cells]) -> int | None:
    """The index of the header, or None if every row is blank.

    It is the first row that holds anything, unless there is good reason to take that row for a title.
    """
    used = [index for index, row in enumerate(rows) if filled(row)]
    if not used:
        return None
    for position, index in enumerate(used[1:_MAX_TITLE_ROWS], 1):
        below = [rows[other] for other in used[position:]]
        wide = sum(len(row) > 1 for row in below) > len(below) / 2
        if wide and _is_title(rows[used[0] : index], rows[index], below):
            return index
    return used[0]


def _is_title(above: Sequence[Cells], header: Cells, below: Sequence[Cells]) -> bool:
    names = filled(header)
    if names < 2 or _NUMBER.fullmatch(next(cell for cell in header if cell.strip())):
        return False
    if header[0].startswith("#") and len(header) != len(below[-1]):
        return False
    lines = [row for row in above if filled(row)]
    set_apart = not filled(above[-1])
    narrower = all(len(row) < len(header) for row in lines)
    # Years may name columns, but a row with numbers under one as wide is more likely data.
    if not (set_apart or narrower) and any(_NUMBER.fullmatch(cell) for cell in header):
        return False
    if set_apart and all(filled(row) < names and (narrower or not _may_be_header(row)) for row in lines):
        return True
    if len(lines) == 1 and not set_apart and _names_groups(lines[0], header, below):
        return True
    return all(
        (row[0].startswith("#") and len(row) != len(header))
        or (filled(row) == 1 and (bool(row[0].strip()) or names > 2))
        for row in lines
    )


def _names_groups(row: Cells, header: Cells, below: Sequence[Cells]) -> bool:
    """Whether it has the gaps that merged cells leave, over a full row of words, over numbers."""
    gaps = len(row) == filled(header) and filled(row[1:]) < len(row) - 1
    return gaps and len(below) > 1 and any(_NUMBER.fullmatch(cell) for cell in below[1])


def _may_be_header(row: Cells) -> bool:
    """Whether it is filled to its end, as is the header that pandas writes over an unnamed index."""
    return bool(row[-1].strip())


def header_notes(label: str, unit: str, rows: Sequence[Cells], header_line: int) -> tuple[Note, ...]:
    """`rows` end with the header."""
    *above, header = rows
    notes = []
    if titles := [" ".join(cell.strip() for cell in row if cell.strip()) for row in above if filled(row)]:
        notes.append(
            f"the header is {unit} {header_line}; the title above it ({titles[0][:60]!r}) was skipped"
        )
    # Spark writes no header unless it is told to. pandas calls nameless columns 0, 1, 2.
    if _NUMBER.fullmatch(header[0]) and list(header) != [str(number) for number in range(len(header))]:
        notes.append(
            f"{unit} {header_line} looks like data, but was taken for the header, which a table needs"
        )
    return tuple(Note(f"{label}: {note}") for note in notes)
