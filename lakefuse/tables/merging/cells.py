"""The rules of a row merge, for one header and for one row. They are the same for every format."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from lakefuse.tables.errors import TableError
from lakefuse.tables.results import Value

if TYPE_CHECKING:
    from lakefuse.tables.merging.files import MergeInput

Side = Literal["source", "dest"]


class Unmergeable(TableError):
    """The table cannot be merged by rows, whichever side is chosen for its cells."""


class Row(NamedTuple):
    file: "MergeInput"
    number: int
    values: dict[str, Value]
    spellings: Mapping[str, str]
    """Each cell as a text file writes it."""


Picks = dict[str, Row]
"""A merged row: for each column, the row whose cell it takes."""


@dataclass(frozen=True)
class MergedColumns:
    """The columns of a merged file. JSON Lines has none but each row's own."""

    columns: tuple[str, ...] | None = None
    dropped: dict[str, Side] = field(default_factory=dict)
    """Columns that only one side dropped, each with the side that still has it."""
    maybe_renamed: Collection[str] = ()
    """Those of them whose place a new column may have taken."""
    numbering: str | None = None
    """A column of row numbers. Removing one row changes all that follow, so they never clash."""


def merged_order(base: Sequence[str], dest: Sequence[str], source: Sequence[str]) -> list[str]:
    """The names of both sides. One that the leading side lacks comes before the name that followed it."""
    leading, other = (source, dest) if dest == base else (dest, source)
    names = list(leading)
    at = len(names)
    for name in reversed(other):
        if name in names:
            at = names.index(name)
        else:
            names.insert(at, name)
    return names


def merge_columns(
    base: Sequence[str], dest: Sequence[str], source: Sequence[str], restored: Collection[str]
) -> MergedColumns:
    dropped: dict[str, Side] = {
        name: "dest" if name in dest else "source"
        for name in base
        if (name in dest) != (name in source) and name not in restored
    }
    return MergedColumns(
        tuple(name for name in merged_order(base, dest, source) if name not in dropped),
        dropped,
        [name for name in dropped if set(source if name in dest else dest) - set(base)],
    )


def merge_row(
    base: Row | None, dest: Row | None, source: Row | None, layout: MergedColumns, side: Side | None
) -> tuple[Picks | None, list[str]]:
    """The merged row, or None if it is deleted, and the columns in which `side` had to decide."""
    before, ours, theirs = (row.values if row else {} for row in (base, dest, source))
    has_header = layout.columns is not None

    def is_edited(values: dict[str, Value], name: str) -> bool:
        if (has_header and name not in values) or name == layout.numbering:
            return False
        if has_header and name not in before:
            return values[name] not in (None, "")
        return values.get(name) != before.get(name)

    if dest is None or source is None:
        row = dest or source
        assert row is not None
        picks = {name: row for name in row.values if name not in layout.dropped}
        if base is None:
            return picks, [name for name in layout.maybe_renamed if is_edited(row.values, name)]
        edits = [name for name in before | row.values if is_edited(row.values, name)]
        return picks if edits and side == ("dest" if dest else "source") else None, edits

    picks, clashes = {}, []
    for name in ours | theirs:
        if name in layout.dropped:
            if is_edited(ours if name in ours else theirs, name) and (base or name in layout.maybe_renamed):
                clashes.append(name)
        elif has_header and not (name in ours and name in theirs):
            picks[name] = dest if name in ours else source
        elif ours.get(name) == theirs.get(name):
            picks[name] = dest
        elif (name in before or not has_header) and before.get(name) in (ours.get(name), theirs.get(name)):
            picks[name] = source if before.get(name) == ours.get(name) else dest
        elif name == layout.numbering:
            picks[name] = dest
        else:
            clashes.append(name)
            picks[name] = source if side == "source" else dest
    return picks, clashes
