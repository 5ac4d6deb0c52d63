"""Questions about the rows of one table."""

from collections.abc import Mapping, Sequence

from lakefuse.tables.engine import Engine, literal, open_engine, paging
from lakefuse.tables.equality import Pair
from lakefuse.tables.formats.scan import Field
from lakefuse.tables.loading import LoadedColumn, LoadedTable, Loader, load
from lakefuse.tables.results import Findings, FoundRow, RowPage
from lakefuse.tables.source import TableSource, as_table


def preview(source: TableSource, *, limit: int = 100, offset: int = 0) -> RowPage:
    """Rows in the order of the files. Reads little more than it shows, so later files' columns are absent."""
    paging(limit, offset)
    wanted = min(offset + limit + 1, 1 << 60)
    with open_engine() as engine:
        loader = Loader(engine, as_table(source))
        for part in loader.parts:
            if (scan := loader.add(part, head=wanted)) and (wanted := wanted - (scan.rows or 0)) <= 0:
                break
        table = loader.load()
        shown = ", ".join(column.shown("n") for column in table.columns)
        rows = engine.rows(f"SELECT {shown} FROM {table.sql} AS n {paging(limit + 1, offset)}")
    return RowPage(table.names, tuple(rows[:limit]), len(rows) > limit, table.notes)


def has_key(table: LoadedTable, key: Mapping[str, str]) -> str:
    """An SQL condition on the table, called `n`, for the rows with this key."""
    pairs = [
        Pair(LoadedColumn(Field(name), f"k{index}"), table.column(name)) for index, name in enumerate(key)
    ]
    wanted = ", ".join(f"{literal(value or None)} AS k{index}" for index, value in enumerate(key.values()))
    return " AND ".join(
        f"{pair.value('n')} IS NOT DISTINCT FROM (SELECT {pair.value('o')} FROM (SELECT {wanted}) AS o)"
        for pair in pairs
    )


def duplicate_keys(source: TableSource, columns: Sequence[str], *, limit: int = 10) -> Findings:
    """The rows that share their values of these columns with another row. Null equals null."""
    with open_engine() as engine:
        table = load(engine, as_table(source))
        key = [table.column(name) for name in columns]
        ids = ", ".join(dict.fromkeys(column.id for column in key))
        same = " AND ".join(f"n.{column.id} IS NOT DISTINCT FROM r.{column.id}" for column in key)
        found = (
            f"SELECT n.rowid AS id, r.rank FROM {table.sql} AS n JOIN (SELECT {ids}, min(rowid) AS rank"
            f" FROM {table.sql} GROUP BY {ids} HAVING count(*) > 1) AS r ON {same}"
        )
        return _findings(engine, table, key, found, limit)


def null_cells(source: TableSource, columns: Sequence[str], *, limit: int = 10) -> Findings:
    """The rows in which any of these columns is null or, in a format without nulls, empty."""
    with open_engine() as engine:
        # To pandas and Spark, a row of bare delimiters is a row of nulls.
        table = load(engine, as_table(source), keep_blank_rows=True)
        checked = [table.column(name) for name in columns]
        null = " OR ".join(f"{column.id} IS NULL" for column in checked)
        found = _findings(
            engine, table, checked, f"SELECT rowid AS id, 0 AS rank FROM {table.sql} WHERE {null}", limit
        )
    nulls = {column.name: None if column.field.format else "" for column in checked}
    examples = (
        FoundRow(
            each.file, each.row, {name: null for name, null in nulls.items() if each.values[name] == null}
        )
        for each in found.examples
    )
    return Findings(found.count, tuple(examples))


def _findings(
    engine: Engine, table: LoadedTable, columns: Sequence[LoadedColumn], query: str, limit: int
) -> Findings:
    found = engine.store(query)
    shown = ", ".join(column.shown("n") for column in columns)
    examples = []
    for rowid, part, *values in engine.rows(
        f"SELECT n.rowid, n.part, {shown} FROM (FROM {found} ORDER BY rank, id {paging(limit, 0)}) AS f"
        f" JOIN {table.sql} AS n ON n.rowid = f.id ORDER BY f.rank, f.id"
    ):
        row = engine.count(f"SELECT count(*) FROM {table.sql} WHERE part = {part} AND rowid <= {rowid}")
        names = (column.name for column in columns)
        examples.append(FoundRow(table.parts[part].name, row, dict(zip(names, values, strict=True))))
    return Findings(engine.count(f"SELECT count(*) FROM {found}"), tuple(examples))
