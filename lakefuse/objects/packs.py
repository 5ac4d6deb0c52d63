"""The pack format: objects end to end, then an index, then a trailer."""

import os
import struct
import threading
from enum import IntEnum
from typing import Annotated, NamedTuple

import msgspec
import zstandard

from lakefuse.errors import Corrupt, InvalidValue
from lakefuse.objects.model import Size, chunk_id, hasher, meta_id
from lakefuse.platform.buffers import joined

MAX_OBJECT = 64 << 20
PACK_SIZE = 16 << 20
"""A pack ends with the object that takes it past this."""

_RAW, _ZSTD = b"\0", b"\1"
_RECORD = struct.Struct(">32sI")
_TRAILER = struct.Struct(">IB4s")
TRAILER_BYTES = _TRAILER.size
_MAGIC = b"LFP1"
_checksum = hasher("pack index")


class Kind(IntEnum):
    DATA = 0
    META = 1
    COLLECTED = 2
    """An index with no bytes: these chunks were removed on purpose."""


class Pack(msgspec.Struct, array_like=True, frozen=True, weakref=True):
    """Ids are random, so a pack written again never takes the name of one that is being deleted."""

    id: Annotated[bytes, msgspec.Meta(min_length=16, max_length=16)]
    kind: Kind
    size: Size
    count: Size

    @property
    def index_start(self) -> int:
        return self.size - self.count * _RECORD.size - 32 - _TRAILER.size


class Placed(NamedTuple):
    id: bytes
    offset: int
    length: int


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


def encode_object(data: bytes | memoryview) -> bytes:
    if len(data) > MAX_OBJECT:
        raise InvalidValue(f"one object of {len(data)} bytes exceeds the limit of {MAX_OBJECT}")
    packed = _codecs.compress(data)
    return _ZSTD + packed if len(packed) < len(data) * 0.9 else _RAW + data


def decode_object(stored: bytes | memoryview, object_id: bytes, kind: Kind) -> bytes | memoryview:
    """An object's bytes, checked against its id."""
    data: bytes | memoryview = memoryview(stored)[1:]
    if stored[:1] == _ZSTD:
        try:
            if 0 <= zstandard.frame_content_size(data) <= MAX_OBJECT:
                data = _codecs.decompress(data)
        except zstandard.ZstdError:
            data = b""
    if stored[:1] not in (_RAW, _ZSTD) or (meta_id if kind is Kind.META else chunk_id)(data) != object_id:
        raise Corrupt(f"object {object_id.hex()[:16]} does not match its hash")
    return data


def build_pack(kind: Kind, objects: dict[bytes, bytes]) -> tuple[Pack, bytes | memoryview]:
    """A pack of objects, given by id in their encoded form."""
    pack_id = os.urandom(16)
    index = b"".join([_RECORD.pack(object_id, len(stored)) for object_id, stored in objects.items()])
    trailer = _TRAILER.pack(len(objects), kind, _MAGIC)
    # Much metadata comes from very many staged files, which leave no memory for spare buffers.
    join = joined if kind is Kind.DATA else b"".join
    data = join([*objects.values(), index, _checksum(pack_id + index + trailer), trailer])
    return Pack(pack_id, kind, len(data), len(objects)), data


def pack_of(pack_id: bytes, size: int, trailer: bytes) -> Pack:
    """For a stored pack that no journal describes."""
    try:
        count, kind, _ = _TRAILER.unpack(trailer)
        return Pack(pack_id, Kind(kind), size, count)
    except (struct.error, ValueError):
        raise Corrupt(f"the index of pack {pack_id.hex()} is damaged") from None


def decode_index(pack: Pack, tail: bytes) -> list[Placed]:
    """Where each object lies, from the pack's bytes from `index_start` on."""
    end = pack.count * _RECORD.size
    index, checksum, trailer = tail[:end], tail[end : end + 32], tail[end + 32 :]
    if checksum != _checksum(pack.id + index + trailer) or len(trailer) != _TRAILER.size:
        raise Corrupt(f"the index of pack {pack.id.hex()} is damaged")
    placed, offset = [], 0
    for object_id, length in _RECORD.iter_unpack(index):
        placed.append(Placed(object_id, offset, length))
        offset += length
    if offset != pack.index_start or _TRAILER.unpack(trailer) != (pack.count, pack.kind, _MAGIC):
        raise Corrupt(f"pack {pack.id.hex()} is not what the journal recorded")
    return placed


class PackList:
    """A repo's packs, as its journal records them."""

    def __init__(self) -> None:
        self.recorded: list[Pack] = []
        """In the order of the journal, removed ones included. Segments name packs by position here."""
        self.live: dict[bytes, Pack] = {}
        self.removed: set[bytes] = set()
        self.purged: set[bytes] = set()
        """Those that a purge removed, and its packs of the kind `COLLECTED`. None may be stored again."""
        self.purged_files: set[bytes] = set()
        """The ids of purged content. The same bytes may have been written again since."""

    @property
    def may_lack_content(self) -> bool:
        """Purging an imported file removes no pack."""
        return bool(self.removed or self.purged_files)

    def add(self, pack: Pack) -> None:
        self.recorded.append(pack)
        self.live[pack.id] = pack

    def remove(self, pack_id: bytes) -> None:
        self.removed.add(pack_id)
        self.live.pop(pack_id, None)
