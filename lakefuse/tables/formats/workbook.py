"""Excel workbooks, of which one sheet is the table."""

import datetime
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from lakefuse.tables.engine import Engine
from lakefuse.tables.errors import MalformedTable
from lakefuse.tables.formats.header import SAMPLE_ROWS, find_header, header_notes
from lakefuse.tables.formats.scan import ColumnKind, Field, FileScan, RowFile, TableFile, unique_names
from lakefuse.tables.formats.workbook_xml import MissingValues, WorkbookXml
from lakefuse.tables.results import Note, UnreadSheets

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_KINDS: dict[type, ColumnKind] = {
    int: "number",
    float: "number",
    bool: "boolean",
    datetime.date: "time",
    datetime.datetime: "time",
}


def scan_workbook(engine: Engine, file: TableFile, head: int | None) -> FileScan | None:
    from python_calamine import CalamineError

    try:
        with zipfile.ZipFile(file.path) as archive:
            xml = WorkbookXml(archive, file.label)
            try:
                names, found = _first_table(file.path, xml)
            except CalamineError:
                names, found = _first_table(xml.copy_without_dimensions(engine.new_file()), xml)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, LookupError, zlib.error) as error:
        raise MalformedTable(f"{file.label} cannot be read as xlsx: {error}", file=file.label) from error
    if found is None:
        return None
    sheet, missing = found
    others = tuple(name for name in names if name != sheet.name)
    unread = (UnreadSheets(file.label, sheet.name, others),) if others else ()
    notes = tuple(Note(f"{file.label}: {each}") for each in unread)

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

    spool = RowFile(engine, body(), head, grid=True)
    fields = tuple(map(_field, unique_names(name.strip() for name in written[index]), types))
    notes += header_notes(file.label, "row", written[: index + 1], index + 1)
    return FileScan(fields, spool.query(len(fields)), notes, spool.rows, grid=True, unread_sheets=unread)


def _first_table(
    path: Path, xml: WorkbookXml
) -> tuple[list[str], tuple["CalamineSheet", MissingValues] | None]:
    """The names of all sheets, and the first that is not a mere cover of one column, if there is such."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
        listed = sorted(workbook.sheets_metadata, key=lambda each: each.visible != SheetVisibleEnum.Visible)
        names, cover = [each.name for each in listed if each.typ == SheetTypeEnum.WorkSheet], None
        for name in names:
            missing = xml.inspect(name)
            sheet = workbook.get_sheet_by_name(name)
            if sheet.width > 1:
                return names, (sheet, missing)
            if cover is None and sheet.width:
                cover = sheet, missing
    return names, cover


def _rows(sheet: "CalamineSheet", missing: MissingValues) -> Iterator[Sequence[object]]:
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
