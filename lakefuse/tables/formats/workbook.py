"""Excel workbooks, of which one sheet is the table."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from lakefuse.tables.engine import Engine
from lakefuse.tables.errors import MalformedTable
from lakefuse.tables.formats.header import SAMPLE_ROWS, find_header, title_note
from lakefuse.tables.formats.scan import Field, File, Kind, Scan, Spool, unique_names

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_KINDS: dict[type, Kind] = {
    int: "number",
    float: "number",
    bool: "boolean",
    datetime.date: "time",
    datetime.datetime: "time",
}
_ERROR_CELL = re.compile(rb"""<(?:\w+:)?c [^>]*\bt=["']e["']""")


def scan_workbook(engine: Engine, file: File, head: int | None) -> Scan | None:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with file.open() as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            listed = sorted(
                workbook.sheets_metadata, key=lambda each: each.visible != SheetVisibleEnum.Visible
            )
            names = [each.name for each in listed if each.typ == SheetTypeEnum.WorkSheet]
            sheet = _first_table(map(workbook.get_sheet_by_name, names))
        notes = _error_note(file)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise MalformedTable(f"{file.label} cannot be read as xlsx: {error}", file=file.label) from error
    if sheet is None:
        return None
    if others := ", ".join(repr(name) for name in names if name != sheet.name):
        notes += (f"{file.label}: only the sheet {sheet.name!r} was read, not {others}",)

    rows = sheet.iter_rows()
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
    return Scan(fields, spool.query(len(fields)), notes, spool.rows, grid=True)


def _first_table(sheets: Iterator["CalamineSheet"]) -> "CalamineSheet | None":
    """Passes over a cover sheet of one column, if a later sheet has more."""
    fallback = None
    for sheet in sheets:
        if sheet.width > 1:
            return sheet
        if fallback is None and sheet.width:
            fallback = sheet
    return fallback


def _error_note(file: File) -> tuple[str, ...]:
    """Calamine gives a cell such as #N/A as empty, so look for one in the XML."""
    with zipfile.ZipFile(file.path) as archive:
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                with archive.open(name) as stream:
                    tail = b""
                    while block := stream.read(1 << 20):
                        if _ERROR_CELL.search(tail + block):
                            return (
                                f"{file.label}: cells that show an error, such as #N/A, were read as empty",
                            )
                        tail = block[-200:]
    return ()


def _written(cell: object) -> str:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e21:
        return str(int(cell))
    return str(cell)


def _field(name: str, types: set[type]) -> Field:
    kinds = {_KINDS[each] for each in types if each in _KINDS}
    return Field(name, kind=kinds.pop() if len(kinds) == 1 and str not in types else "text")
