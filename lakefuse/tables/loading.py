"""Gathers the files of a table into one DuckDB table."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from lakefuse.tables.engine import Engine, Rejected, literal
from lakefuse.tables.errors import MalformedTable, NotATable, UnknownColumn, printable
from lakefuse.tables.formats import scan_part
from lakefuse.tables.formats.scan import UNNAMED, ColumnKind, Field, FileScan
from lakefuse.tables.results import UnreadSheets
from lakefuse.tables.source import Table, TablePart
from lakefuse.units import counted

_MAX_NOTES = 10


@dataclass(frozen=True)
class LoadedColumn:
    """A column of a loaded table."""

    field: Field
    id: str
    partition: bool = False

    @property
    def name(self) -> str:
        return self.field.name

    def text(self, table: str) -> str:
        """SQL for its value as text."""
        value = f"{table}.{self.id}"
        if self.field.storage == "VARCHAR":
            return value
        return f"to_json({value})::VARCHAR" if self.field.kind == "nested" else f"{value}::VARCHAR"

    def shown(self, table: str) -> str:
        """SQL for its value as a user sees it. Empty cells are stored as null, and shown as they were."""
        return self.text(table) if self.field.format else f"coalesce({self.text(table)}, '')"


@dataclass(frozen=True)
class LoadedTable:
    """In the table `sql`, the column `part` is an index into `parts`."""

    label: str
    sql: str
    columns: tuple[LoadedColumn, ...]
    parts: tuple[TablePart, ...]
    rows: int
    crlf: bool
    notes: tuple[str, ...]
    unread_sheets: tuple[UnreadSheets, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def column(self, name: str) -> LoadedColumn:
        for column in self.columns:
            if column.name == name:
                return column
        raise UnknownColumn.among(self.label, name, self.names)


class Loader:
    """Learns the columns from each file that is added, then loads them all."""

    def __init__(self, engine: Engine, table: Table) -> None:
        self._engine = engine
        self._table = table
        self._scans: list[tuple[TablePart, FileScan]] = []
        self._held: dict[str, Field] = {}
        self._partitions: dict[str, Field] = {}
        self._label = printable(table.name)
        self.parts = table.data_parts()
        if not self.parts:
            yours = " that you may read" * table.partial
            raise NotATable(f"{self._label} is a directory with no table in it{yours}")
        self._notes = table.omissions()

    @property
    def fields(self) -> dict[str, Field]:
        return self._held | {
            name: field for name, field in self._partitions.items() if name not in self._held
        }

    def scan(self, part: TablePart, head: int | None = None) -> FileScan | None:
        return scan_part(self._engine, part, self._table.label(part), self._table.options, head)

    def add(self, part: TablePart, head: int | None = None) -> FileScan | None:
        scan = self.scan(part, head)
        if scan is not None:
            self.add_columns(part, scan)
            self._scans.append((part, scan))
            self._notes += [note.text for note in scan.notes]
        return scan

    def add_columns(self, part: TablePart, scan: FileScan) -> None:
        for field in scan.fields:
            self._held[field.name] = _widened(self._held.get(field.name, field), field)
        for name in part.partition:
            self._partitions.setdefault(name, Field(name))

    def load(self, *, keep_blank_rows: bool = False, only: Collection[str] = ()) -> LoadedTable:
        """A blank line is never a row, but with `keep_blank_rows` a row of bare delimiters is.

        With `only`, the files' other columns are left out, and a row that has none of these counts as blank.
        """
        engine, name = self._engine, self._engine.new_name()
        columns = [
            LoadedColumn(field, f"v{index}", field.name in self._partitions)
            for index, field in enumerate(self.fields.values())
            if not only or field.name in only or field.name in self._partitions
        ]
        if not columns:
            raise NotATable(f"{self._label} is empty", hint="a table needs at least a header")
        layout = ", ".join(f"{column.id} {column.field.storage}" for column in columns)
        engine.rows(f"CREATE TABLE {name} (part INTEGER, {layout})")
        rows = sum(self._insert(name, columns, index) for index in range(len(self._scans)))
        if grids := [index for index, (_, scan) in enumerate(self._scans) if scan.grid]:
            if not keep_blank_rows or len(self._held) == 1:
                rows -= self._drop_blank_rows(name, columns, grids)
            columns = [column for column in columns if not self._is_blank_column(name, column)] or columns
        self._notes += self._misfiled(name, columns)
        return LoadedTable(
            self._label,
            name,
            tuple(columns),
            tuple(part for part, _ in self._scans),
            rows,
            any(scan.crlf for _, scan in self._scans),
            shortened(self._notes),
            tuple(each for _, scan in self._scans for each in scan.unread_sheets),
        )

    def _insert(self, name: str, columns: Sequence[LoadedColumn], index: int) -> int:
        part, scan = self._scans[index]
        held = {field.name: LoadedColumn(field, f"c{position}") for position, field in enumerate(scan.fields)}
        partition = part.partition
        values = []
        for column in columns:
            if (source := held.get(column.name)) is None:
                values.append(literal(partition[column.name]) if column.name in partition else "NULL")
            elif source.field.storage == column.field.storage:
                values.append(source.id)
            else:
                values.append(source.text("file"))

        def insert(query: str) -> int:
            return self._engine.count(
                f"INSERT INTO {name} SELECT {index}, {', '.join(values)} FROM ({query}) AS file"
            )

        label = self._table.label(part)
        try:
            try:
                return insert(scan.query)
            except Rejected:
                if scan.fallback is None:
                    raise
                second = scan.fallback()
                self._notes += [note.text for note in second.notes if note not in scan.notes]
                return insert(second.query)
        except Rejected as error:
            raise MalformedTable(f"{label} cannot be read: {error.message}", file=label) from error

    def _drop_blank_rows(self, name: str, columns: Sequence[LoadedColumn], grids: Iterable[int]) -> int:
        blank = " AND ".join(f"{column.id} IS NULL" for column in columns if column.name in self._held)
        count = self._engine.count(
            f"DELETE FROM {name} WHERE {blank} AND part IN ({', '.join(map(str, grids))})"
        )
        if count:
            self._notes.append(f"{self._label}: skipped {counted(count, 'blank row')}")
        return count

    def _misfiled(self, name: str, columns: Sequence[LoadedColumn]) -> Iterator[str]:
        """A note where a file's own column contradicts its directory, which other readers would believe."""
        for column in columns:
            if not (column.partition and column.name in self._held):
                continue
            named = ", ".join(literal(part.partition.get(column.name)) for part, _ in self._scans)
            both = f"SELECT part, {column.text('n')} AS held, [{named}][part + 1] AS said FROM {name} AS n"
            for (index,) in self._engine.rows(
                f"SELECT part FROM ({both}) WHERE lower(held) <> lower(said)"
                " AND NOT coalesce(try_cast(held AS DOUBLE) = try_cast(said AS DOUBLE), false)"
                " ORDER BY part LIMIT 1"
            ):
                yield (
                    f"{self._table.label(self._scans[index][0])} has a value of {column.name!r}"
                    " that is not its directory's; the file's own was used"
                )

    def _is_blank_column(self, name: str, column: LoadedColumn) -> bool:
        """Whether it has neither name nor values, as when each line ends with a delimiter."""
        unnamed = column.name.startswith(UNNAMED) and column.field.format is None
        return unnamed and not self._engine.count(f"SELECT count({column.id}) FROM {name}")


def load(engine: Engine, table: Table, *, keep_blank_rows: bool = False) -> LoadedTable:
    loader = Loader(engine, table)
    for part in loader.parts:
        loader.add(part)
    return loader.load(keep_blank_rows=keep_blank_rows)


def _widened(one: Field, other: Field) -> Field:
    """A field that holds the values of both files without loss."""
    if one == other or (other.kind is None and one.format == other.format):
        return one
    if one.kind is None and one.format == other.format:
        return other
    kinds = {one.kind, other.kind} - {None}
    kind: ColumnKind | None = (
        kinds.pop() if len(kinds) == 1 else "float" if kinds == {"number", "float"} else "text"
    )
    if one.format != other.format or one.format is None:
        return Field(one.name, kind=kind)
    declared = sorted({*str(one.declared).split(" or "), str(other.declared)})
    return replace(one, storage="VARCHAR", kind=kind, declared=" or ".join(declared))


def shortened(notes: Sequence[str]) -> tuple[str, ...]:
    if len(notes) <= _MAX_NOTES:
        return tuple(notes)
    return (*notes[: _MAX_NOTES - 1], f"... and {len(notes) - _MAX_NOTES:,} more notes like these", notes[-1])
