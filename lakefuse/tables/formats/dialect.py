"""How a delimited file is split into rows and cells. Python's `csv` module defines each dialect."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING

from lakefuse.tables.errors import MalformedTable
from lakefuse.tables.formats.header import filled
from lakefuse.tables.formats.limits import MAX_ROW_BYTES, row_too_long, utf8_length
from lakefuse.units import counted

if TYPE_CHECKING:
    from _csv import Reader

    from lakefuse.tables.formats.text import Text


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'  # Empty if nothing quotes a cell.
    escape: str = ""  # Empty if a quote inside a cell is written twice.
    skip: int = 0  # Lines above the header.
    padded: bool = False  # A space follows each delimiter.
    row_names: bool = False  # As R writes it, the header has no cell above the first column.

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> "Reader":
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        return csv.reader(
            self._with_doubled_quotes(lines) if self.quote and self.escape else lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=None if self.quote else self.escape or None,
            skipinitialspace=self.padded,
            strict=strict,
        )

    def _with_doubled_quotes(self, lines: Iterable[str]) -> Iterator[str]:
        """Spark escapes only within quotes. The `csv` module would take the backslash out of `C:\\dir`."""
        delimiter, quote, escape = map(re.escape, (self.delimiter, self.quote, self.escape))
        opening = f"(?:^|{delimiter}){' *' * self.padded}{quote}"
        cell = re.compile(f"({opening})((?:[^{quote}{escape}]++|{escape}.|{quote}{quote})*+)({quote}?)", re.S)
        escaped = re.compile(f"{escape}([{quote}{escape}])")
        is_open = False

        def rewritten(found: re.Match[str]) -> str:
            nonlocal is_open
            is_open = not found[3]
            inside = escaped.sub(lambda pair: pair[1] * (1 + (pair[1] == self.quote)), found[2])
            return found[1] + inside + found[3]

        for line in lines:
            yield cell.sub(rewritten, self.quote + line)[1:] if is_open else cell.sub(rewritten, line)

    def names(self, text: "Text") -> list[str]:
        return [""] * self.row_names + [name.strip() for name in next(self._records(text))[1]]

    def rows(self, text: "Text") -> Iterator[list[str]]:
        """Those below the header. A row of bare delimiters is an empty list."""
        names = self.names(text)
        width = len(names)
        for line, row in islice(self._records(text), 1, None):
            if len(row) != width:
                if not filled(row):
                    if len(row) > 1 or width == 1:
                        yield []
                    continue
                if any(row[width:]) or any(names[len(row) :]):
                    hint = (
                        f"put quotes around cells that hold {self.delimiter!r}"
                        if len(row) > width
                        else "the row may be cut short; write a delimiter even before an empty cell"
                    )
                    cause = f"the row has {counted(len(row), 'cell')}, but the header has {width}"
                    raise MalformedTable.at(text.file.label, line, cause, hint)
            yield row

    def _records(self, text: "Text") -> Iterator[tuple[int, list[str]]]:
        """Each record from the header on, with the line on which it starts."""
        line, length = self.skip + 1, 0

        def measured(lines: Iterator[str]) -> Iterator[str]:
            nonlocal length
            # Pasting files side by side leaves their byte-order marks before later names.
            for one in chain([next(lines, "").replace("\ufeff", "")], lines):
                if (length := length + utf8_length(one)) > MAX_ROW_BYTES:
                    raise row_too_long(text.file.label, line)
                yield one

        reader = self.reader(measured(islice(text.lines(), self.skip, None)))
        try:
            for row in reader:
                yield line, row
                line, length = self.skip + reader.line_num + 1, 0
        except csv.Error as error:
            closed = "expected after" in str(error)
            cause = "text follows the closing quote of a cell" if closed else "a quote is never closed"
            hint = (
                'put the whole cell in quotes, and write each quote inside it as "";'
                " or give --quote '' if quotes are plain text in this file"
            )
            raise MalformedTable.at(text.file.label, line, cause, hint) from error
