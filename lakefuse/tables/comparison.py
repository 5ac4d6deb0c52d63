"""Compares two versions of a table."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import structs

from lakefuse.tables.engine import Engine, open_engine, paging
from lakefuse.tables.equality import Pair
from lakefuse.tables.errors import UnknownColumn
from lakefuse.tables.keys import guess_key, row_numbers
from lakefuse.tables.loading import Loader, shortened
from lakefuse.tables.matching import Matcher
from lakefuse.tables.results import CellChange, ColumnChange, Comparison, RowChange, Summary
from lakefuse.tables.source import Table, TablePart, TableSource, as_table, format_of
from lakefuse.units import counted


def compare(
    old: TableSource,
    new: TableSource,
    *,
    key: Sequence[str] | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> Comparison:
    """Lists added rows, then removed rows, and changed cells, each in the order of the key.

    Without `key`, it is the one that is declared for either table, or else a guess.
    `limit` and `offset` page the rows and the cells, each on its own, and never affect the summary.
    """
    tables = as_table(old), as_table(new)
    paging(limit, offset)
    if key or not (declared := tables[1].key or tables[0].key):
        return _compare(tables, tuple(dict.fromkeys(key or ())), limit, offset)
    try:
        return _compare(tables, declared, limit, offset)
    except UnknownColumn as error:  # The settings are today's, and a version may be older.
        found = _compare(tables, (), limit, offset)
        return structs.replace(found, notes=(f"the declared key was not used: {error.message}", *found.notes))


def _compare(
    tables: tuple[Table, Table], names: tuple[str, ...], limit: int | None, offset: int
) -> Comparison:
    shared = _shared_parts(*tables)
    # A key that was given is checked, which takes a header.
    if shared and not names and all(len(table.data_parts()) == len(shared) for table in tables):
        omissions = [note for table in tables for note in shortened(table.omissions())]
        unread = f"every {'other ' * bool(omissions)}file is the same in both versions, so none was read"
        return Comparison(names, Summary(), notes=(*dict.fromkeys(omissions), unread))
    if shared:
        with open_engine(ordered=False) as engine:
            differences = _Differences(engine, *tables, names, shared)
            # A guessed key that leads from one partition to another may be one that each of them repeats.
            if names or not differences.cross_partitions():
                return differences.report(limit, offset)
    with open_engine(ordered=False) as engine:
        return _Differences(engine, *tables, names, ()).report(limit, offset)


def _shared_parts(old: Table, new: Table) -> tuple[TablePart, ...]:
    """The files that both directories hold, whose rows would only cancel each other."""
    if not (old.directory and new.directory):
        return ()
    before = {(part.name, part.content_id) for part in old.data_parts() if part.content_id}
    return tuple(part for part in new.data_parts() if (part.name, part.content_id) in before)


def _match(
    engine: Engine, old: Table, new: Table, key: Sequence[str], shared: Sequence[TablePart]
) -> Matcher:
    before, after = loaders = Loader(engine, old), Loader(engine, new)
    skipped = {part.name for part in shared}
    for loader in loaders:
        for part in loader.parts:
            if part.name not in skipped:
                loader.add(part)
    # A column that the differing files gained or lost may have been in a shared file all along.
    for part in shared:
        if before.fields and before.fields == after.fields and all(name in after.fields for name in key):
            break
        if scan := after.scan(part, head=0 if format_of(part.name) in ("csv", "tsv") else None):
            for loader in loaders:
                loader.add_columns(part, scan)
    return Matcher(engine, before.load(), after.load(), are_files=not (old.directory or new.directory))


def _settle_key(engine: Engine, matcher: Matcher, names: Sequence[str]) -> list[Pair]:
    """Rows are needed to recognise a renamed column, which may then turn out to be the key."""

    def find() -> list[Pair]:
        return (matcher.named(names) or []) if names else guess_key(engine, matcher)

    key = find()
    if matcher.find_renames(key if key and not matcher.repeats_in(key) else ()):
        key = find()
    for name in names:
        if not matcher.named([name]):
            matcher.old.column(name)
            matcher.new.column(name)
    return key


def _naturally(values: Sequence[str]) -> str:
    """An order for text in which 9 comes before 10."""
    return ", ".join(f"try_cast({value} AS DOUBLE), {value}" for value in values)


class _Differences:
    def __init__(
        self, engine: Engine, old: Table, new: Table, key: Sequence[str], shared: Sequence[TablePart]
    ) -> None:
        self._engine = engine
        self._matcher = _match(engine, old, new, key, shared)
        self._old, self._new = self._matcher.old, self._matcher.new
        self._key = _settle_key(engine, self._matcher, key)
        if (numbers := row_numbers(engine, self._matcher)) not in self._key and len(self._matcher.pairs) > 1:
            self._matcher.ignored = numbers
        self._pairs = self._matcher.pairs
        self._table = self._matcher.differences(self._key)
        self._skipped = len(shared)
        self._guessed = not key

    def cross_partitions(self) -> bool:
        indexes = [
            index for index, pair in enumerate(self._pairs) if pair.old.partition or pair.new.partition
        ]
        return bool(indexes) and self._engine.exists(
            f"FROM {self._table} WHERE list_has_any(cells, {indexes})"
        )

    def report(self, limit: int | None, offset: int) -> Comparison:
        columns = tuple(self._columns())
        changes = [column.change for column in columns]
        added, removed, values = self._matcher.counts(self._key)
        summary = Summary(
            columns_added=changes.count("added"),
            columns_removed=changes.count("removed"),
            columns_changed=changes.count("renamed") + changes.count("retyped"),
            rows_added=added,
            rows_removed=removed,
            values_changed=values,
        )
        rows = list(self._rows("added", paging(limit, offset))) if added > offset and limit != 0 else []
        room = None if limit is None else limit - len(rows)
        if removed and room != 0:
            rows += self._rows("removed", paging(room, max(offset - added, 0)))
        return Comparison(
            tuple(pair.name for pair in self._key),
            summary,
            columns,
            tuple(rows),
            tuple(self._cells(paging(limit, offset))) if values and limit != 0 else (),
            tuple(dict.fromkeys(self._notes())),
            tuple(dict.fromkeys(self._old.unread_sheets + self._new.unread_sheets)),
        )

    def _columns(self) -> Iterator[ColumnChange]:
        for column in self._matcher.added:
            yield ColumnChange(column.name, "added")
        for column in self._matcher.removed:
            yield ColumnChange(column.name, "removed")
        for pair in self._pairs:
            types = (pair.old.field.declared, pair.new.field.declared) if pair.retyped else (None, None)
            if pair.old.name != pair.name:
                yield ColumnChange(pair.name, "renamed", pair.old.name, *types)
            elif pair.retyped:
                yield ColumnChange(pair.name, "retyped", None, *types)

    def _rows(self, change: Literal["added", "removed"], window: str) -> Iterator[RowChange]:
        table, side = (self._new, "new") if change == "added" else (self._old, "old")
        named = {pair.name: pair.new if change == "added" else pair.old for pair in self._key or self._pairs}
        key = named or {column.name: column for column in table.columns}
        values = [column.shown("t") for column in key.values()]
        for row in self._engine.rows(
            f"SELECT {', '.join(values)} FROM {self._table} JOIN {table.sql} AS t ON t.rowid = {side}"
            f" WHERE cells IS NULL ORDER BY {_naturally(values)} {window}"
        ):
            yield RowChange(dict(zip(key, row, strict=True)), change)

    def _cells(self, window: str) -> Iterator[CellChange]:
        cells = f"(SELECT old, new, unnest(cells) AS cell FROM {self._table})"
        changed = {
            index: self._pairs[index] for (index,) in self._engine.rows(f"SELECT DISTINCT cell FROM {cells}")
        }
        old = " ".join(f"WHEN {index} THEN {pair.old.shown('o')}" for index, pair in changed.items())
        new = " ".join(f"WHEN {index} THEN {pair.new.shown('n')}" for index, pair in changed.items())
        names = [pair.name for pair in self._key]
        values = [pair.new.shown("n") for pair in self._key]
        shown = ", ".join([f"CASE cell {old} END", f"CASE cell {new} END", *values])
        for index, before, after, *key in self._engine.rows(
            f"SELECT cell, {shown} FROM {cells}"
            f" JOIN {self._old.sql} AS o ON o.rowid = old JOIN {self._new.sql} AS n ON n.rowid = new"
            f" ORDER BY {_naturally(values) + ', ' if values else ''}cell {window}"
        ):
            yield CellChange(dict(zip(names, key, strict=True)), changed[index].name, before, after)

    def _notes(self) -> Iterator[str]:
        yield from self._old.notes + self._new.notes
        if not self._pairs:
            yield "the tables have no column in common"
        elif not self._key and self._matcher.has_one_row:
            yield "each table has one row, so those were compared with no key"
        elif not self._key:
            yield "no key is unique, so whole rows were compared: an edited row counts as removed and added"
        elif table := self._matcher.repeats_in(self._key):
            values = self._matcher.repeated_value(self._key, table)
            example = ", ".join(
                f"{pair.name}={value!r}" for pair, value in zip(self._key, values, strict=True)
            )
            yield (
                "the key is not unique: "
                f"{(self._old if table == 'o' else self._new).label} repeats {example}."
                " Equal rows matched first; ambiguous ones count as removed and added"
            )
        elif self._guessed:
            rows = min(self._old.rows, self._new.rows)
            if (matched := self._old.rows - self._matcher.counts(self._key)[1]) * 2 < rows:
                yield f"the guessed key matches {matched:,} of {counted(rows, 'row')}; --key names another"
        if self._matcher.ignored:
            yield "the first column has no name and only numbers the rows, so it was not compared"
        if self._skipped:
            scope = "; the key was chosen from the others" if self._guessed and self._key else ""
            yield f"skipped {counted(self._skipped, 'file')} with the same content in both versions{scope}"
