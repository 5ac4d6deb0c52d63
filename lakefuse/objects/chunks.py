"""A file's bytes as content-defined chunks, under a tree of chunk lists."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple, Protocol

import msgspec
from pyfastcdc import FastCDC

from lakefuse.errors import Corrupt
from lakefuse.objects.model import (
    EMPTY_CONTENT,
    MAX_HEIGHT,
    Content,
    Id,
    Reader,
    Size,
    Writer,
    chunk_id,
    decoder,
)

# Content ids depend on these numbers, so they are part of the format.
MIN_CHUNK = 32 << 10
AVERAGE_CHUNK = 128 << 10
MAX_CHUNK = 384 << 10
_MIN_LIST = 16
_MAX_LIST = 1024
LOOKAHEAD = 2
"""The chunker sees this many bytes beyond a cut."""

_FIRST_READ = 1 << 20
_LARGEST_READ = 8 << 20
_ZEROS = bytes(MAX_CHUNK)
_ZEROS_ID = chunk_id(_ZEROS)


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


def parts_at(reader: Reader, content: Content, offset: int) -> Iterator[Content]:
    """The lists and the chunk that start at this offset of a stored file, the largest first."""
    while offset < content.size and content.source is None:
        if not offset:
            yield content
        if not content.height:
            return
        ids, ends = _load_list(reader, content.id, content.size)
        at = bisect_right(ends, offset)
        start = ends[at - 1] if at else 0
        content, offset = Content(ids[at], ends[at] - start, content.height - 1), offset - start


def end_of_zeros(reader: Reader, content: Content, start: int, stop: int) -> int:
    """Where the chunks of zeros from `start` end, or else `stop`. A list that repeats is read once."""
    only_zeros = {_ZEROS_ID}

    def below(piece: Piece, height: int) -> int:
        if piece.id in only_zeros:
            return piece.end
        if not height:
            return max(piece.start, start)
        ids, ends = _load_list(reader, piece.id, piece.end - piece.start)
        for at in range(bisect_right(ends, start - piece.start), len(ids)):
            end = piece.start + ends[at]
            if ids[at] not in only_zeros:
                found = below(Piece(ids[at], piece.start + (ends[at - 1] if at else 0), end), height - 1)
                if found < end:
                    return found
            if end >= stop:
                return stop
        if piece.start >= start:
            only_zeros.add(piece.id)
        return piece.end

    return min(below(Piece(content.id, 0, content.size), content.height), stop)


class Readable(Protocol):
    """Bytes to be stored, and what is known about them without reading."""

    @property
    def size(self) -> int: ...

    @property
    def read(self) -> Callable[[int, int], bytes]:
        """Takes an offset and a length."""

    def known_part(self, offset: int, height: int) -> Content | None:
        """A stored chunk, or a list no higher than `height`, that would be made again at this offset."""

    def known_zeros(self, offset: int) -> int:
        """How many bytes from this offset on are known to be zeros."""


class PlainBytes(NamedTuple):
    """A `Readable` about which nothing is known in advance."""

    size: int
    read: Callable[[int, int], bytes]

    def known_part(self, offset: int, height: int) -> Content | None:
        return None

    def known_zeros(self, offset: int) -> int:
        return 0


def write_bytes(writer: Writer, data: bytes) -> Content:
    return write_content(writer, PlainBytes(len(data), lambda offset, length: data[offset : offset + length]))


def write_content(writer: Writer, file: Readable) -> Content:
    """Store a file. A cut depends only on the bytes since the last cut, so unchanged runs are not read."""
    size = file.size
    if size <= MIN_CHUNK:
        return Content(writer.put_chunk(_read_exactly(file, 0, size)), size) if size else EMPTY_CONTENT
    lists = _ListBuilder(writer)
    offset, window, zeros = 0, _FIRST_READ, b""
    while offset < size:
        known = file.known_part(offset, lists.open_height)
        may_be_zeros = known is None or known.height or known.id == _ZEROS_ID
        if may_be_zeros and (count := file.known_zeros(offset) // MAX_CHUNK):
            zeros = zeros or writer.put_chunk(_ZEROS)
            lists.repeat(0, zeros, MAX_CHUNK, count)
            offset, window = offset + count * MAX_CHUNK, _FIRST_READ
        elif known:
            lists.add(known.height, known.id, known.size)
            offset, window = offset + known.size, _FIRST_READ
        else:
            end = min(offset + window, size)
            for chunk in cut(_read_exactly(file, offset, end - offset), is_last=end == size):
                lists.add(0, writer.put_chunk(chunk), len(chunk))
                offset += len(chunk)
                if file.known_part(offset, 0):
                    break
            window = min(window * 2, _LARGEST_READ)
    return lists.finish()


def cut(data: bytes, *, is_last: bool) -> Iterator[memoryview]:
    """Bytes that follow a cut, as chunks. Unless they end their file, what the next bytes decide is left."""
    left = len(data)
    for chunk in FastCDC(AVERAGE_CHUNK, min_size=MIN_CHUNK, max_size=MAX_CHUNK).cut_buf(data):
        left -= chunk.length
        if is_last or left >= LOOKAHEAD:
            yield chunk.data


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

    @property
    def open_height(self) -> int:
        """That of the lowest items that wait for their list to end. A list as high may be added whole."""
        return next((height for height, held in enumerate(self._levels) if held), MAX_HEIGHT)

    def repeat(self, height: int, item: bytes, size: int, count: int) -> None:
        """As `count` calls of `add`. Lists of one repeated item are all alike, so each is made once."""
        while count and self.open_height == height:
            self.add(height, item, size)
            count -= 1
        length = _MAX_LIST if item[0] else _MIN_LIST
        if count >= length:
            stored = self._writer.put_meta(msgspec.msgpack.encode([(item, size)] * length))
            self.repeat(height + 1, stored, size * length, count // length)
        for _ in range(count % length):
            self.add(height, item, size)

    def add(self, height: int, item: bytes, size: int) -> None:
        while height >= len(self._levels):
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
