"""The lines of a text file."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from lakefuse.tables.errors import MalformedTable, NotATable
from lakefuse.tables.formats.limits import MAX_ROW_BYTES, row_too_long, utf8_length
from lakefuse.tables.formats.scan import BLOCK, TableFile
from lakefuse.tables.results import Note
from lakefuse.text import LEGACY, encoding_of

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


@dataclass(frozen=True)
class Text:
    file: TableFile
    encoding: str

    @property
    def notes(self) -> tuple[Note, ...]:
        if self.encoding != LEGACY or self.file.options.encoding:
            return ()
        said = f"{self.file.label} is not UTF-8, and was read as Windows-1252; --encoding names another"
        return (Note(said, "guess"),)

    def open(self, errors: str = "strict") -> io.TextIOWrapper:
        return io.TextIOWrapper(self.file.open(), self.encoding, errors, newline="")

    def lines(self) -> Iterator[str]:
        """Each line with its ending, which may be LF, CRLF or CR."""
        try:
            with self.open() as stream:
                for number, line in enumerate(iter(partial(stream.readline, MAX_ROW_BYTES + 1), ""), 1):
                    if len(line) > MAX_ROW_BYTES // 4 and utf8_length(line) > MAX_ROW_BYTES:
                        raise row_too_long(self.file.label, number)
                    yield line
        except UnicodeError as error:
            raise self._undecodable() from error

    def _undecodable(self) -> MalformedTable:
        line = 1
        with self.open("replace") as stream:
            while (text := stream.readline(BLOCK)) and "\ufffd" not in text:
                line += text.endswith(("\r", "\n"))
        expected = "UTF-8 or Windows-1252" if self.encoding == LEGACY else self.encoding.upper()
        cause = f"bytes that are not {expected.removesuffix('-SIG')}"
        hint = "save the whole file as UTF-8, or name its encoding with --encoding"
        return MalformedTable.at(self.file.label, line, cause, hint)


def as_text(file: TableFile, lines: int | None = None) -> Text:
    """With `lines`, judges the encoding by little more than that many."""
    text = Text(file, encoding_of(_sample(file, lines), file.options.encoding))
    with text.open("replace") as stream:
        start = stream.read(4096).replace(file.options.delimiter or ",", ",")
    if len(_CONTROL.findall(start)) > 1 + len(start) / 50 or start.startswith(("\0", "%PDF-", "‰PNG")):
        raise NotATable(f"{file.label} is not a table: it holds binary data")
    return text


def _sample(file: TableFile, lines: int | None) -> bytes:
    """The first bytes, and the first line that is not ASCII: the rest would fit any encoding."""
    with file.open() as stream:
        start = stream.read(4)
        stream.seek(0)
        while (block := stream.read(BLOCK)) and block.isascii():
            if lines is not None and (lines := lines - block.count(b"\n")) < -1000:
                return start
        block += stream.readline(4 * MAX_ROW_BYTES)
    # A declared encoding is given more to go by. Without one, a line in a second encoding should be refused.
    if not file.options.encoding:
        block = next((line for line in block.splitlines() if not line.isascii()), b"")
    return start + block if start.isascii() else block
