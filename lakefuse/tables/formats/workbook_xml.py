"""What calamine does not give of a workbook, read from the XML in its archive."""

import posixpath
import re
import shutil
from collections.abc import Iterator
from functools import cached_property, reduce
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from lakefuse.tables.errors import TableTooLarge
from lakefuse.tables.formats import limits
from lakefuse.tables.formats.scan import BLOCK

_ERROR_OR_FORMULA = re.compile(rb"""t=["']e["']|[<:]f[ >]""")
_ROW_OR_STRING_END = re.compile(rb"</(?:\w+:)?(?:row|si)>")
_FILLED_CELL = re.compile(rb""" r=["']([A-Z]{1,7})(\d{1,10})["'][^<>]*+(?<!/)>""")
_SHARED_STRING = re.compile(rb"""t=["']s["'][^<>]*+>\s*<(?:\w+:)?v>(\d{1,10})""")
_DIMENSION = re.compile(rb"<(?:\w+:)?dimension [^<>]*/>")

MissingValues = dict[int, dict[int, str]]


class WorkbookXml:
    """calamine holds a whole sheet in memory, and aborts if it cannot. So each is measured first."""

    def __init__(self, archive: ZipFile, label: str) -> None:
        self._archive = archive
        self._label = label
        self._compressed = sum(member.compress_size for member in archive.infolist())
        limits.require_expansion(label, sum(one.file_size for one in archive.infolist()), self._compressed)
        self._string_lengths = [
            len(string)
            for member in archive.namelist()
            if member.lower().endswith("sharedstrings.xml")
            for string in self._elements(member)
        ]
        self._require_size(sum(self._string_lengths))

    @cached_property
    def _members(self) -> dict[str | None, str]:
        """By the name of the sheet."""
        links = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): posixpath.join("/xl", link.attrib["Target"]) for link in links}
        return {
            sheet.get("name"): posixpath.normpath(targets[link])[1:]
            for sheet in ElementTree.fromstring(self._archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            for attribute, link in sheet.items()
            if attribute.endswith("}id") and link in targets
        }

    def _elements(self, member: str) -> Iterator[bytes]:
        """The rows of a sheet, or the strings that all sheets share, each with whatever lies before it."""
        rest = b""
        with self._archive.open(member) as stream:
            while block := stream.read(max(BLOCK, len(rest) // 2)):
                *whole, rest = _ROW_OR_STRING_END.split(rest + block)
                if max(map(len, [*whole, rest])) > limits.MAX_ROW_BYTES:
                    raise limits.row_too_long(self._label)
                yield from whole

    def _require_size(self, size: int) -> None:
        limits.require_expansion(self._label, size, self._compressed)
        if size > limits.MAX_SHEET_BYTES:
            limit = f"{limits.MAX_SHEET_BYTES >> 30} GiB"
            raise TableTooLarge(f"{self._label} has a sheet over the limit of {limit}", hint="save it as CSV")

    def inspect(self, sheet: str) -> MissingValues:
        """Refuses a sheet that is too large. Gives its errors and its formulas that were never calculated."""
        size = height = width = 0
        may_lack_values = False
        for row in self._elements(self._members[sheet]):
            shared = (self._string_lengths[int(index)] for index in _SHARED_STRING.findall(row))
            if (length := len(row) + sum(shared)) > limits.MAX_ROW_BYTES:
                raise limits.row_too_long(self._label)
            self._require_size(size := size + length)
            if cells := _FILLED_CELL.findall(row):
                letters, number = cells[-1]
                height, width = max(height, int(number)), max(width, _column(letters.decode()) + 1)
            if height * width > limits.MAX_SHEET_CELLS:
                raise TableTooLarge(
                    f"{self._label}: the sheet {sheet!r} spans over the limit of"
                    f" {limits.MAX_SHEET_CELLS:,} cells",
                    hint="look for a stray value far from the table, or save it as CSV",
                )
            may_lack_values = may_lack_values or bool(_ERROR_OR_FORMULA.search(row))
        return self._missing_values(sheet) if may_lack_values else {}

    def _missing_values(self, sheet: str) -> MissingValues:
        """By row and column. calamine gives these cells as empty."""
        found, row = {}, -1
        with self._archive.open(self._members[sheet]) as stream:
            for _, element in ElementTree.iterparse(stream):
                if element.tag.endswith("}row"):
                    row = int(element.get("r", row + 2)) - 1
                    if cells := dict(_without_values(element)):
                        found[row] = cells
                    element.clear()
        return found

    def copy_without_dimensions(self, path: Path) -> Path:
        """Some programs state a sheet's extent wrongly. calamine refuses that, though it needs none."""
        with ZipFile(path, "w") as copy:
            for member in self._archive.namelist():
                with self._archive.open(member) as source, copy.open(member, "w", force_zip64=True) as target:
                    start = source.read(BLOCK)
                    target.write(_DIMENSION.sub(b"", start, 1) if member in self._members.values() else start)
                    shutil.copyfileobj(source, target)
        return path


def _column(letters: str) -> int:
    return reduce(lambda sum, letter: sum * 26 + ord(letter) - 64, letters, 0) - 1


def _without_values(row: ElementTree.Element) -> Iterator[tuple[int, str]]:
    column = -1
    for cell in row:
        letters = cell.get("r", "").rstrip("0123456789")
        column = _column(letters) if letters else column + 1
        value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
        if cell.get("t") == "e" and value:
            yield column, value
        elif formula and not value and cell.get("t") != "str":
            yield column, f"={formula}"
