"""What a row merge gives back."""

from msgspec import Struct

from lakefuse.tables.results import Value

CLASHES_SHOWN = 1000


class CellClash(Struct, frozen=True):
    """A value is None on a side that lacks the row or the column."""

    key: dict[str, Value]
    column: str
    base: Value
    source: Value
    dest: Value

    @property
    def values(self) -> tuple[Value, Value, Value]:
        return self.base, self.source, self.dest


class MergedTable(Struct):
    written: dict[str, str] = {}
    """The files that differ from dest's, each with where its new bytes are."""
    from_source: list[str] = []
    """New files that are just as the source has them."""
    removed: list[str] = []
    clashes: list[CellClash] = []
    """The first few."""
    clash_count: int = 0
    notes: tuple[str, ...] = ()
    """What had to be assumed."""
