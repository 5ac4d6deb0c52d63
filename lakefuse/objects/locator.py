"""Finding the pack that holds an object, reading as few pack indexes as will do."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from lakefuse.errors import ContentCollected, ContentPurged, Corrupt
from lakefuse.objects.cache import Cache
from lakefuse.objects.index import Index
from lakefuse.objects.packs import Kind, Pack, PackList, Placed, decode_index
from lakefuse.objects.segments import Segments, deserve_a_segment
from lakefuse.storage.base import MissingKey, Storage

SMALL_PACK = 256 << 10
"""Up to this size, the whole pack costs no more to fetch than its index."""
_BATCH = 24


class Location(NamedTuple):
    pack: Pack
    offset: int
    length: int


class Locator:
    def __init__(
        self,
        storage: Storage,
        prefix: str,
        packs: PackList,
        index: Index,
        cache: Cache,
        pool: Executor,
        refresh: Callable[[], object],
    ) -> None:
        self.packs = packs
        self.unpublished: dict[bytes, Pack] = {}
        """Uploaded by a writer here, whose journal entry is still to come."""
        self._staged: WeakValueDictionary[bytes, Pack] = WeakValueDictionary()
        self._staging = threading.Lock()
        self.segments = Segments(storage, prefix)
        self.directory = f"{prefix}packs/"
        self._storage = storage
        self._index = index
        self._cache = cache
        self._pool = pool
        self._refresh = refresh
        self._indexed: set[bytes] = set()

    def key(self, pack_id: bytes) -> str:
        return self.directory + pack_id.hex()

    def stage(self, packs: Iterable[Pack]) -> list[Pack]:
        """For those that shared changes name. Each is searched for as long as something keeps the result."""
        with self._staging:
            return [self._staged.setdefault(pack.id, pack) for pack in packs]

    def known(self, object_id: bytes, kind: Kind) -> list[Location]:
        """The copies that the local index knows of."""
        return self._usable(self._index.places(object_id), kind)

    def _usable(self, places: list[tuple[bytes, int, int]], kind: Kind) -> list[Location]:
        found = []
        for pack_id, offset, length in places:
            pack = self.packs.live.get(pack_id) or self.unpublished.get(pack_id) or self._staged.get(pack_id)
            if pack is not None and pack.kind is kind:
                found.append(Location(pack, offset, length))
        return found

    def find_chunks(self, ids: list[bytes]) -> dict[bytes, Location]:
        """One copy of each."""
        return {
            one: (self._usable(places, Kind.DATA) or self.find(one, Kind.DATA))[0]
            for one, places in zip(ids, self._index.places_of_each(ids), strict=True)
        }

    def find(self, object_id: bytes, kind: Kind) -> list[Location]:
        found = self.known(object_id, kind) or self._search(object_id, kind, self._likely(object_id, kind))
        if found:
            return found
        self._refresh()
        self.segments.chain(reload=True)
        for groups in (partial(self._likely, object_id), lambda kind: [self._live(kind)]):
            if found := self._search(object_id, kind, groups(kind)):
                return found
            if kind is Kind.DATA and self._search(object_id, Kind.COLLECTED, groups(Kind.COLLECTED)):
                if self.was_purged(object_id):
                    raise ContentPurged("this content was purged")
                raise ContentCollected("this content was removed by garbage collection")
        raise Corrupt(f"object {object_id.hex()[:16]} is in no readable pack")

    def was_purged(self, chunk: bytes) -> bool:
        """Whether a purge has ever erased it."""
        self._learn([pack for one in list(self.packs.purged) if (pack := self.packs.live.get(one))])
        return any(place.pack.id in self.packs.purged for place in self.known(chunk, Kind.COLLECTED))

    def learn_copies(self, object_id: bytes, kind: Kind) -> None:
        """`find` stops at the first copy, and a writer may since have stored a damaged object again."""
        self.segments.chain(reload=True)
        for group in self._likely(object_id, kind):
            self._learn(group)

    def _live(self, kind: Kind, first: int = 0) -> list[Pack]:
        newest_first = reversed(self.packs.recorded[first:])
        return [pack for pack in newest_first if pack.kind is kind and pack.id in self.packs.live]

    def _likely(self, object_id: bytes, kind: Kind) -> Iterator[list[Pack]]:
        recorded = self.packs.recorded
        with self._staging:
            staged = [pack for pack in self._staged.values() if pack.kind is kind]
        yield staged[::-1]
        if not deserve_a_segment(recorded):
            yield self._live(kind)
            return
        yield self._live(kind, self.segments.covered())
        for positions in self._pool.map(
            lambda one: self.segments.candidates(one, object_id), self.segments.chain()
        ):
            named = (recorded[position] for position in positions if position < len(recorded))
            yield [pack for pack in named if pack.kind is kind and pack.id in self.packs.live]

    def _search(self, object_id: bytes, kind: Kind, groups: Iterable[list[Pack]]) -> list[Location]:
        for group in groups:
            waiting = [pack for pack in group if not self._is_indexed(pack)]
            for start in range(0, len(waiting), _BATCH):
                self._learn(waiting[start : start + _BATCH])
                if found := self.known(object_id, kind):
                    return found
        # Another thread may have indexed the pack meanwhile.
        return self.known(object_id, kind)

    def _is_indexed(self, pack: Pack) -> bool:
        if pack.id not in self._indexed and self._index.has_pack(pack.id):
            self._indexed.add(pack.id)
        return pack.id in self._indexed

    def _learn(self, packs: list[Pack]) -> None:
        list(self._pool.map(self._try_index, [pack for pack in packs if not self._is_indexed(pack)]))

    def _try_index(self, pack: Pack) -> None:
        # One damaged pack must not hide the others. If it held the object, `find` says so.
        with suppress(MissingKey, Corrupt):
            self._index.add_pack(pack.id, self.contents(pack))

    def contents(self, pack: Pack) -> list[Placed]:
        start, length = pack.index_start, pack.size - pack.index_start
        if start < 0:
            raise Corrupt(f"the journal records an impossible size for pack {pack.id.hex()}")
        if cached := self._cache.get(pack.id, start, length):
            try:
                return decode_index(pack, cached)
            except Corrupt:
                self._cache.discard(pack.id, start, length)
        if pack.size > SMALL_PACK:
            return decode_index(pack, self._storage.get(self.key(pack.id), start, length))
        whole = self._storage.get(self.key(pack.id), 0, pack.size)
        placed = decode_index(pack, whole[start:])
        self._cache.put(pack.id, 0, whole)
        return placed

    def whole(self, pack: Pack) -> bytes:
        """Unchecked, and from the cache if it has all of it."""
        return self._cache.get(pack.id, 0, pack.size) or self._storage.get(self.key(pack.id), 0, pack.size)

    def learn_chunks(self, budget: int) -> None:
        """Read up to `budget` bytes of pack indexes, newest first, so that a writer can deduplicate."""
        chosen = []
        for pack in self._live(Kind.DATA):
            budget -= 0 if self._is_indexed(pack) else max(pack.size - pack.index_start, 4096)
            if budget < 0:
                break
            chosen.append(pack)
        self._learn(chosen)

    def learn_removed(self) -> None:
        """Read every list of the chunks that were removed on purpose."""
        self._learn(self._live(Kind.COLLECTED))

    def learn_all(self) -> None:
        """Read every pack's index. Afterwards `known` lacks only what the store does."""
        with self._staging:
            packs = [*self.packs.live.values(), *self._staged.values()]
        self._learn(packs)

    def extend_segments(self) -> None:
        def contents(pack: Pack) -> list[Placed]:
            with suppress(MissingKey, Corrupt):  # A search finds it without a segment, once it is restored.
                return self.contents(pack) if pack.id in self.packs.live else []
            return []

        self.segments.extend(list(self.packs.recorded), contents)
