"""Excel workbooks, of which one sheet is the table."""

import datetime
import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from lakefuse.tables.engine import Engine
from lakefuse.tables.errors import MalformedTable
from lakefuse.tables.formats.header import SAMPLE_ROWS, find_header, title_note
from lakefuse.tables.formats.scan import ColumnKind, Field, Scan, Spool, TableFile, unique_names
from lakefuse.tables.results import UnreadSheets

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_KINDS: dict[type, ColumnKind] = {
    int: "number",
    float: "number",
    bool: "boolean",
    datetime.date: "time",
    datetime.datetime: "time",
}
_ERROR_OR_FORMULA = re.compile(rb"""t=["']e["']|[<:]f[ >]""")


def scan_workbook(engine: Engine, file: TableFile, head: int | None) -> Scan | None:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with file.open() as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            listed = sorted(
                workbook.sheets_metadata, key=lambda each: each.visible != SheetVisibleEnum.Visible
            )
            names = [each.name for each in listed if each.typ == SheetTypeEnum.WorkSheet]
            sheet = _first_table(map(workbook.get_sheet_by_name, names))
        missing = _cells_without_values(file, sheet.name) if sheet else {}
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError, StopIteration) as error:
        raise MalformedTable(f"{file.label} cannot be read as xlsx: {error}", file=file.label) from error
    if sheet is None:
        return None
    others = tuple(name for name in names if name != sheet.name)
    unread = (UnreadSheets(file.label, sheet.name, others),) if others else ()
    notes = tuple(f"{file.label}: {each}" for each in unread)

    rows = _rows(sheet, missing)
    sample = list(islice(rows, SAMPLE_ROWS + (sheet.start or (0, 0))[0]))
    written = [[_written(cell) for cell in row] for row in sample]
    index = find_header(written)
    if index is None:
        return None
    types: list[set[type]] = [set() for _ in written[index]]

    def body() -> Iterator[list[str]]:
        for row in chain(sample[index + 1 :], rows):
            for seen, cell in zip(types, row, strict=True):
                if cell != "":
                    seen.add(type(cell))
            yield [_written(cell) for cell in row]

    spool = Spool(engine, body(), head, grid=True)
    fields = tuple(map(_field, unique_names(name.strip() for name in written[index]), types))
    notes += title_note(file.label, "row", written[:index], index + 1)
    return Scan(fields, spool.query(len(fields)), notes, spool.rows, grid=True, unread_sheets=unread)


def _first_table(sheets: Iterator["CalamineSheet"]) -> "CalamineSheet | None":
    """Passes over a cover sheet of one column, if a later sheet has more."""
    fallback = None
    for sheet in sheets:
        if sheet.width > 1:
            return sheet
        if fallback is None and sheet.width:
            fallback = sheet
    return fallback


def _cells_without_values(file: TableFile, sheet: str) -> dict[int, dict[int, str]]:
    """By row and column, the errors and the formulas never calculated, which calamine gives as empty."""
    found: dict[int, dict[int, str]] = {}
    with zipfile.ZipFile(file.path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        entry = next(each for each in sheets if each.get("name") == sheet)
        link = next(value for name, value in entry.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        member = posixpath.normpath(posixpath.join("/xl", target))[1:]
        with archive.open(member) as stream:
            blocks = chain([b""], iter(lambda: stream.read(1 << 20), b""))
            if not any(_ERROR_OR_FORMULA.search(before[-20:] + block) for before, block in pairwise(blocks)):
                return found
        with archive.open(member) as stream:
            row = -1
            for _, element in ElementTree.iterparse(stream):
                if element.tag.endswith("}row"):
                    row = int(element.get("r", row + 2)) - 1
                    if cells := dict(_without_values(element)):
                        found[row] = cells
                    element.clear()
    return found


def _without_values(row: ElementTree.Element) -> Iterator[tuple[int, str]]:
    column = -1
    for cell in row:
        letters = cell.get("r", "").rstrip("0123456789")
        column = (
            reduce(lambda sum, letter: sum * 26 + ord(letter) - 64, letters, 0) - 1 if letters else column + 1
        )
        value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
        if cell.get("t") == "e" and value:
            yield column, value
        elif formula and not value and cell.get("t") != "str":
            yield column, f"={formula}"


def _rows(sheet: "CalamineSheet", missing: dict[int, dict[int, str]]) -> Iterator[Sequence[object]]:
    left = (sheet.start or (0, 0))[1]
    for number, row in enumerate(sheet.iter_rows()):
        cells = missing.get(number)
        yield [cells.get(column, cell) for column, cell in enumerate(row, left)] if cells else row


def _written(cell: object) -> str:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e21:
        return str(int(cell))
    return str(cell)


def _field(name: str, types: set[type]) -> Field:
    kinds = {_KINDS[each] for each in types if each in _KINDS}
    if len(kinds) == 1 and str not in types:
        kind = kinds.pop()
        return Field(name, kind=kind, declared=kind)
    # Excel turns the text 1.10 into the number 1.1 unasked, and only the type shows it.
    return Field(name, declared="text" if types == {str} else None)
