"""Text files as records of bytes, so that a row which nobody changed is copied and never rewritten."""

import codecs
import mmap
import os
import re
import shutil
from abc import abstractmethod
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from io import BytesIO
from itertools import accumulate, compress, repeat
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lakefuse.tables.merging.cells import MergedColumns, Picks, Row, Unmergeable
from lakefuse.tables.merging.files import MergeInput, MergeOutput, Versions

_BLOCK = 128 << 10
"""Small, so that its lines stay in the processor's cache, and other threads soon get their turn."""
LINE_END = rb"(?:\r\n|\r|\n|\Z)"


class _Records(NamedTuple):
    """Where each row starts and ends, and a hash of its bytes. Blank lines lie between them."""

    starts: "array[int]"
    ends: "array[int]"
    digests: "array[int]"


class TextFile(MergeInput):
    """Read as UTF-8. A file in another encoding is converted, and its merged copy converted back."""

    @cached_property
    def encoding(self) -> str:
        """A codec that leaves a byte-order mark in the text, so that it is copied like the rest."""
        name = codecs.lookup(self.scan.encoding or "utf-8").name.removesuffix("-sig")
        if name in ("utf-16", "utf-32"):
            with self.path.open("rb") as stream:
                return f"{name}-{'le' if stream.read(2) == codecs.BOM_LE else 'be'}"
        return name

    @cached_property
    def _as_utf8(self) -> Path:
        return self.recoded(self.path, self.encoding, "utf-8")

    def recoded(self, path: Path, old: str, new: str) -> Path:
        if old == new:
            return path
        copy = self.engine.new_file()
        with (
            path.open(encoding=old, newline="") as source,
            copy.open("w", encoding=new, newline="") as target,
        ):
            shutil.copyfileobj(source, target)
        return copy

    @cached_property
    def stream(self) -> BinaryIO:
        return self._as_utf8.open("rb")

    @cached_property
    def size(self) -> int:
        return self._as_utf8.stat().st_size

    def release(self) -> None:
        if stream := self.__dict__.pop("stream", None):
            stream.close()

    def slice(self, start: int, stop: int) -> bytes:
        return os.pread(self.stream.fileno(), stop - start, start)

    def mapped(self) -> mmap.mmap:
        return mmap.mmap(self.stream.fileno(), 0, access=mmap.ACCESS_READ)

    @cached_property
    def mark(self) -> bytes:
        return codecs.BOM_UTF8 if self.slice(0, 3) == codecs.BOM_UTF8 else b""

    @cached_property
    def line_end(self) -> bytes:
        with self.mapped() as data:
            found = re.compile(LINE_END).search(data, max(self.body - 2, 0))
            return (found and found[0]) or b"\n"

    @property
    def body(self) -> int:
        """Where its rows may start."""
        return len(self.mark)

    @cached_property
    def records(self) -> _Records:
        for batches, may_be_blank in self._splittings():
            bounds, digests, filled = array("q", [self.body]), array("q"), bytearray()
            for batch in batches:
                bounds.fromlist(list(accumulate(map(len, batch), initial=bounds.pop())))
                digests.fromlist(list(map(hash, map(bytes.rstrip, batch, repeat(b"\r\n")))))
                filled.extend(map(bool, self._are_rows(batch)) if may_be_blank else ())
            found = _Records(bounds[:-1], bounds[1:], digests)
            if may_be_blank:
                found = _Records(*(array("q", compress(numbers, filled)) for numbers in found))
            if len(found.starts) == self.rows:
                return found
        raise Unmergeable(f"the rows of {self.label} cannot be told apart for certain")

    @property
    def form(self) -> Hashable:
        """Equal for two files in which equal bytes are equal rows."""
        return None

    def _lines(self) -> Iterator[list[bytes]]:
        self.stream.seek(self.body)
        blocks = iter(lambda: self.stream.read(_BLOCK) + self.stream.readline(), b"")
        # `readlines` is the quicker, but knows only LF.
        return (block.splitlines(True) if b"\r" in block else BytesIO(block).readlines() for block in blocks)

    def _splittings(self) -> Iterator[tuple[Iterable[list[bytes]], bool]]:
        """Ways to cut the body into records, the quickest first, each with whether some may be blank.

        A wrong way always finds more rows than there are.
        """
        yield self._lines(), False
        yield self._lines(), True

    @abstractmethod
    def _are_rows(self, records: list[bytes]) -> Sequence[object]:
        """For each record, a value that is false if it is blank."""

    def record(self, number: int) -> bytes:
        """Without its line end."""
        return self.slice(self.records.starts[number], self.records.ends[number]).rstrip(b"\r\n")

    @abstractmethod
    def row(self, number: int) -> Row: ...


def share_encoding(dest: Iterable[TextFile], source: Iterable[TextFile]) -> None:
    """A file that is all ASCII shows no encoding, so it takes that of the rows that come to it."""
    ascii = b"a,\n"
    others = {file.encoding for file in source} - {"utf-8"}
    if len(others) == 1 and ascii.decode().encode(encoding := others.pop()) == ascii:
        for file in dest:
            blocks = (file.slice(at, at + _BLOCK) for at in range(0, file.size, _BLOCK))
            if file.encoding == "utf-8" and all(map(bytes.isascii, blocks)):
                file.encoding = encoding
            file.release()


def _end_length(data: bytes) -> int:
    """Of its last line end. A file may mix them."""
    return 2 if data.endswith(b"\r\n") else int(data.endswith((b"\n", b"\r")))


class TextOutput(MergeOutput):
    model: TextFile

    def __init__(self, model: TextFile, layout: MergedColumns, versions: Versions, is_new: bool) -> None:
        super().__init__(model, layout, is_new)
        self._path = model.engine.new_file()
        self._file = self._path.open("wb")
        self._copied = model.size if is_new else model.body
        self._tail = b""
        self._freed_end = b""
        """The line end of the row just skipped, which a row in its place takes over."""
        self._file.write(model.mark)
        self._put(self._head(versions))

    def _head(self, versions: Versions) -> bytes:
        return b""

    @abstractmethod
    def _spelled(self, picks: Picks) -> str: ...

    def read(self, file: MergeInput, numbers: Sequence[int]) -> list[Row]:
        assert isinstance(file, TextFile)
        return list(map(file.row, numbers))

    def _put(self, data: bytes) -> None:
        if data:
            self._file.write(data)
            self._tail = (self._tail + data[-2:])[-2:]

    def _put_record(self, record: bytes) -> None:
        is_open = bool(self._tail) and not _end_length(self._tail)
        self._put(self.model.line_end * is_open + record + (self._freed_end or self.model.line_end))
        self._freed_end = b""

    def _copy_until(self, stop: int) -> None:
        for start in range(self._copied, stop, _BLOCK):
            self._put(self.model.slice(start, min(start + _BLOCK, stop)))
        self._copied = stop

    def _keep(self, start: int, stop: int) -> None:
        self._copy_until(self.model.records.ends[stop - 1])
        self._freed_end = b""

    def skip(self) -> None:
        self._copy_until(self.model.records.starts[self._next])
        self._copied = self.model.records.ends[self._next]
        last = self.model.slice(self._copied - 2, self._copied)
        self._freed_end = last[len(last) - _end_length(last) :]
        super().skip()

    def _copy(self, file: MergeInput, number: int) -> None:
        assert isinstance(file, TextFile)
        self._put_record(file.record(number))

    def _write(self, picks: Picks) -> None:
        self._put_record(self._spelled(picks).encode())

    def _finish(self) -> Path:
        model = self.model
        with self._file:
            self._copy_until(model.size)
            was_open = model.slice(model.size - 1, model.size) not in b"\r\n"
            if was_open:
                self._file.truncate(self._file.tell() - _end_length(self._tail))
        try:
            return model.recoded(self._path, "utf-8", model.encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise Unmergeable(f"{model.label} is in {model.encoding}, which has no {character!r}") from None
