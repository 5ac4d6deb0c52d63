"""JSON Lines in a row merge. Each member keeps its spelling, and its place in its line."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal

from lakefuse.tables.formats.jsonlines import sorted_json
from lakefuse.tables.merging.cells import MergedColumns, Picks, Row, merged_order
from lakefuse.tables.merging.files import MergeInput, MergeOutput, Versions
from lakefuse.tables.merging.text import TextFile, TextOutput

_NAME = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*+")\s*:\s*')
_scan = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal).raw_decode


def _trimmed(number: str) -> str:
    """One spelling for each number, so that 1.0 equals 1."""
    return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", number)


class JsonLinesFile(TextFile):
    @property
    def columns(self) -> None:
        return None

    def _are_rows(self, records: list[bytes]) -> Sequence[object]:
        return list(map(bytes.strip, records))

    def row(self, number: int) -> Row:
        line, at, values, members = self.record(number).decode(), 0, {}, {}
        while found := _NAME.match(line, at):
            name, (value, at) = json.loads(found[1]), _scan(line, found.end())
            values[name] = None if value is None else sorted_json(value, _trimmed)
            members[name] = line[found.start(1) : at]
        return Row(self, number, values, members)

    def shown(self, value: str | None) -> str | None:
        return json.loads(value) if value and value.startswith('"') else value

    def output(self, layout: MergedColumns, versions: Versions, is_new: bool) -> MergeOutput:
        return _JsonLinesOutput(self, layout, versions, is_new)


class _JsonLinesOutput(TextOutput):
    def can_copy(self, file: MergeInput, number: int, replaced: int | None) -> bool:
        return replaced is None

    def _spelled(self, picks: Picks) -> str:
        rows = sorted(picks.values(), key=lambda row: row.file is not self.model)
        names = merged_order((), list(rows[0].spellings), list(rows[-1].spellings))
        members = [picks[name].spellings[name] for name in names if name in picks[name].spellings]
        is_spaced = all(re.match(r'"(?:[^"\\]|\\.)*+": ', member) for member in rows[0].spellings.values())
        return "{" + (", " if is_spaced else ",").join(members) + "}"
