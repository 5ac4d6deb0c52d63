"""Reading a repo's objects, each checked against its hash."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from lakefuse.blocking import before_waiting
from lakefuse.errors import Corrupt, LakeError
from lakefuse.objects.ahead import ReadAhead
from lakefuse.objects.cache import Cache
from lakefuse.objects.fetcher import Fetcher
from lakefuse.objects.imported import ImportedFiles
from lakefuse.objects.index import Index
from lakefuse.objects.locator import Locator
from lakefuse.objects.loose import LooseObjects
from lakefuse.objects.packs import Kind, PackList, decode_object
from lakefuse.objects.reuse import DamagedPacks
from lakefuse.storage.base import MissingKey, Storage

log = logging.getLogger(__name__)

T = TypeVar("T")

_DECODED_LIMIT = 12 << 20
"""In encoded bytes. Decoded, they take about five times as much."""
_RECEIVED_LIMIT = 64 << 20
"""Of the chunks from one range, which may unpack to gigabytes. The rest are read from the cache."""


class DecodedCache:
    """Objects that have been checked and decoded, up to a total size. The least recently used go first."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: OrderedDict[tuple[bytes, object], tuple[Any, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: tuple[bytes, object]) -> tuple[Any, int] | None:
        with self._lock:
            found = self._held.get(key)
            if found is not None:
                self._held.move_to_end(key)
            return found

    def put(self, key: tuple[bytes, object], value: object, size: int) -> None:
        size += 100
        with self._lock:
            if key not in self._held:
                self._held[key] = value, size
                self._size += size
            while self._size > self._limit and len(self._held) > 1:
                self._size -= self._held.popitem(last=False)[1][1]


class Local:
    """What all repos share on this machine: the index, the caches and the threads that fill them."""

    def __init__(self, directory: Path, cache_size: int, cache: Path | None = None) -> None:
        self.index = Index(directory / "index")
        self.cache = Cache(cache or directory / "cache", cache_size, is_shared=cache is not None)
        self.damaged = DamagedPacks(directory / "damaged")
        self.decoded = DecodedCache(_DECODED_LIMIT)
        self.loose = LooseObjects()
        self.ahead = ReadAhead(cache_size)
        self.requests = ThreadPoolExecutor(24, "request")
        """For single requests to the store. Its tasks never wait for other tasks."""
        self.background = ThreadPoolExecutor(4, "background")
        self.imported = ImportedFiles(self.cache, self.requests)

    def close(self) -> None:
        self.background.shutdown(cancel_futures=True)
        self.requests.shutdown()
        self.index.close()


class Objects:
    def __init__(
        self, storage: Storage, prefix: str, packs: PackList, local: Local, refresh: Callable[[], object]
    ) -> None:
        self.storage = storage
        self.local = local
        self.locator = Locator(storage, prefix, packs, local.index, local.cache, local.requests, refresh)
        self._fetcher = Fetcher(storage, self.locator, local.cache, local.requests)
        self._refresh = refresh

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        if found := self.local.decoded.get((object_id, decode)):
            return cast(T, found[0])
        data = bytes(self.read(object_id, Kind.META))
        value = decode(data)
        self.local.decoded.put((object_id, decode), value, len(data))
        return value

    def read(
        self, object_id: bytes, kind: Kind, *, neighbours: bool = True, keep: bool = False
    ) -> bytes | memoryview:
        """With `keep`, the chunks of a pack that comes whole are kept in memory, as if read ahead."""
        if (data := self.cached(object_id, kind)) is not None:
            return data
        before_waiting(lambda: self.read(object_id, kind, neighbours=neighbours, keep=keep))
        try:
            return self._fetch(object_id, kind, neighbours, keep)
        except Corrupt:
            # A collector may have moved the object, or the damage may have happened on the way here.
            self._refresh()
            self.locator.learn_copies(object_id, kind)
        try:
            return self._fetch(object_id, kind, neighbours=False, keep=False)
        except Corrupt:
            self.local.index.is_suspect = True
            for location in self.locator.known(object_id, kind):
                self.local.damaged.add(location.pack.id)
            raise

    def cached(self, object_id: bytes, kind: Kind) -> bytes | memoryview | None:
        if kind is Kind.DATA and (ready := self.local.ahead.take(object_id)) is not None:
            return ready
        if (loose := self.local.loose.get(object_id)) is not None:
            return loose.data
        for location in self.locator.known(object_id, kind):
            if (stored := self._fetcher.held(location)) is not None:
                try:
                    return decode_object(stored, object_id, kind)
                except Corrupt:
                    # Ranges are cached unchecked, so the fault may be the store's.
                    log.warning(
                        "the cached copy of object %s fails its hash: fetching it", object_id.hex()[:16]
                    )
                    self._fetcher.discard(location)
        return None

    def _fetch(self, object_id: bytes, kind: Kind, neighbours: bool, keep: bool) -> bytes | memoryview:
        problem = ""
        for location in self.locator.find(object_id, kind):
            try:
                stored = self._fetcher.get(location, self._receive if keep else None, neighbours=neighbours)
                # It may have come with a range that was being read ahead, which is kept until all is taken.
                checked = self.local.ahead.take(object_id) if kind is Kind.DATA else None
                return checked or decode_object(stored, object_id, kind)
            except MissingKey:
                problem = f"pack {location.pack.id.hex()} is missing from the store"
            except Corrupt as error:
                self._fetcher.discard(location)
                problem = f"{error.message}, in pack {location.pack.id.hex()}"
        raise Corrupt(problem)

    def prefetch(self, ids: Iterable[bytes]) -> None:
        """Start fetching chunks that will be read soon. The read itself reports any failure."""
        try:
            self._fetcher.prefetch(self.locator.find_chunks(list(ids)), self._receive)
        except LakeError as error:
            log.debug("reading ahead failed: %s", error)

    def _receive(self, stored: dict[bytes, memoryview]) -> None:
        chunks, size = {}, 0
        for chunk_id, data in stored.items():
            with suppress(Corrupt):
                chunks[chunk_id] = decode_object(data, chunk_id, Kind.DATA)
                size += len(chunks[chunk_id])
            if size >= _RECEIVED_LIMIT:
                break
        self.local.ahead.put(chunks)


class OnePass:
    """Reads metadata that is needed only once, so that it does not fill the memory."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        return decode(bytes(self._objects.read(object_id, Kind.META)))
