"""Which packs a writer may count on. The bytes that it skips may be their owner's last good copy."""

import os
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path

from lakefuse.objects.packs import Pack
from lakefuse.storage.base import Storage

_BEFORE_LISTING = 32


class DamagedPacks:
    """Those in which a read or a check on this machine has found a fault."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._names = set(os.listdir(directory)) if directory.is_dir() else set()

    def __contains__(self, pack_id: bytes) -> bool:
        return pack_id.hex() in self._names

    def add(self, pack_id: bytes) -> None:
        self._names.add(pack_id.hex())
        with suppress(OSError):  # The disk may be full.
            self._directory.mkdir(exist_ok=True)
            (self._directory / pack_id.hex()).touch()


class ReusablePacks:
    """For one writer. It asks the store about each pack once, and lists them all if it needs many."""

    def __init__(self, storage: Storage, directory: str, damaged: DamagedPacks) -> None:
        self._storage = storage
        self._directory = directory
        self._damaged = damaged
        self._is_whole: dict[bytes, bool] = {}
        self._asked = 0
        self._listed: dict[str, int] | None = None

    def __contains__(self, pack: Pack) -> bool:
        if pack.id not in self._is_whole:
            self._is_whole[pack.id] = pack.id not in self._damaged and self._has_its_size(pack)
        return self._is_whole[pack.id]

    def ask_about(self, packs: list[Pack], pool: Executor, others: int) -> None:
        """All at once, for packs that are likely to be needed. The repo has about that many `others`."""
        if others < _BEFORE_LISTING * (len(packs) - 1):
            self._asked += _BEFORE_LISTING  # A listing costs less than a request for each.
            return
        for pack, is_whole in zip(packs, pool.map(self._ends_where_it_should, packs), strict=True):
            self._is_whole[pack.id] = is_whole and pack.id not in self._damaged

    def _has_its_size(self, pack: Pack) -> bool:
        key = self._directory + pack.id.hex()
        self._asked += 1
        if self._listed is None and self._asked > _BEFORE_LISTING:
            self._listed = {item.key: item.size for item in self._storage.list(self._directory)}
        if self._listed is not None and key in self._listed:
            return self._listed[key] == pack.size
        return self._ends_where_it_should(pack)

    def _ends_where_it_should(self, pack: Pack) -> bool:
        key = self._directory + pack.id.hex()
        return len(self._storage.get_if_present(key, max(pack.size - 1, 0), 2) or b"") == 1
