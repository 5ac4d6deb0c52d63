"""Parquet, which DuckDB reads by itself."""

from collections.abc import Iterator
from itertools import starmap

from lakefuse.tables.engine import Engine, Rejected, paging
from lakefuse.tables.errors import MalformedTable
from lakefuse.tables.formats.scan import ColumnKind, Field, Scan, TableFile, unique_names

_DECIMAL_DIGITS = 38  # DuckDB reads a wider decimal as a double.


def scan_parquet(engine: Engine, file: TableFile, head: int | None) -> Scan:
    path = engine.file(file.path)
    source = f"read_parquet({path}, hive_partitioning = false)"
    try:
        types = [row[1] for row in engine.rows(f"DESCRIBE SELECT * FROM {source}")]
        schema = engine.rows(f"SELECT name, coalesce(num_children, 0) FROM parquet_schema({path})")
        wide = engine.rows(f"SELECT name FROM parquet_schema({path}) WHERE precision > {_DECIMAL_DIGITS}")
        rows = engine.count(f"SELECT count(*) FROM {source}") if head else None
    except Rejected as error:
        cause = "it is cut short, or is not Parquet" if "magic bytes" in error.message else error.message
        raise MalformedTable(f"{file.label} cannot be read as Parquet: {cause}", file=file.label) from error
    fields = tuple(starmap(_field, zip(unique_names(_top_level(schema)), types, strict=True)))
    aliases = ", ".join(f"c{index}" for index in range(len(fields)))

    notes = tuple(
        f"{file.label}: the decimal {name!r} is too wide to read exactly, so only about 15 digits count"
        for (name,) in wide
    )

    def query(source: str) -> str:
        return f"SELECT * FROM {source} AS file({aliases}) {paging(head, 0)}"

    def clamping_times() -> Scan:
        """Spark can write INT96 times that overflow, and DuckDB accepts those only in this mode."""
        note = f"{file.label} has a time out of range, so all before 1678 or after 2261 were read as infinite"
        clamped = f"read_parquet({path}, hive_partitioning = false, int96_as = 'timestamp_ns')"
        return Scan(fields, query(clamped), (note,))

    return Scan(fields, query(source), notes, rows=rows, fallback=clamping_times)


def _field(name: str, storage: str) -> Field:
    if storage == '"NULL"':  # As pandas writes a column that has no values.
        return Field(name, kind=None, format="parquet")
    return Field(name, storage, kind_of(storage), "parquet", storage.lower())


def _top_level(schema: list[tuple[str, int]]) -> Iterator[str]:
    """The names as written. DuckDB's own would rename one of `id` and `ID`."""
    nested = 0
    for name, children in schema[1:]:
        if nested:
            nested -= 1
        else:
            yield name
        nested += children


def kind_of(storage: str) -> ColumnKind:
    if storage.endswith("]") or storage.startswith(("STRUCT", "MAP", "JSON", "VARIANT")):
        return "nested"
    if storage.endswith(("INT", "INTEGER")) or storage.startswith("DECIMAL"):
        return "number"
    if storage.startswith(("DATE", "TIMESTAMP")):
        return "time"
    kinds: dict[str, ColumnKind] = {
        "FLOAT": "float",
        "DOUBLE": "float",
        "BOOLEAN": "boolean",
        "VARCHAR": "text",
    }
    return kinds.get(storage, "other")
