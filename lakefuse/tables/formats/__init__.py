"""One reader for each format. Each turns a file into a `FileScan`."""

import gzip
import zlib
from dataclasses import replace
from pathlib import Path

from lakefuse.tables.engine import Engine
from lakefuse.tables.errors import MalformedTable, NotATable, reading
from lakefuse.tables.formats.delimited import scan_delimited
from lakefuse.tables.formats.jsonlines import scan_json_lines
from lakefuse.tables.formats.live_rows import write_live_rows
from lakefuse.tables.formats.parquet import scan_parquet
from lakefuse.tables.formats.scan import FileScan, TableFile
from lakefuse.tables.formats.workbook import scan_workbook
from lakefuse.tables.options import ReadOptions
from lakefuse.tables.source import LoggedFiles, TablePart, format_of

_GZIP = b"\x1f\x8b"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def scan_part(
    engine: Engine, part: TablePart, label: str, options: ReadOptions, head: int | None = None
) -> FileScan | None:
    """None for a file with nothing in it. With `head`, rows after that many may be left out."""
    with reading(label):
        if isinstance(part.content, LoggedFiles):
            rows, notes = write_live_rows(engine, part.content, label, head)
            scan = scan_parquet(engine, TableFile(rows, label, options), head)
            return replace(scan, notes=(*notes, *scan.notes))
        path = part.content if isinstance(part.content, Path) else engine.copy(part.content.read())
        try:
            return _scan(engine, TableFile(path, label, options), format_of(part.name), head)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise MalformedTable(f"{label}: its gzip data is damaged or cut short ({error})") from error


def _scan(engine: Engine, file: TableFile, format: str | None, head: int | None) -> FileScan | None:
    if not file.path.is_file():  # A pipe, as from `<(command)`, can be read only once.
        if file.path.is_char_device() or file.path.is_block_device():
            raise NotATable(f"{file.label} is a device")
        file = file.copied(engine)
    start = file.start()
    if start.startswith(_GZIP):
        file = replace(file, gzipped=True)
        start = file.start()
        if head is None or format in ("parquet", "xlsx", None):
            file = file.copied(engine)
    if not start:
        return None
    if start.startswith(_OLD_OFFICE):
        raise NotATable(
            f"{file.label} is an old or password-protected Office file", hint="save it as xlsx or CSV"
        )
    if format == "parquet" or (start.startswith(b"PAR1") and b"\0" in start):
        return scan_parquet(engine, file, head)
    if format == "xlsx" or start.startswith(b"PK\x03\x04"):
        return scan_workbook(engine, file, head)
    if format == "jsonl" or (format is None and start.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"["))):
        return scan_json_lines(engine, file, head)
    return scan_delimited(engine, file, format, head)
