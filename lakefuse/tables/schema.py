"""A table's columns and their types, and whether a new version still offers them."""

from lakefuse.tables.engine import Engine, open_engine
from lakefuse.tables.formats.parquet import kind_of
from lakefuse.tables.loading import LoadedColumn, LoadedTable, load
from lakefuse.tables.results import Column, ColumnChange, Shape
from lakefuse.tables.source import TableSource, as_table

_DATE = r"\d{4}-\d\d-\d\d"
# The first that fits every value is the column's type.
_PATTERNS = {
    "integer": r"[-+]?\d+",
    "number": r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))",
    "boolean": r"(?i:true|false)",
    "date": _DATE,
    "timestamp": _DATE + r"([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?",
}
_FAMILIES = {"integer": "number", "float": "number", "date": "time", "timestamp": "time"}


def shape(source: TableSource) -> Shape:
    with open_engine() as engine:
        table = load(engine, as_table(source))
        columns = tuple(_described(engine, table, column) for column in table.columns)
    return Shape(columns, table.rows, table.notes, table.unread_sheets)


def _described(engine: Engine, table: LoadedTable, column: LoadedColumn) -> Column:
    if column.field.format:
        return Column(column.name, column.field.declared or "empty")
    values = f"FROM {table.sql} WHERE {column.id} IS NOT NULL"
    if not engine.exists(values):
        return Column(column.name, "empty", inferred=True)
    for name, pattern in _PATTERNS.items():
        if not engine.exists(f"{values} AND NOT regexp_full_match({column.id}, ' *({pattern}) *')"):
            return Column(column.name, name, inferred=True)
    return Column(column.name, "text", inferred=True)


def incompatibilities(old: Shape, new: Shape) -> list[ColumnChange]:
    """The columns of `old` that `new` has dropped or retyped."""
    now = {column.name: column for column in new.columns}
    changes = []
    for before in old.columns:
        after = now.get(before.name)
        if after is None:
            changes.append(ColumnChange(before.name, "removed"))
        elif not _fits(before, after):
            changes.append(ColumnChange(before.name, "retyped", old_type=before.type, new_type=after.type))
    return changes


def _fits(old: Column, new: Column) -> bool:
    if old.type == new.type or "empty" in (old.type, new.type):
        return True
    if not (old.inferred or new.inferred):
        return False
    # An inferred type reflects only today's values: prices may all be whole, and names may all be digits.
    return _family(old) == _family(new) or (new.inferred and _family(old) == "text")


def _family(column: Column) -> str:
    name = column.type if column.type in (*_PATTERNS, "text") else kind_of(column.type.upper())
    return _FAMILIES.get(name, name)
