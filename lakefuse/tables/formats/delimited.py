"""CSV and TSV.

Python's `csv` module defines what a file means. DuckDB's far faster reader is given only the files on which
the two agree, and whatever it rejects is read again by Python, which names the line at fault.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from lakefuse.tables.engine import Engine, literal
from lakefuse.tables.errors import MalformedTable, NotATable, reading
from lakefuse.tables.formats.header import SAMPLE_ROWS, filled, find_header, title_note
from lakefuse.tables.formats.scan import Field, Scan, Spool, TableFile, unique_names
from lakefuse.tables.formats.text import Text, as_text, blocks
from lakefuse.units import counted

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]*')
_LONGEST_CELL = 1 << 27


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    skip: int = 0  # Lines above the header.
    padded: bool = False  # A space follows each delimiter.


def scan_delimited(engine: Engine, file: TableFile, format: str | None, head: int | None) -> Scan | None:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    text = as_text(file, head)
    sample = list(islice(text.lines(), SAMPLE_ROWS))
    found = _sniff(sample, format, file.label)
    if found is None:
        return None
    dialect, notes = found
    names = [name.strip() for name in next(_records(text, dialect))[1]]
    if format is None and len(names) < 2:
        raise NotATable(f"{file.label} is not a table: line {dialect.skip + 1} has no delimiter")

    fields = tuple(Field(name) for name in unique_names(names))
    scan = Scan(fields, "", text.notes + notes, grid=True, crlf=sample[dialect.skip].endswith("\r\n"))

    def in_python() -> Scan:
        with reading(file.label):
            spool = Spool(engine, _rows(text, dialect, names), head, grid=True)
        return replace(scan, query=spool.query(len(names)), rows=spool.rows)

    if head is None and _duckdb_agrees(text, dialect):
        return replace(scan, query=_fast_query(engine, file, dialect, len(names)), fallback=in_python)
    return in_python()


def _sniff(sample: list[str], format: str | None, label: str) -> tuple[_Dialect, tuple[str, ...]] | None:
    """Takes the delimiter that gives the most rows of the header's width."""
    hint = _EXCEL_HINT.fullmatch(sample[0]) if sample else None
    lines = ["\n", *sample[1:]] if hint else sample
    usual = "\t" if format == "tsv" else ","
    candidates = []
    for delimiter in hint[1] if hint else _DELIMITERS:
        starts, rows = _leniently(lines, delimiter)
        index = find_header(rows)
        if index is None:
            continue
        header = rows[index]
        padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:] if name)
        padded = padded and any(header[1:])
        if padded:
            header, *body = _leniently(lines[starts[index] :], delimiter, padded=True)[1]
        else:
            body = rows[index + 1 :]
        fitting = 1 + sum(len(row) == len(header) for row in body if filled(row))
        share = fitting / sum(1 for row in rows if filled(row))
        # In a list of one column, a rare delimiter inside the values must not turn the header into a title.
        plausible = len(header) > 1 and (delimiter == usual or share >= 0.5 or len(header) > 2)
        # A delimiter that lies within quotes leaves half of them in a name.
        fit = (share, not any(name.count('"') % 2 for name in header)) if plausible else ()
        # A comma and a space may well be part of a name, as in `price, EUR`.
        rank = (fit, plausible and (delimiter == usual == "\t", not padded, len(header)), delimiter == usual)
        notes = title_note(label, "line", rows[:index], starts[index] + 1)
        candidates.append((rank, _Dialect(delimiter, starts[index], padded), notes))
    if not candidates:
        return None
    (rank, dialect, notes), *others = sorted(candidates, key=lambda candidate: candidate[0], reverse=True)
    if others and rank[0] and others[0][0][0] == rank[0] and not dialect.delimiter == usual == "\t":
        both = f"{dialect.delimiter!r} and {others[0][1].delimiter!r}"
        notes += (f"{label}, line {dialect.skip + 1}: {both} both fit as the delimiter; the first was used",)
    return dialect, notes


def _leniently(
    lines: Iterable[str], delimiter: str, padded: bool = False
) -> tuple[list[int], list[list[str]]]:
    """The rows, and how many lines lie above each."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded)
    starts, rows = [0], []
    try:
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num)
    except csv.Error:
        rows.append(["?"])  # The strict reader will report it.
    return starts, rows


def _records(text: Text, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each record from the header on, with the line on which it starts."""
    lines = islice(text.lines(), dialect.skip, None)
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=dialect.padded, strict=True)
    line = dialect.skip + 1
    try:
        for row in reader:
            yield line, row
            line = dialect.skip + reader.line_num + 1
    except csv.Error as error:
        closed = "expected after" in str(error)
        cause = "text follows the closing quote of a cell" if closed else "a quote is never closed"
        hint = 'put the whole cell in quotes, and write each quote inside it as ""'
        raise MalformedTable.at(text.file.label, line, cause, hint) from error


def _rows(text: Text, dialect: _Dialect, names: list[str]) -> Iterator[list[str]]:
    width = len(names)
    for line, row in islice(_records(text, dialect), 1, None):
        if len(row) != width:
            if not filled(row):
                if len(row) > 1 or width == 1:
                    yield []  # Counted, and reported, as a blank row.
                continue
            if any(row[width:]) or any(names[len(row) :]):
                hint = (
                    f"put quotes around cells that hold {dialect.delimiter!r}"
                    if len(row) > width
                    else "the row may be cut short; write a delimiter even before an empty cell"
                )
                cause = f"the row has {counted(len(row), 'cell')}, but the header has {width}"
                raise MalformedTable.at(text.file.label, line, cause, hint)
        yield row


def _duckdb_agrees(text: Text, dialect: _Dialect) -> bool:
    if dialect.skip or dialect.padded or not text.encoding.startswith("utf-8"):
        return False
    # DuckDB drops a space beside a quote, and with it some quotes that are part of the text.
    doubtful = (b'" ', b'\n "', b'\r "', dialect.delimiter.encode() + b' "')
    tail = b"\n"
    for block in blocks(text.file):
        if b'"' in block or b'"' in tail:
            joined = tail + block
            if any(pattern in joined for pattern in doubtful):
                return False
        tail = block[-2:]
    return True


def _fast_query(engine: Engine, file: TableFile, dialect: _Dialect, width: int) -> str:
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return (
        f"SELECT * FROM read_csv({engine.file(file.path)}, auto_detect = false, header = true,"
        f" delim = {literal(dialect.delimiter)}, quote = '\"', escape = '\"', strict_mode = true,"
        f" compression = 'none', hive_partitioning = false, columns = {{{columns}}})"
    )
