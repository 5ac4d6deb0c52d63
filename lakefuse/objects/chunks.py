"""A file's bytes as content-defined chunks, under a tree of chunk lists."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple, Protocol

import msgspec
from pyfastcdc import FastCDC

from lakefuse.errors import Corrupt
from lakefuse.objects.model import EMPTY_CONTENT, Content, Id, Reader, Size, Writer, decoder

# Content ids depend on these numbers, so they are part of the format.
MIN_CHUNK = 32 << 10
AVERAGE_CHUNK = 128 << 10
MAX_CHUNK = 384 << 10
_MIN_LIST = 16
_MAX_LIST = 1024

_FIRST_READ = 1 << 20
_LARGEST_READ = 8 << 20
_ZEROS = bytes(MAX_CHUNK)


class Piece(NamedTuple):
    id: bytes
    start: int
    end: int


class ChunkList(NamedTuple):
    ids: list[bytes]
    ends: list[int]


_decode = decoder(list[tuple[Id, Size]], "a chunk list")


def decode_list(data: bytes) -> ChunkList:
    items = _decode(data)
    if not 0 < len(items) <= _MAX_LIST or not all(size for _, size in items):
        raise Corrupt("a chunk list is malformed: it is empty, too long, or names an empty chunk")
    return ChunkList([item[0] for item in items], list(accumulate(item[1] for item in items)))


def _load_list(reader: Reader, list_id: bytes, size: int) -> ChunkList:
    found = reader.load(list_id, decode_list)
    if found.ends[-1] != size:
        raise Corrupt("a chunk list does not add up to the size recorded for it")
    return found


def parts(reader: Reader, content: Content) -> list[Content]:
    """The chunks or lists that a list names."""
    ids, ends = _load_list(reader, content.id, content.size)
    spans = zip(ids, [0, *ends], ends, strict=False)
    return [Content(item, end - start, content.height - 1) for item, start, end in spans]


def pieces(reader: Reader, content: Content, start: int = 0, end: int | None = None) -> Iterator[Piece]:
    """The chunks that overlap a range of a stored file, in order."""
    stop = content.size if end is None else min(end, content.size)

    def below(piece: Piece, height: int) -> Iterator[Piece]:
        if not height:
            yield piece
            return
        ids, ends = _load_list(reader, piece.id, piece.end - piece.start)
        for at in range(bisect_right(ends, start - piece.start), len(ids)):
            begins = piece.start + (ends[at - 1] if at else 0)
            if begins >= stop:
                return
            yield from below(Piece(ids[at], begins, piece.start + ends[at]), height - 1)

    if start < stop and content.source is None:
        yield from below(Piece(content.id, 0, content.size), content.height)


class Readable(Protocol):
    """Bytes to be stored, and what is known about them without reading."""

    @property
    def size(self) -> int: ...

    @property
    def read(self) -> Callable[[int, int], bytes]:
        """Takes an offset and a length."""

    def known_chunk(self, offset: int) -> Piece | None:
        """A stored chunk that the chunker would cut again at this offset."""

    def is_hole(self, offset: int, length: int) -> bool: ...


class PlainBytes(NamedTuple):
    """A `Readable` about which nothing is known in advance."""

    size: int
    read: Callable[[int, int], bytes]

    def known_chunk(self, offset: int) -> Piece | None:
        return None

    def is_hole(self, offset: int, length: int) -> bool:
        return False


def write_bytes(writer: Writer, data: bytes) -> Content:
    return write_content(writer, PlainBytes(len(data), lambda offset, length: data[offset : offset + length]))


def write_content(writer: Writer, file: Readable) -> Content:
    """Store a file. A cut depends only on the bytes since the last cut, so unchanged runs are not read."""
    size = file.size
    if size <= MIN_CHUNK:
        return Content(writer.put_chunk(_read_exactly(file, 0, size)), size) if size else EMPTY_CONTENT
    lists = _ListBuilder(writer)
    chunker = FastCDC(AVERAGE_CHUNK, min_size=MIN_CHUNK, max_size=MAX_CHUNK)
    offset, window, zeros = 0, _FIRST_READ, b""
    while offset < size:
        if known := file.known_chunk(offset):
            lists.add(0, known.id, known.end - offset)
            offset, window = known.end, _FIRST_READ
        elif offset + MAX_CHUNK <= size and file.is_hole(offset, MAX_CHUNK):
            zeros = zeros or writer.put_chunk(_ZEROS)
            lists.add(0, zeros, MAX_CHUNK)
            offset, window = offset + MAX_CHUNK, _FIRST_READ
        else:
            end = min(offset + window, size)
            for chunk in chunker.cut_buf(_read_exactly(file, offset, end - offset)):
                if offset + chunk.length == end < size:
                    break  # The end of the buffer made this cut, not the content.
                lists.add(0, writer.put_chunk(chunk.data), chunk.length)
                offset += chunk.length
                if file.known_chunk(offset):
                    break
            window = min(window * 2, _LARGEST_READ)
    return lists.finish()


def _read_exactly(file: Readable, offset: int, length: int) -> bytes:
    data = file.read(offset, length)
    if len(data) != length:
        raise Corrupt("a file became shorter while it was being stored", hint="try again")
    return data


class _ListBuilder:
    """Cuts lists where an id says so, so that an edit rewrites only the lists around it."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._levels: list[list[tuple[bytes, int]]] = []

    def add(self, height: int, item: bytes, size: int) -> None:
        if height == len(self._levels):
            self._levels.append([])
        held = self._levels[height]
        held.append((item, size))
        if len(held) == _MAX_LIST or (len(held) >= _MIN_LIST and item[0] == 0):
            self._end_list(height)

    def _end_list(self, height: int) -> None:
        held, self._levels[height] = self._levels[height], []
        stored = self._writer.put_meta(msgspec.msgpack.encode(held))
        self.add(height + 1, stored, sum(size for _, size in held))

    def finish(self) -> Content:
        height = 0
        while height < len(self._levels) - 1 or len(self._levels[height]) > 1:
            if self._levels[height]:
                self._end_list(height)
            height += 1
        item, size = self._levels[height][0]
        return Content(item, size, height)
