"""The local LMDB index from object ids to places in packs. All of it can be rebuilt from the store."""

import logging
import shutil
import struct
from collections.abc import Iterable
from pathlib import Path

import lmdb

from lakefuse.objects.packs import Placed

log = logging.getLogger(__name__)

_PLACE = struct.Struct(">16sII")
_KEY_BYTES = 24
"""Of an id. Every read is checked against the whole id, and this many cannot collide by design either."""


class Index:
    def __init__(self, directory: Path) -> None:
        # Writes are not synced, so the file is only trusted after a clean close or within the same boot.
        self._in_use = directory / "in-use"
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        if self._in_use.exists() and self._in_use.read_text() != boot:
            shutil.rmtree(directory)
        try:
            self._open(directory, boot)
        except lmdb.Error as error:
            log.warning("rebuilding the index, which is damaged: %s", error)
            shutil.rmtree(directory)
            self._open(directory, boot)
        self._unsaved: dict[bytes, list[bytes]] = {}
        self._unsaved_packs: set[bytes] = set()

    def _open(self, directory: Path, boot: str) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._env = lmdb.open(
            str(directory), map_size=1 << 38, max_dbs=2, max_readers=1024, sync=False, readahead=False,
            lib_version=0,
        )  # fmt: skip
        self._places = self._env.open_db(b"places", dupsort=True, dupfixed=True)
        self._packs = self._env.open_db(b"packs")
        self._in_use.write_text(boot)

    def has_pack(self, pack_id: bytes) -> bool:
        with self._env.begin(self._packs) as txn:
            return txn.get(pack_id) is not None or pack_id in self._unsaved_packs

    def add_pack(self, pack_id: bytes, objects: Iterable[Placed]) -> None:
        rows = sorted((item[:_KEY_BYTES], _PLACE.pack(pack_id, at, size)) for item, at, size in objects)
        try:
            with self._env.begin(self._places, write=True) as txn:
                txn.cursor().putmulti(rows)
                txn.put(pack_id, b"", db=self._packs)
        except lmdb.Error as error:
            # Reading must go on while the disk is full.
            log.warning("keeping the index of a pack in memory: %s", error)
            for key, place in rows:
                self._unsaved.setdefault(key, []).append(place)
            self._unsaved_packs.add(pack_id)

    def places(self, object_id: bytes) -> list[tuple[bytes, int, int]]:
        """Pack id, offset and length of each copy, in any repo."""
        key = object_id[:_KEY_BYTES]
        with self._env.begin(self._places) as txn:
            cursor = txn.cursor()
            found = list(cursor.iternext_dup()) if cursor.set_key(key) else []
        return [_PLACE.unpack(place) for place in (*found, *self._unsaved.get(key, ()))]

    def close(self) -> None:
        try:
            self._env.sync(True)
            self._in_use.unlink(missing_ok=True)
        finally:
            self._env.close()
