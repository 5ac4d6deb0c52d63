"""What a repo's packs really hold, read from the store past every cache and index."""

import sys
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

from lakefuse.errors import Corrupt
from lakefuse.objects.id_table import IdTable
from lakefuse.objects.loose import Loose
from lakefuse.objects.model import Content
from lakefuse.objects.packs import Kind, Pack, Placed, decode_index, decode_object, encode_object
from lakefuse.objects.spool import Spool
from lakefuse.progress import Progress
from lakefuse.storage.base import Storage

T = TypeVar("T")

PURGED = sys.maxsize
"""In place of the entry that removed a chunk. A purge explains a gap in any commit, even at a tag."""

_AT_ONCE = 64 << 20
_OBJECTS_AT_ONCE = 100_000
_MOST_ABSENT = 500_000


class _Examined(NamedTuple):
    problem: str = ""
    sound: tuple[tuple[Placed, int], ...] = ()
    """Each with its decoded size, or -1 if it was not read."""
    damaged: tuple[bytes, ...] | None = None
    """None if the pack's index cannot be read."""
    data: bytes = b""


class Inventory:
    """It also reads metadata objects, from copies on disk, so that no pack is fetched twice."""

    def __init__(self, storage: Storage, prefix: str, pool: Executor, read_data: bool) -> None:
        self.problems: dict[bytes, str] = {}
        """By pack id."""
        self.faulty: dict[bytes, Pack] = {}
        self.absent: dict[bytes, Kind] = {}
        """The first objects that were asked for in vain, and were not removed on purpose."""
        self._storage = storage
        self._directory = f"{prefix}packs/"
        self._pool = pool
        self._read_data = read_data
        self._examined: set[bytes] = set()
        self._chunks = IdTable()
        """With their sizes."""
        self._collected = IdTable()
        """For each chunk that was removed on purpose, the last journal entry that said so, negated."""
        self._meta = Spool()
        self._damaged: dict[bytes, bytes] = {}
        self._damaged_in: dict[bytes, tuple[bytes, ...] | None] = {}

    def key(self, pack_id: bytes) -> str:
        return self._directory + pack_id.hex()

    def examine(
        self, packs: Iterable[tuple[Pack, int]], purged: Container[bytes], progress: Progress
    ) -> None:
        """Check those that are new here. Each comes with the number of the entry that added it."""
        waiting = [(pack, sequence) for pack, sequence in packs if pack.id not in self._examined]
        sizes = {item.key: item.size for item in self._storage.list(self._directory)} if waiting else {}
        total, done = sum(self._to_read(pack) for pack, _ in waiting), 0
        waiting.reverse()
        while waiting:
            some: list[tuple[Pack, int]] = []
            size = count = 0
            while waiting and size < _AT_ONCE and count < _OBJECTS_AT_ONCE and len(some) < 64:
                some.append(waiting.pop())
                size, count = size + self._to_read(some[-1][0]), count + some[-1][0].count
            found = self._pool.map(lambda one: self._read(one[0], sizes.get(self.key(one[0].id))), some)
            for (pack, sequence), examined in zip(some, found, strict=True):
                self._enter(pack, PURGED if pack.id in purged else sequence, examined)
            done += size
            progress("checking bytes of packs", done, total)

    def _is_read_whole(self, pack: Pack) -> bool:
        return self._read_data or pack.kind is Kind.META

    def _to_read(self, pack: Pack) -> int:
        return pack.size - (0 if self._is_read_whole(pack) else pack.index_start)

    def _read(self, pack: Pack, listed_size: int | None) -> _Examined:
        if pack.index_start < 0:
            return _Examined("the journal records an impossible size for this pack")
        start = 0 if self._is_read_whole(pack) else pack.index_start
        data = self._storage.get_if_present(self.key(pack.id), start, pack.size - start)
        if data is None:
            return _Examined("this pack is missing")
        problem = ""
        if listed_size not in (None, pack.size):
            problem = f"this pack has {listed_size} bytes, and should have {pack.size}"
        try:
            index = decode_index(pack, data[pack.index_start - start :])
        except Corrupt:
            return _Examined(problem or "the index of this pack is damaged")
        if pack.kind is Kind.COLLECTED or not self._is_read_whole(pack):
            return _Examined(problem, tuple((placed, -1) for placed in index), ())
        sound, damaged = [], []
        for placed in index:
            stored = memoryview(data)[placed.offset : placed.offset + placed.length]
            try:
                sound.append((placed, len(decode_object(stored, placed.id, pack.kind))))
            except Corrupt:
                damaged.append(placed.id)
        if damaged:
            problem = f"{len(damaged)} of the {pack.count} objects in this pack fail their hash"
        return _Examined(problem, tuple(sound), tuple(damaged), data if pack.kind is Kind.META else b"")

    def _enter(self, pack: Pack, sequence: int, examined: _Examined) -> None:
        self._examined.add(pack.id)
        if examined.problem:
            self.problems[pack.id] = examined.problem
            self.faulty[pack.id], self._damaged_in[pack.id] = pack, examined.damaged
        self._damaged.update(dict.fromkeys(examined.damaged or (), pack.id))
        for placed, size in examined.sound:
            if pack.kind is Kind.DATA:
                self._chunks.put(placed.id, size)
            elif pack.kind is Kind.COLLECTED:
                self._collected.put(placed.id, -sequence)
            else:
                self._meta.add(placed.id, examined.data[placed.offset : placed.offset + placed.length])

    def add_loose(self, objects: Iterable[Loose]) -> None:
        """Those that ride in batches of shared changes, and have been checked."""
        for one in objects:
            if one.kind is Kind.DATA:
                self._chunks.put(one.id, len(one.data))
            else:
                self._meta.add(one.id, encode_object(one.data))

    def forget_removed(self, removed: set[bytes]) -> None:
        """End the examination, forgetting the faults of packs that a collector removed while it ran."""
        self.problems = {pack: problem for pack, problem in self.problems.items() if pack not in removed}
        self._damaged = {item: pack for item, pack in self._damaged.items() if pack not in removed}

    def is_supplied_again(self, pack: Pack, is_whole: bool) -> bool:
        """Whether other packs hold what a faulty one has lost. `is_whole` stands in if that is unknown."""
        damaged = self._damaged_in[pack.id]
        if damaged is None:
            return pack.kind is not Kind.COLLECTED and is_whole
        held = self._chunks if pack.kind is Kind.DATA else self._meta
        return bool(damaged) and all(one in held for one in damaged)

    def doubtful(self, parts: list[Content]) -> list[Content]:
        """Without the chunks that have no problem. This is faster than asking about each."""
        sizes = self._chunks.find([one.id for one in parts])
        return [one for one in parts if one.height or sizes.get(one.id) not in (-1, one.size)]

    def chunk_problem(self, chunk: bytes, size: int) -> str:
        found = self._chunks.get(chunk)
        if found is None:
            return self._absence("a chunk", chunk)
        return "" if found in (-1, size) else "a chunk is not of the size recorded for it"

    def was_collected(self, chunk: bytes) -> int:
        """The entry that removed a chunk of which no pack holds a copy, or else 0."""
        return 0 if chunk in self._chunks else -(self._collected.get(chunk) or 0)

    def note_absent(self, object_id: bytes, kind: Kind) -> None:
        if len(self.absent) < _MOST_ABSENT:
            self.absent[object_id] = kind

    def get_meta(self, object_id: bytes) -> bytes:
        if (stored := self._meta.get(object_id)) is None:
            self.note_absent(object_id, Kind.META)
            raise Corrupt(self._absence("a metadata object", object_id))
        return bytes(decode_object(stored, object_id, Kind.META))

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        return decode(self.get_meta(object_id))

    def _absence(self, kind: str, object_id: bytes) -> str:
        if pack := self._damaged.get(object_id):
            return f"{kind} in pack {pack.hex()} fails its hash"
        return f"{kind} is in no readable pack"
