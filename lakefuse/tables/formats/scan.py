"""What every reader is given, and what it gives back."""

import gzip
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, Literal, cast

import msgspec

from lakefuse.tables.engine import Engine
from lakefuse.tables.formats.dialect import Dialect
from lakefuse.tables.formats.limits import require_expansion
from lakefuse.tables.options import ReadOptions
from lakefuse.tables.results import Note, UnreadSheets

ColumnKind = Literal["text", "number", "float", "boolean", "time", "nested", "other"]
UNNAMED = "(unnamed)"
BLOCK = 1 << 20


class _Gunzipped(gzip.GzipFile):
    """Stops as soon as the data expands too far."""

    label: str

    def read(self, size: int | None = -1) -> bytes:
        return self._within_limit(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._within_limit(super().read1(size))

    def _within_limit(self, data: bytes) -> bytes:
        require_expansion(self.label, self.tell(), cast(BinaryIO, self.fileobj).tell())
        return data


@dataclass(frozen=True)
class TableFile:
    path: Path
    label: str
    options: ReadOptions
    gzipped: bool = False

    def open(self) -> BinaryIO:
        if not self.gzipped:
            return self.path.open("rb")
        stream = _Gunzipped(self.path)
        stream.label = self.label
        return cast(BinaryIO, stream)

    def start(self) -> bytes:
        with self.open() as stream:
            return stream.read(4096)

    def copied(self, engine: Engine) -> "TableFile":
        """As a plain file, which can be read many times."""
        with self.open() as stream:
            return replace(self, path=engine.copy(iter(lambda: stream.read(BLOCK), b"")), gzipped=False)


@dataclass(frozen=True)
class Field:
    """A column as a file holds it."""

    name: str
    storage: str = "VARCHAR"  # The SQL type of its values.
    kind: ColumnKind | None = "text"  # None if no value shows it.
    format: str | None = None  # Set by formats that tell null from empty text and have types.
    declared: str | None = None  # The type, in that format's terms.
    stored_as: str | None = field(default=None, compare=False)  # Its name in a Parquet file that stores it.


@dataclass(frozen=True)
class FileScan:
    """`query` gives the file's rows in order, with the fields as c0, c1 and so on."""

    fields: tuple[Field, ...]
    query: str
    notes: tuple[Note, ...] = ()
    rows: int | None = None  # Without blank ones. Always known for a scan of the head.
    grid: bool = False  # As in a spreadsheet, blank rows and blank unnamed columns are only layout.
    crlf: bool = False
    unread_sheets: tuple[UnreadSheets, ...] = ()
    file: TableFile | None = None  # What was read, on local disk.
    encoding: str | None = None  # Of text.
    dialect: Dialect | None = None  # Of CSV and TSV.
    fallback: Callable[[], "FileScan"] | None = None  # Another way to read it, if DuckDB rejects this one.


def unique_names(names: Iterable[str]) -> list[str]:
    """Numbers the repeats of a name, so that columns with the same name match by position."""
    written = [name.removeprefix("\ufeff") or UNNAMED for name in names]
    reserved = set(written)
    result: dict[str, None] = {}
    for name in written:
        candidate, number = name, 1
        while candidate in result or (number > 1 and candidate in reserved):
            number += 1
            candidate = f"{name} ({number})"
        result[candidate] = None
    return list(result)


class RowFile:
    """Carries rows that Python parsed to DuckDB, through a file, so that memory stays bounded."""

    def __init__(
        self, engine: Engine, rows: Iterable[Sequence[str | None]], head: int | None, *, grid: bool
    ) -> None:
        self.rows = 0
        self._grid = grid
        path = engine.new_file()
        encode = msgspec.json.Encoder().encode
        longest = 1 << 20
        with path.open("wb") as stream:
            for row in rows if head != 0 else ():
                longest = max(longest, stream.write(encode(row) + b"\n"))
                self.rows += not grid or any(row)
                if self.rows == head:
                    break
        self._source = (
            f"read_json({engine.file(path)}, format = 'newline_delimited', records = false,"
            f" columns = {{cells: 'VARCHAR[]'}}, maximum_object_size = {longest}, hive_partitioning = false)"
        )

    def query(self, width: int) -> str:
        cell = "nullif(cells[{}], '')" if self._grid else "cells[{}]"
        columns = ", ".join(f"{cell.format(index + 1)} AS c{index}" for index in range(width))
        return f"SELECT {columns} FROM {self._source}"
