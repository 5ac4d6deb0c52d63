"""CSV and TSV in a row merge. A cell keeps its quotes, unless it moves to a file of another dialect."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice, repeat, zip_longest
from typing import NamedTuple, cast

from lakefuse.tables.formats.header import find_header
from lakefuse.tables.formats.scan import UNNAMED
from lakefuse.tables.formats.sniffing import EXCEL_HINT
from lakefuse.tables.merging.cells import MergedColumns, Picks, Row, Unmergeable
from lakefuse.tables.merging.files import MergeInput, MergeOutput, Versions
from lakefuse.tables.merging.text import LINE_END, TextFile, TextOutput


class _Syntax(NamedTuple):
    delimiter: str
    quote: str
    escape: str
    padded: bool

    @property
    def cell(self) -> str:
        """A pattern for one cell as it is written."""
        delimiter, quote, escape = map(re.escape, self[:3])
        bare = rf"[^{delimiter}\r\n]*+"
        if not quote:
            return rf"(?s:(?:[^{delimiter}{escape}\r\n]++|{escape}.)*+)" if escape else bare
        inside = f"[^{quote}{escape}]++|{quote}{quote}" + (f"|{escape}." if escape else "")
        return f"(?s:{' *' * self.padded}{quote}(?:{inside})*+{quote}{bare}|{bare})"

    def value(self, cell: str) -> str:
        quote, escape = self.quote, self.escape
        cell = cell.lstrip(" ") if self.padded else cell
        if escape and not quote:
            return re.sub(f"(?s){re.escape(escape)}(.)", r"\1", cell)
        if not (quote and cell.startswith(quote)):
            return cell
        if not escape:
            return cell[1:-1].replace(quote * 2, quote)
        marks = re.escape(quote + escape)
        return re.sub(f"[{marks}]([{marks}])", r"\1", cell[1:-1])

    def spelling(self, value: str) -> str | None:
        """None if it needs quotes, and this dialect has none."""
        quote, escape = self.quote, self.escape
        is_plain = not any(mark and mark in value for mark in (self.delimiter, quote, escape, "\r", "\n"))
        if is_plain and not (self.padded and value.startswith(" ")):
            return value
        if escape and not quote:
            return "".join(escape * (one in f"{self.delimiter}{escape}\r\n") + one for one in value)
        value = value.replace(escape, escape * 2) if escape else value
        return quote + value.replace(quote, (escape or quote) + quote) + quote if quote else None


@cache
def _cell_pattern(syntax: _Syntax) -> re.Pattern[str]:
    return re.compile(f"({syntax.cell}){re.escape(syntax.delimiter)}")


class DelimitedFile(TextFile):
    @cached_property
    def syntax(self) -> _Syntax:
        dialect = self.scan.dialect
        assert dialect is not None
        return _Syntax(dialect.delimiter, dialect.quote, dialect.escape, dialect.padded)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.scan.fields)

    @property
    def form(self) -> Hashable:
        return self.names, self.syntax.delimiter, self.syntax.padded

    def contradicts(self, escape: str) -> bool:
        """Whether it quotes a cell as no program would that has this escape or, with none, never quotes."""
        ends = re.escape(self.syntax.delimiter) + "\r\n"
        doubled = f'""(?:(?<=[^{ends}]"")|[^{ends}])'
        enclosing = f'"(?<![^{ends}]")[^"{ends}]*+(?!"(?![^{ends}]))'
        with self.mapped() as data:
            if escape:
                return bool(data.find(b'\\"') >= 0 or re.search(doubled.encode(), data))
            return b'"' in self.head[1] or bool(re.search(enclosing.encode(), data))

    @cached_property
    def title(self) -> tuple[list[bytes], list[bytes]]:
        """Excel's `sep=` line, which belongs to the dialect, and the other lines above the header."""
        lines = self.head[0].splitlines()
        hints = int(bool(lines and EXCEL_HINT.fullmatch(lines[0].decode())))
        return lines[:hints], [line.rstrip(self.syntax.delimiter.encode()) for line in lines[hints:]]

    def title_rows(self, width: int) -> Iterator[list[str]]:
        """The cells of those other lines. A row that is as wide as the header gets this width, if it can."""
        records = re.findall(rb"(%s)(?:\r\n|\r|\n)" % self._record_pattern, self.head[0])
        for cells in map(self.cells, records[len(self.title[0]) :]):
            fits = len(cells) == len(self.names) > 1 and not any(cells[width:])
            yield (cells + [""] * width)[:width] if fits else cells

    @cached_property
    def numbering(self) -> str | None:
        if self.names[0] != UNNAMED or not self.rows:
            return None
        ends = [self.row(number).values[UNNAMED] for number in (0, self.rows - 1)]
        self.release()
        return UNNAMED if ends in (["0", str(self.rows - 1)], ["1", str(self.rows)]) else None

    @cached_property
    def _record_pattern(self) -> bytes:
        cell, delimiter = self.syntax.cell, re.escape(self.syntax.delimiter)
        return f"{cell}(?:{delimiter}{cell})*+".encode()

    @cached_property
    def head(self) -> tuple[bytes, bytes, bytes]:
        """The lines above the header, the header, and its line end."""
        assert self.scan.dialect is not None
        title = rb"(?:[^\r\n]*+%s){%d}" % (LINE_END, self.scan.dialect.skip)
        pattern = re.compile(b"(%s)(%s)(%s)" % (title, self._record_pattern, LINE_END))
        with self.mapped() as data:
            found = pattern.match(data, len(self.mark))
            assert found is not None
            return found[1], found[2], found[3]

    @cached_property
    def body(self) -> int:
        return len(self.mark) + sum(map(len, self.head))

    def _splittings(self) -> Iterator[tuple[Iterable[list[bytes]], bool]]:
        yield from super()._splittings()
        with self.mapped() as data:  # Some cell holds a line break.
            found = (one[0] for one in re.compile(self._record_pattern + LINE_END).finditer(data, self.body))
            yield iter(lambda: list(islice(found, 8192)), []), True

    def _are_rows(self, records: list[bytes]) -> Sequence[object]:
        layout = f" \t\r\n{self.syntax.delimiter}{self.syntax.quote}".encode()
        rest = list(map(bytes.lstrip, records, repeat(layout)))
        if all(rest):
            return rest
        return [some or self._has_value(record) for some, record in zip(rest, records, strict=True)]

    def _has_value(self, record: bytes) -> bool:
        values = list(map(self.syntax.value, self.cells(record.rstrip(b"\r\n"))))
        return any(values if len(values) == len(self.names) else map(str.strip, values))

    def cells(self, record: bytes) -> list[str]:
        text, syntax = record.decode(), self.syntax
        if (mark := syntax.quote or syntax.escape) and mark in text:
            return _cell_pattern(syntax).findall(text + syntax.delimiter)
        return text.split(syntax.delimiter)

    def row(self, number: int) -> Row:
        return self._row_of(self.record(number), number)

    @property
    def has_row_names(self) -> bool:
        """As R writes it, the header has no cell above the first column."""
        return self.scan.dialect is not None and self.scan.dialect.row_names

    def header(self) -> Row:
        return self._row_of(self.syntax.delimiter.encode() * self.has_row_names + self.head[1], -1)

    def _row_of(self, record: bytes, number: int) -> Row:
        cells = dict(zip_longest(self.names, self.cells(record)[: len(self.names)], fillvalue=""))
        if not (self.syntax.padded or (self.syntax.quote or self.syntax.escape).encode() in record):
            return Row(self, number, dict(cells), cells)
        return Row(self, number, dict(zip(cells, map(self.syntax.value, cells.values()), strict=True)), cells)

    def output(self, layout: MergedColumns, versions: Versions, is_new: bool) -> MergeOutput:
        return _DelimitedOutput(self, layout, versions, is_new)


def share_quoting(files: Sequence[DelimitedFile]) -> None:
    """Only a quote in a cell shows how a file treats quotes. A file with none is read as the others are."""
    unusual = {file.syntax for file in files if file.syntax.escape or not file.syntax.quote}
    if len(unusual) == 1:
        syntax = unusual.pop()
        for file in files:
            if file.syntax == syntax._replace(quote='"', escape="") and not file.contradicts(syntax.escape):
                file.syntax = syntax
            file.release()


class _DelimitedOutput(TextOutput):
    model: DelimitedFile

    def _head(self, versions: Versions) -> bytes:
        files = cast(tuple[DelimitedFile | None, ...], versions)
        title, header, line_end = self.model.head
        base, dest, source = (file.title[1] if file else None for file in files)
        titled = self.model
        if base is not None and dest is not None and files[2] and source not in (base, dest):
            if dest != base:
                raise Unmergeable(f"both sides changed the lines above the header of {self.model.label}")
            titled = files[2]
        if self.layout.columns != self.model.names:
            headers = [file.header() for file in (*files, self.model) if file]
            header = self._spelled({name: row for row in headers for name in row.values}).encode()
            header = header.removeprefix(self.model.syntax.delimiter.encode() * self.model.has_row_names)
        if titled is not self.model or header != self.model.head[1]:
            lines = *self.model.title[0], *self._title(titled, header)
            title = b"".join(line + self.model.line_end for line in lines)
        return title + header + line_end

    def _title(self, file: DelimitedFile, header: bytes) -> Iterator[bytes]:
        """A title is told from a header by its shape, so that must fit the merged file."""
        model, syntax, columns = self.model, self.model.syntax, self.layout.columns or ()
        rows = list(file.title_rows(len(columns)))
        values = [list(map(file.syntax.value, cells)) for cells in rows]
        body = [[model.row(0).values.get(name) or "" for name in columns]] if model.rows else []
        if rows and find_header([*values, list(map(syntax.value, model.cells(header))), *body]) != len(rows):
            raise Unmergeable(f"a line above the header of {model.label} would be taken for the header")
        if file.syntax != syntax:
            rows = [[syntax.spelling(value) or value for value in row] for row in values]
        return (syntax.delimiter.join(cells).encode() for cells in rows)

    def can_copy(self, file: MergeInput, number: int, replaced: int | None) -> bool:
        model = self.model
        assert isinstance(file, DelimitedFile)
        if file.syntax != model.syntax or file.names != self.layout.columns:
            return False
        if replaced is None or model.names != file.names:
            return True
        # Where there are quotes, a cell that did not change may have been given other ones.
        quote = model.syntax.quote.encode()
        return not quote or quote not in file.record(number) + model.record(replaced)

    def _spelled(self, picks: Picks) -> str:
        syntax, cells = self.model.syntax, []
        for name in self.layout.columns or ():
            if (row := picks.get(name)) is None:
                cells.append("")
            elif cast(DelimitedFile, row.file).syntax == syntax:
                cells.append(row.spellings[name])
            elif (spelling := syntax.spelling(row.values[name] or "")) is not None:
                cells.append(" " * (syntax.padded and bool(cells)) + spelling)
            else:
                raise Unmergeable(f"{self.model.label} has no quotes, which a value of {name!r} needs")
        return syntax.delimiter.join(cells)
