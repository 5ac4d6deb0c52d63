"""Works out how a text file is encoded."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from lakefuse.tables.errors import MalformedTable, NotATable
from lakefuse.tables.formats.scan import TableFile

_BLOCK = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


@dataclass(frozen=True)
class Text:
    file: TableFile
    encoding: str

    @property
    def notes(self) -> tuple[str, ...]:
        guessed = self.encoding == "cp1252"
        return (f"{self.file.label} is not UTF-8, and was read as Windows-1252",) if guessed else ()

    def lines(self) -> Iterator[str]:
        """Each line with its ending, which may be LF, CRLF or CR."""
        try:
            with io.TextIOWrapper(self.file.open(), self.encoding, newline="") as stream:
                yield from stream
        except UnicodeError as error:
            raise self.undecodable() from error

    def undecodable(self) -> MalformedTable:
        with io.TextIOWrapper(self.file.open(), self.encoding, "replace") as stream:
            line = next((number for number, text in enumerate(stream, 1) if "\ufffd" in text), 1)
        expected = "UTF-8 or Windows-1252" if self.encoding == "cp1252" else self.encoding.upper()
        cause = f"bytes that are not {expected.removesuffix('-SIG')}"
        return MalformedTable.at(self.file.label, line, cause, "save the whole file as UTF-8")


def blocks(file: TableFile) -> Iterator[bytes]:
    with file.open() as stream:
        while block := stream.read(_BLOCK):
            yield block


def marked_encoding(start: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None)


def as_text(file: TableFile, lines: int | None = None) -> Text:
    """With `lines`, judges the encoding by little more than that many."""
    start = file.start()
    if marked := marked_encoding(start):
        return Text(file, marked)
    for zeros, others, encoding in (
        (start[1::2], start[::2], "utf-16-le"),
        (start[::2], start[1::2], "utf-16-be"),
    ):
        if zeros.count(0) > len(zeros) / 2 and others.count(0) <= len(others) / 50:
            return Text(file, encoding)
    if len(_CONTROL.findall(start)) > 1 + len(start) / 50 or start.startswith((b"\0", b"%PDF-", b"\x89PNG")):
        raise NotATable(f"{file.label} is not a table: it holds binary data")

    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    valid = invalid = 0
    for block in blocks(file):
        pending = len(decoder.getstate()[0])
        if pending or not block.isascii():
            text = decoder.decode(block)
            valid += len(text) - len(text.encode("ascii", "ignore"))
            invalid += pending + len(block) - len(text.encode()) - len(decoder.getstate()[0])
        if lines is not None and (lines := lines - block.count(b"\n")) < -1000:
            break
    else:
        invalid += len(decoder.getstate()[0])
    if not invalid:
        return Text(file, "utf-8")
    # Windows-1252 forms valid UTF-8 sequences only by rare chance, so this is damaged or mixed UTF-8.
    if valid * 10 > invalid:
        raise Text(file, "utf-8").undecodable()
    return Text(file, "cp1252")
