"""What the functions of this package return. `msgspec.to_builtins` gives the JSON form of each."""

import json
import unicodedata
from typing import Literal

from msgspec import Struct, structs

from lakefuse.names import show_text

Value = str | None


class Column(Struct, frozen=True):
    name: str
    type: str
    inferred: bool = False  # The format has no types, so this is the narrowest that fits every value.


class Note(Struct, frozen=True):
    """What a reader has to say of a file. An option would settle a guess."""

    text: str
    kind: Literal["remark", "guess", "omission"] = "remark"


class UnreadSheets(Struct, frozen=True):
    """Of a workbook that has more sheets than the one that was read."""

    file: str
    read: str
    unread: tuple[str, ...]

    def __str__(self) -> str:
        return f"only the sheet {self.read!r} was read, not {', '.join(map(repr, self.unread))}"


class Shape(Struct, frozen=True):
    columns: tuple[Column, ...]
    rows: int
    notes: tuple[str, ...] = ()
    unread_sheets: tuple[UnreadSheets, ...] = ()


class RowPage(Struct, frozen=True):
    columns: tuple[str, ...]
    rows: tuple[tuple[Value, ...], ...]
    more: bool
    notes: tuple[str, ...] = ()


class FoundRow(Struct, frozen=True):
    file: str
    row: int
    values: dict[str, Value]


class Findings(Struct, frozen=True):
    count: int
    examples: tuple[FoundRow, ...]


class Summary(Struct, frozen=True):
    columns_added: int = 0
    columns_removed: int = 0
    columns_changed: int = 0
    rows_added: int = 0
    rows_removed: int = 0
    values_changed: int = 0

    @property
    def identical(self) -> bool:
        return not any(structs.astuple(self))


class ColumnChange(Struct, frozen=True, omit_defaults=True):
    name: str
    change: Literal["added", "removed", "renamed", "retyped"]
    old_name: str | None = None
    old_type: str | None = None
    new_type: str | None = None


class RowChange(Struct, frozen=True):
    key: dict[str, Value]
    change: Literal["added", "removed"]


class CellChange(Struct, frozen=True):
    key: dict[str, Value]
    column: str
    old: Value
    new: Value


class Comparison(Struct, frozen=True):
    key: tuple[str, ...]
    summary: Summary
    columns: tuple[ColumnChange, ...] = ()
    rows: tuple[RowChange, ...] = ()
    cells: tuple[CellChange, ...] = ()
    notes: tuple[str, ...] = ()
    unread_sheets: tuple[UnreadSheets, ...] = ()


def spelled(value: Value) -> str:
    """Quoted wherever two different values could otherwise look alike."""
    if value is None:
        return "null"
    if not unicodedata.is_normalized("NFC", value):
        return json.dumps(value)
    if value not in ("", "null") and value == value.strip() and value.isprintable() and value[0] != '"':
        return value
    return '"' + show_text(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def spelled_key(key: dict[str, Value]) -> str:
    return ", ".join(f"{name}={spelled(value)}" for name, value in key.items())
