"""The local LMDB index from object ids to places in packs. All of it can be rebuilt from the store."""

import hashlib
import logging
import shutil
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import lmdb
from blake3 import blake3

from lakefuse.objects.packs import Placed
from lakefuse.platform.growing_map import GrowingMap

log = logging.getLogger(__name__)

_PLACE = struct.Struct(">16sII")
_KEY_BYTES = 24
"""Of an id. Every read is checked against the whole id, and this many cannot collide by design either."""


class Index:
    def __init__(self, directory: Path) -> None:
        # Writes are not synced and LMDB checks no page, so the file is only trusted as a clean close left it.
        self._data, self._seal = directory / "data.mdb", directory / "seal"
        if self._data.exists() and not self._is_sealed():
            log.info("rebuilding the index, which was not closed cleanly or is damaged")
            shutil.rmtree(directory)
        self.is_suspect = False
        """An object could not be read, and the fault may lie here. The next mount starts afresh."""
        self._unsaved: dict[bytes, list[bytes]] = {}
        self._unsaved_packs: set[bytes] = set()
        directory.mkdir(parents=True, exist_ok=True)
        self._map = GrowingMap(directory, max_dbs=2, sync=False, readahead=False)
        self._places = self._map.env.open_db(b"places", dupsort=True, dupfixed=True)
        self._packs = self._map.env.open_db(b"packs")

    def _checksum(self) -> bytes:
        with self._data.open("rb") as file:
            return bytes(hashlib.file_digest(file, cast(Any, blake3)).digest())

    def _is_sealed(self) -> bool:
        try:
            return self._seal.read_bytes() == self._checksum()
        except OSError:
            return False

    def has_pack(self, pack_id: bytes) -> bool:
        with self._map.reading() as txn:
            return txn.get(pack_id, db=self._packs) is not None or pack_id in self._unsaved_packs

    def add_pack(self, pack_id: bytes, objects: Iterable[Placed]) -> None:
        rows = sorted((item[:_KEY_BYTES], _PLACE.pack(pack_id, at, size)) for item, at, size in objects)

        def change(txn: lmdb.Transaction) -> None:
            txn.cursor(self._places).putmulti(rows)
            txn.put(pack_id, b"", db=self._packs)

        try:
            self._map.write(change)
        except lmdb.Error as error:
            # Reading must go on while the disk is full.
            log.warning("keeping the index of a pack in memory: %s", error)
            for key, place in rows:
                self._unsaved.setdefault(key, []).append(place)
            self._unsaved_packs.add(pack_id)

    def places(self, object_id: bytes) -> list[tuple[bytes, int, int]]:
        """Pack id, offset and length of each copy, in any repo."""
        return self.places_of_each([object_id])[0]

    def places_of_each(self, ids: Sequence[bytes]) -> list[list[tuple[bytes, int, int]]]:
        found = []
        with self._map.reading() as txn:
            cursor = txn.cursor(self._places)
            for object_id in ids:
                key = object_id[:_KEY_BYTES]
                saved = cursor.iternext_dup() if cursor.set_key(key) else ()
                found.append(list(map(_PLACE.unpack, (*saved, *self._unsaved.get(key, ())))))
        return found

    def close(self) -> None:
        self._map.env.close()
        with suppress(OSError):
            self._seal.write_bytes(b"" if self.is_suspect else self._checksum())
