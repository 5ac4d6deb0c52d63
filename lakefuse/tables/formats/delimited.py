"""CSV and TSV.

Python's `csv` module defines what a file means. DuckDB's far faster reader is given only the files on which
the two agree, and whatever it rejects is read again by Python, which names the line at fault.
"""

from dataclasses import replace

from lakefuse.tables.engine import Engine, literal
from lakefuse.tables.errors import NotATable, reading
from lakefuse.tables.formats.dialect import Dialect
from lakefuse.tables.formats.limits import require_columns
from lakefuse.tables.formats.scan import Field, FileScan, RowFile, TableFile, unique_names
from lakefuse.tables.formats.sniffing import ByteSigns, first_lines, sniff_layout, sniff_quoting
from lakefuse.tables.formats.text import as_text


def scan_delimited(engine: Engine, file: TableFile, format: str | None, head: int | None) -> FileScan | None:
    text = as_text(file, head)
    sample = first_lines(text)
    found = sniff_layout(text, sample, format)
    if found is None:
        return None
    signs = ByteSigns.of(text, found[0], head)
    dialect, doubts = sniff_quoting(text, found[0], signs, head)
    names = dialect.names(text)
    require_columns(file.label, len(names))
    if format is None and len(names) < 2:
        raise NotATable(f"{file.label} is not a table: line {dialect.skip + 1} has no delimiter")
    scan = FileScan(
        tuple(map(Field, unique_names(names))),
        "",
        text.notes + found[1] + doubts,
        grid=True,
        crlf=sample[dialect.skip].endswith("\r\n"),
        file=file,
        encoding=text.encoding,
        dialect=dialect,
    )

    def in_python() -> FileScan:
        with reading(file.label):
            spool = RowFile(engine, dialect.rows(text), head, grid=True)
        return replace(scan, query=spool.query(len(names)), rows=spool.rows)

    is_plain = dialect == Dialect(dialect.delimiter) and text.encoding.startswith("utf-8")
    # DuckDB drops a space beside a quote, and drops a very long last line, both without a word.
    if head is None and is_plain and not (signs.spaced_quote or signs.long_line):
        return replace(scan, query=_fast_query(engine, file, dialect, len(names)), fallback=in_python)
    return in_python()


def _fast_query(engine: Engine, file: TableFile, dialect: Dialect, width: int) -> str:
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return (
        f"SELECT * FROM read_csv({engine.file(file.path)}, auto_detect = false, header = true,"
        f" delim = {literal(dialect.delimiter)}, quote = '\"', escape = '\"', strict_mode = true,"
        f" compression = 'none', hive_partitioning = false, columns = {{{columns}}})"
    )
