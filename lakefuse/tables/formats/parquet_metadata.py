"""What pandas and Arrow say that a Parquet file holds, which is more than its own schema does."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec

from lakefuse.tables.formats.scan import Field
from lakefuse.tables.results import Note

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_UNNAMED_LEVEL = re.compile(r"__index_level_\d+__")
# A period is stored as a count since 1970.
_PERIODS = {
    "period[D]": "(DATE '1970-01-01' + {0}::INTEGER)::VARCHAR",
    "period[M]": "strftime(DATE '1970-01-01' + to_months({0}::INTEGER), '%Y-%m')",
    "period[Q-DEC]": "(1970 + floor({0} / 4)::BIGINT) || 'Q' || (({0} % 4 + 4) % 4 + 1)",
    "period[Y-DEC]": "({0} + 1970)::VARCHAR",
    "period[A-DEC]": "({0} + 1970)::VARCHAR",
}


class Selected(NamedTuple):
    field: Field
    sql: str


class _Range(msgspec.Struct):
    """An index that pandas does not store, since three numbers give it."""

    start: int
    stop: int
    step: int
    name: str | int | None = None


class _PandasColumn(msgspec.Struct):
    name: str | int | float | None = None
    field_name: str | None = None
    numpy_type: str | None = None


class _Pandas(msgspec.Struct):
    index_columns: list[str | _Range] = []
    columns: list[_PandasColumn] = []


def as_written(
    columns: list[Selected], metadata: Mapping[bytes, bytes], rows: int, label: str
) -> tuple[list[Selected], tuple[Note, ...]]:
    """The columns as their writer would read them, with the index first, and notes."""
    try:
        pandas = msgspec.json.decode(metadata.get(b"pandas", b"{}"), type=_Pandas)
    except (msgspec.DecodeError, UnicodeError):
        damaged = f"{label}: the metadata that pandas wrote is damaged, so its index may be missing"
        return columns, (Note(damaged),)
    described = {column.field_name: column for column in pandas.columns}
    units = _duration_units(metadata[b"ARROW:schema"]) if b"ARROW:schema" in metadata else {}
    columns = [
        _typed(one, units.get(one.field.name), described.get(one.field.name, _PandasColumn()).numpy_type)
        for one in columns
    ]
    index, notes = [], []
    unnamed = f"{label}: its pandas index has no name, so it was taken for row numbers and left out"
    for level in pandas.index_columns:
        if isinstance(level, str):
            stored = next((one for one in columns if one.field.stored_as == level), None)
            if stored is None:
                continue
            name = described[level].name if level in described else level
            is_unnamed = name is None or bool(_UNNAMED_LEVEL.fullmatch(str(name)))
            columns.remove(stored)
            if is_unnamed and stored.field.kind == "number" and len(pandas.index_columns) == 1 and columns:
                notes.append(unnamed)
            else:
                index.append(
                    stored._replace(field=replace(stored.field, name="" if is_unnamed else str(name)))
                )
        elif level.name is None:
            notes += [unnamed] * ((level.start, level.step) != (0, 1))
        elif level.step and max(-((level.start - level.stop) // level.step), 0) == rows:
            field = Field(str(level.name), "BIGINT", "number", "parquet", "bigint")
            index.append(Selected(field, f"({level.start:d} + {level.step:d} * file_row_number)::BIGINT"))
        else:
            notes.append(f"{label}: its pandas index {level.name!r} does not fit its rows, and was left out")
    return index + columns, tuple(Note(text, "omission") for text in notes)


def _duration_units(encoded: bytes) -> dict[str, str]:
    import pyarrow

    with suppress(pyarrow.ArrowException, ValueError, OSError):
        schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(encoded)))
        return {field.name: field.type.unit for field in schema if pyarrow.types.is_duration(field.type)}
    return {}


def _typed(column: Selected, unit: str | None, numpy_type: str | None) -> Selected:
    """Parquet holds durations and periods as bare counts, whose unit only the metadata has."""
    field, sql = column
    if field.storage != "BIGINT":
        return column
    if unit:
        seconds = (
            f"({sql}::DECIMAL(19, 0)::DECIMAL(28, 0) * {10 ** -_DIGITS[unit]:.9f}::DECIMAL(10, 9))::VARCHAR"
        )
        spelled = f"rtrim(rtrim({seconds}, '0'), '.') || ' s'"
        return Selected(replace(field, storage="VARCHAR", kind="other", declared="duration"), spelled)
    if numpy_type and numpy_type.startswith("period["):
        spelled = _PERIODS.get(numpy_type, "{0}::VARCHAR").format(sql)
        return Selected(replace(field, storage="VARCHAR", kind="other", declared=numpy_type), spelled)
    return column
