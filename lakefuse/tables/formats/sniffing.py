"""Works out the dialect of a delimited file, as far as the user has not declared it."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from lakefuse.tables.errors import TableError
from lakefuse.tables.formats.dialect import Dialect
from lakefuse.tables.formats.header import SAMPLE_ROWS, filled, find_header, header_notes
from lakefuse.tables.formats.scan import BLOCK
from lakefuse.tables.formats.text import Text
from lakefuse.tables.results import Note

_DELIMITERS = ",;\t|"
EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]*')
_ESCAPED = re.compile(rb'\\(?:"|\\[^"\r\n\\]*+")')
"""Within quotes, Spark doubles a backslash too."""
_SAMPLE_LENGTH = 4 << 20
_NOT_QUOTE_OR_NEWLINE = bytes(set(range(256)) - set(b'"\r\n'))

Notes = tuple[Note, ...]


def _guess(text: str) -> Notes:
    return (Note(text, "guess"),)


def first_lines(text: Text) -> list[str]:
    sample, room = [], _SAMPLE_LENGTH
    for line in islice(text.lines(), SAMPLE_ROWS):
        sample.append(line[:room].replace("\ufeff", ""))
        if (room := room - len(line)) <= 0:
            break
    return sample


def sniff_layout(text: Text, sample: list[str], format: str | None) -> tuple[Dialect, Notes] | None:
    """Takes the delimiter that gives the most rows of the header's width. None for a blank file."""
    label, declared = text.file.label, text.file.options
    hint = EXCEL_HINT.fullmatch(sample[0]) if sample else None
    lines = ["\n", *sample[1:]] if hint else sample
    usual = "\t" if format == "tsv" else ","
    quote, escape = '"' if declared.quote is None else declared.quote, declared.escape or ""
    candidates = []
    for delimiter in declared.delimiter or (hint[1] if hint else _DELIMITERS):
        dialect = Dialect(delimiter, quote, escape)
        starts, rows = _leniently(lines, dialect)
        index = find_header(rows)
        if index is None:
            continue
        header, *body = rows[index:]
        padded = any(header[1:]) and all(name.startswith(" ") for name in header[1:] if name)
        dialect = replace(dialect, skip=starts[index], padded=padded)
        if padded:
            header, *body = _leniently(lines[starts[index] :], dialect)[1]
        body = [row for row in body if filled(row)]
        if _has_row_names(dialect, lines[dialect.skip :], header, body):
            dialect, header = replace(dialect, row_names=True), ["", *header]
        share = (1 + sum(len(row) == len(header) for row in body)) / sum(1 for row in rows if filled(row))
        # In a list of one column, a rare delimiter inside the values must not turn the header into a title.
        plausible = len(header) > 1 and (delimiter == usual or share >= 0.5 or len(header) > 2)
        # A delimiter that lies within quotes leaves half of them in a name.
        fit = (share, not any(name.count('"') % 2 for name in header)) if plausible else ()
        # A comma and a space may well be part of a name, as in `price, EUR`.
        rank = (fit, plausible and (delimiter == usual == "\t", not padded, len(header)), delimiter == usual)
        candidates.append((rank, dialect, header_notes(label, "line", rows[: index + 1], starts[index] + 1)))
    if not candidates:
        return None
    (rank, dialect, notes), *others = sorted(candidates, key=lambda candidate: candidate[0], reverse=True)
    if others and rank[0] and others[0][0][0] == rank[0] and not dialect.delimiter == usual == "\t":
        both = f"{dialect.delimiter!r} and {others[0][1].delimiter!r}"
        notes += _guess(
            f"{label}, line {dialect.skip + 1}: {both} both fit as the delimiter;"
            " the first was used, and --delimiter chooses"
        )
    return dialect, notes


def _leniently(lines: Iterable[str], dialect: Dialect) -> tuple[list[int], list[list[str]]]:
    """The rows, and how many lines lie above each."""
    reader = dialect.reader(lines, strict=False)
    starts, rows = [0], []
    try:
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num)
    except csv.Error:
        rows.append(["?"])  # The strict reader will report it.
    return starts, rows


def _has_row_names(dialect: Dialect, lines: list[str], header: list[str], body: list[list[str]]) -> bool:
    """R's `write.table` quotes the names of rows and columns. Without quotes, its files have tabs."""
    # Not all rows need fit, since how quotes are escaped is not yet known.
    if not body or sum(len(row) == len(header) + 1 for row in body) < len(body) / 2:
        return False
    is_quoted = all(line.startswith('"') for line in lines[:2])
    is_from_r = is_quoted or (dialect.delimiter == "\t" and len(header) > 1)
    return is_from_r and any(row[-1] for row in body) and len({row[0] for row in body}) == len(body)


@dataclass
class ByteSigns:
    """What a quick pass over the bytes shows, so that few files have to be parsed twice."""

    quote: bool = False
    escaped_quote: bool = False
    odd_line: bool = False  # A line with an odd number of quotes.
    spaced_quote: bool = False
    long_line: bool = False

    @staticmethod
    def of(text: Text, dialect: Dialect, head: int | None) -> "ByteSigns":
        signs = ByteSigns()
        spaced = (b'" ', b'\n "', b'\r "', dialect.delimiter.encode() + b' "')
        for block, is_cut in islice(_whole_lines(text), None if head is None else 16):
            signs.long_line |= is_cut
            if b'"' in block:
                signs.quote = True
                signs.escaped_quote |= b"\\" in block and bool(_ESCAPED.search(block))
                signs.odd_line |= b'"' in block.translate(None, _NOT_QUOTE_OR_NEWLINE).replace(b'""', b"")
                signs.spaced_quote |= block.startswith(b' "') or any(pattern in block for pattern in spaced)
        return signs


def _whole_lines(text: Text) -> Iterator[tuple[bytes, bool]]:
    """Blocks in UTF-8, each with whether its last line was too long to finish."""
    with text.file.open() if text.encoding.startswith("utf-8") else text.open("replace") as stream:
        while block := stream.read(BLOCK):
            rest = stream.readline(BLOCK)
            block += rest  # type: ignore[operator]
            yield block.encode() if isinstance(block, str) else block, len(rest) == BLOCK


def sniff_quoting(text: Text, usual: Dialect, signs: ByteSigns, head: int | None) -> tuple[Dialect, Notes]:
    """Tries the other ways in which programs write a quote inside a cell, on the whole file."""
    label, declared = text.file.label, text.file.options

    def read(dialect: Dialect) -> tuple[int, int] | None:
        """The number of rows and a hash of them, if the dialect fits."""
        count = digest = 0
        try:
            for row in islice(dialect.rows(text), None if head is None else max(head, SAMPLE_ROWS)):
                count, digest = count + 1, hash((digest, *row))
        except TableError:
            return None
        return count, digest

    if usual.quote != '"':
        return usual, ()
    if (
        signs.escaped_quote
        and declared.escape is None
        and (other := read(spark := replace(usual, escape="\\")))
    ):
        if (rows := read(usual)) is None:
            return spark, ()
        if rows != other:
            doubt = "a backslash within quotes may be text or an escape"
            return usual, _guess(
                f"{label}: {doubt}; it was read as text, and --escape '\\' reads it as Spark does"
            )
    is_tsv = usual.delimiter == "\t"
    if declared.quote or not (signs.odd_line or (signs.quote and is_tsv and read(usual) is None)):
        return usual, ()
    plain = replace(usual, quote="")
    if (other := read(plain)) is None or ((rows := read(usual)) is None and not is_tsv):
        return usual, ()
    if rows is not None and rows[0] == other[0]:
        return usual, ()
    doubt = (
        "its quotes may be text, or may join several lines into one row"
        if rows
        else "its quotes do not pair up"
    )
    # Many programs write TSV with no quoting. Every line of a real cell would not have as many tabs as a row.
    if is_tsv and (rows is None or len(usual.names(text)) > 1):
        return plain, _guess(
            f"{label}: {doubt}; they were read as text, and --quote '\"' or --quote '' chooses"
        )
    return usual, _guess(f"{label}: {doubt}; the lines were joined, and --quote '' reads each as a row")
