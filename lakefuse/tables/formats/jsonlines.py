"""JSON Lines. Parsed in Python, because DuckDB rounds long numbers and ignores a repeated name."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal

from lakefuse.tables.engine import Engine
from lakefuse.tables.errors import MalformedTable, NotATable
from lakefuse.tables.formats.limits import require_columns
from lakefuse.tables.formats.scan import ColumnKind, Field, FileScan, RowFile, TableFile, unique_names
from lakefuse.tables.formats.text import Text, as_text


class _Number(str):
    """A number as it was written."""


_KINDS: dict[type, ColumnKind] = {
    str: "text",
    _Number: "number",
    bool: "boolean",
    list: "nested",
    dict: "nested",
}


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((repeated, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the name {repeated!r} is repeated")
    return members


def sorted_json(value: object, spell: Callable[[str], str] = str) -> str:
    """Compact JSON with sorted names, so that neither spacing nor order is a change. `spell` gets numbers."""
    if isinstance(value, (_Number, Decimal)):
        return spell(str(value))
    if isinstance(value, dict):
        members = (f"{sorted_json(name)}:{sorted_json(value[name], spell)}" for name in sorted(value))
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(sorted_json(one, spell) for one in value) + "]"
    return json.dumps(value, ensure_ascii=False)


class _Reader:
    """Learns the columns as the rows go by."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self.line = 0
        self.positions: dict[str, int] = {}
        self.types: list[set[type]] = []

    def rows(self) -> Iterator[list[str | None]]:
        decode = json.JSONDecoder(
            object_pairs_hook=_object, parse_float=_Number, parse_int=_Number, parse_constant=_Number
        ).decode
        positions, types = self.positions, self.types
        for self.line, line in enumerate(self.text.lines(), 1):  # noqa: B020
            if line.isspace():
                continue
            if not positions and (line.lstrip().startswith("[") or line.strip() == "{"):
                raise NotATable(
                    f"{self.text.file.label}, line {self.line}: this is a JSON document, not JSON Lines",
                    hint="write one object on each line, as `jq -c '.[]'` does",
                )
            record = decode(line)
            if not isinstance(record, dict):
                raise ValueError("the value is not a JSON object")
            row: list[str | None] = [None] * len(positions)
            for name, value in record.items():
                position = positions.get(name)
                if position is None:
                    name.encode()  # Refuses half a surrogate pair, as the spool does for values.
                    position = positions[name] = len(row)
                    types.append(set())
                    require_columns(self.text.file.label, len(types))
                    row.append(None)
                if value is not None:
                    kind = type(value)
                    types[position].add(kind)
                    row[position] = (
                        value if kind is str else str(value) if kind is _Number else sorted_json(value)
                    )
            yield row


def scan_json_lines(engine: Engine, file: TableFile, head: int | None) -> FileScan | None:
    reader = _Reader(as_text(file, head))
    try:
        spool = RowFile(engine, reader.rows(), head, grid=False)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at character {error.pos + 1} ({error.msg})"
        raise MalformedTable.at(file.label, reader.line, cause) from error
    except UnicodeEncodeError as error:
        raise MalformedTable.at(file.label, reader.line, "half of a surrogate pair") from error
    except (ValueError, RecursionError) as error:
        raise MalformedTable.at(file.label, reader.line, str(error)) from error
    if not reader.positions:
        return None
    fields = tuple(map(_field, unique_names(reader.positions), reader.types))
    query, text = spool.query(len(fields)), reader.text
    return FileScan(fields, query, text.notes, spool.rows, file=file, encoding=text.encoding)


def _field(name: str, types: set[type]) -> Field:
    kinds = {_KINDS[each] for each in types}
    if len(kinds) > 1:
        return Field(name, format="json", declared="mixed")
    kind = kinds.pop() if kinds else None
    return Field(name, kind=kind, format="json", declared=kind)
