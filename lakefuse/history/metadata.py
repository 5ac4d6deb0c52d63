"""Copies of the small metadata packs of many entries in one object, for work that reads every tree.

They hold no ids: a reader hashes what it finds. So a missing or damaged copy costs time, never data.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
import zstandard

from lakefuse.errors import Corrupt
from lakefuse.history.events import JournalEntry
from lakefuse.objects.locator import SMALL_PACK
from lakefuse.objects.model import decoder, meta_id
from lakefuse.objects.packs import MAX_OBJECT, Kind, Pack, decode_index, decode_object
from lakefuse.objects.spool import Spool
from lakefuse.objects.store import Objects
from lakefuse.storage.base import MissingKey, Storage

T = TypeVar("T")

ENTRIES = 128
_FEWEST_PACKS = 16
_AT_ONCE = 8
_decode = decoder(list[bytes], "a copy of metadata")


class MetadataCopies:
    def __init__(self, objects: Objects, prefix: str, entries: Sequence[JournalEntry]) -> None:
        self._objects = objects
        self._directory = f"{prefix}metadata/"
        self._entries = entries

    def read_all(self, *, may_write: bool) -> Spool:
        """The objects of the small packs. With `may_write`, the copies that are lacking are made."""
        storage, firsts = self._objects.storage, range(1, len(self._entries) + 1, ENTRIES)
        spool = Spool()
        for at in range(0, len(firsts), _AT_ONCE):
            some = firsts[at : at + _AT_ONCE]
            asked = {
                first: self._objects.local.requests.submit(storage.get_if_present, self._key(first))
                for first in some
                if self._deserves_a_copy(first)
            }
            for first in some:
                held = _unpack(stored) if first in asked and (stored := asked[first].result()) else None
                if held is None:
                    held = self.write(first) if may_write else self._read_packs(first)
                for data in held:
                    spool.add(meta_id(data), data)
        return spool

    def write(self, first: int) -> list[bytes]:
        """Make the copy for the entries from `first` on, if they deserve one. Returns their objects."""
        held = self._read_packs(first)
        if self._deserves_a_copy(first):
            # Versions of a node lie close together here, so that a copy is far smaller than its packs.
            compressor = zstandard.ZstdCompressor(level=3, write_checksum=True)
            self._objects.storage.create(self._key(first), compressor.compress(msgspec.msgpack.encode(held)))
        return held

    def _key(self, first: int) -> str:
        return f"{self._directory}{first:012d}"

    def _deserves_a_copy(self, first: int) -> bool:
        return first + ENTRIES - 1 <= len(self._entries) and len(self._packs(first)) >= _FEWEST_PACKS

    def _packs(self, first: int) -> list[Pack]:
        added = (
            pack for entry in self._entries[first - 1 : first - 1 + ENTRIES] for pack in entry.added_packs
        )
        live = self._objects.locator.packs.live
        return [one for one in added if one.kind is Kind.META and one.size <= SMALL_PACK and one.id in live]

    def _read_packs(self, first: int) -> list[bytes]:
        """What cannot be read, or would make the copy too large, is left for its reader to fetch."""
        held, room = list[bytes](), MAX_OBJECT
        packs = self._packs(first)[: 2 * ENTRIES]
        for pack, data in zip(packs, self._objects.local.requests.map(self._whole, packs), strict=True):
            with suppress(Corrupt):
                for one, offset, length in decode_index(pack, data[pack.index_start :]):
                    found = bytes(decode_object(data[offset : offset + length], one, Kind.META))
                    if (room := room - len(found) - 8) < 0:
                        return held
                    held.append(found)
        return held

    def _whole(self, pack: Pack) -> bytes:
        with suppress(MissingKey):
            return self._objects.locator.whole(pack)
        return b""


class HistoryReader:
    """For one thread that goes through every commit: few requests, however many packs there are."""

    def __init__(self, objects: Objects, copies: MetadataCopies) -> None:
        self._objects = objects
        self._spool = copies.read_all(may_write=False)

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        decoded = self._objects.local.decoded
        if decoded.get((object_id, decode)) is None and (data := self._spool.get(object_id)) is not None:
            decoded.put((object_id, decode), value := decode(data), len(data))
            return value
        return self._objects.load(object_id, decode)


def _unpack(stored: bytes) -> list[bytes] | None:
    with suppress(zstandard.ZstdError, Corrupt):
        if 0 <= zstandard.frame_content_size(stored) <= MAX_OBJECT:
            return _decode(zstandard.ZstdDecompressor().decompress(stored))
    return None


def damaged_copies(storage: Storage, prefix: str) -> Iterator[str]:
    directory = f"{prefix}metadata/"
    for key in sorted(directory + name[0] for name in storage.names(directory, r"\d{12}")):
        if (stored := storage.get_if_present(key)) is not None and _unpack(stored) is None:
            yield key
