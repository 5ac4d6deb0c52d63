"""Parquet, which DuckDB reads by itself."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lakefuse.tables.engine import Engine, Rejected, paging
from lakefuse.tables.errors import MalformedTable
from lakefuse.tables.formats import limits
from lakefuse.tables.formats.parquet_metadata import Selected, as_written
from lakefuse.tables.formats.scan import ColumnKind, Field, FileScan, TableFile, unique_names
from lakefuse.tables.results import Note

DECIMAL_DIGITS = 38  # DuckDB reads a wider decimal as a double.


def scan_parquet(engine: Engine, file: TableFile, head: int | None) -> FileScan:
    path = engine.file(file.path)
    source = f"read_parquet({path}, hive_partitioning = false)"
    try:
        types = [row[1] for row in engine.rows(f"DESCRIBE SELECT * FROM {source}")]
        schema = engine.rows(f"SELECT name, coalesce(num_children, 0) FROM parquet_schema({path})")
        wide = engine.rows(f"SELECT name FROM parquet_schema({path}) WHERE precision > {DECIMAL_DIGITS}")
        rows = engine.count(f"SELECT num_rows FROM parquet_file_metadata({path})")
        metadata = dict(engine.rows(f"SELECT key, value FROM parquet_kv_metadata({path})"))
        aliases = ", ".join(f"s{index}" for index in range(len(types)))
        limits.require_columns(file.label, len(types))
        if require_page_sizes(engine, file.path, file.label) > limits.FREE_ROW_BYTES:
            _require_text_sizes(engine, file, f"(FROM {source} AS file({aliases}) {paging(head, 0)})", types)
    except Rejected as error:
        cause = "it is cut short, or is not Parquet" if "magic bytes" in error.message else error.message
        raise MalformedTable(f"{file.label} cannot be read as Parquet: {cause}", file=file.label) from error
    stored = map(_field, _top_level(schema), types)
    columns, notes = as_written(
        [Selected(field, f"s{index}") for index, field in enumerate(stored)], metadata, rows, file.label
    )
    names = unique_names(column.field.name for column in columns)
    fields = tuple(replace(column.field, name=name) for column, name in zip(columns, names, strict=True))
    notes += tuple(
        Note(f"{file.label}: the decimal {name!r} is too wide to read exactly, so only about 15 digits count")
        for (name,) in wide
    )

    def query(source: str) -> str:
        values = ", ".join(f"{column.sql} AS c{index}" for index, column in enumerate(columns))
        return f"SELECT {values} FROM {source} AS file({aliases}) {paging(head, 0)}"

    def clamping_times() -> FileScan:
        """Spark can write INT96 times that overflow, and DuckDB accepts those only in this mode."""
        note = f"{file.label} has a time out of range, so all before 1678 or after 2261 were read as infinite"
        clamped = f"read_parquet({path}, hive_partitioning = false, int96_as = 'timestamp_ns')"
        return FileScan(fields, query(clamped), (Note(note),))

    return FileScan(fields, query(source), notes, rows=rows, file=file, fallback=clamping_times)


def require_page_sizes(engine: Engine, path: Path, label: str) -> int:
    """Refuses a file whose pages expand too far. Gives their size."""
    # A run of equal values takes no room in a page, but a byte or more each once it is read.
    size = "greatest(total_uncompressed_size, num_values)"
    expanded = engine.count(f"SELECT sum({size}) FROM parquet_metadata({engine.file(path)})")
    limits.require_expansion(label, expanded, path.stat().st_size)
    return expanded


def _require_text_sizes(engine: Engine, file: TableFile, source: str, types: list[str]) -> None:
    lengths = [
        f"coalesce({'octet_length' if type == 'BLOB' else 'strlen'}(s{index}), 0)"
        for index, type in enumerate(types)
        if type in ("VARCHAR", "BLOB")
    ]
    while len(lengths) > 1:  # In pairs, as DuckDB limits how deeply an expression may nest.
        lengths = [f"({' + '.join(lengths[at : at + 2])})" for at in range(0, len(lengths), 2)]
    for length in lengths:
        ((longest, total),) = engine.rows(
            f"SELECT max(size), sum(size) FILTER (size > {limits.FREE_ROW_BYTES})"
            f" FROM (SELECT {length} AS size FROM {source})"
        )
        limits.require_expansion(file.label, total or 0, file.path.stat().st_size)
        if (longest or 0) > limits.MAX_ROW_BYTES:
            raise limits.row_too_long(file.label)


def _field(name: str, storage: str) -> Field:
    if storage == '"NULL"':  # As pandas writes a column that has no values.
        return Field(name, kind=None, format="parquet", stored_as=name)
    return Field(name, storage, kind_of(storage), "parquet", storage.lower(), name)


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
