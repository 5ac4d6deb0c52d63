"""What a repo's packs really hold, read from the store past every cache and index."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

from lakefuse.errors import Corrupt
from lakefuse.fsck.spool import Spool
from lakefuse.objects.loose import Loose
from lakefuse.objects.packs import Kind, Pack, Placed, decode_index, decode_object, encode_object
from lakefuse.progress import Progress
from lakefuse.storage.base import Storage

T = TypeVar("T")

_AT_ONCE = 64 << 20


class _Examined(NamedTuple):
    problem: str = ""
    sound: tuple[tuple[Placed, int], ...] = ()
    """Each with its decoded size, or -1 if it was not read."""
    damaged: tuple[bytes, ...] = ()
    data: bytes = b""


class Inventory:
    """It also reads metadata objects, from copies in `spool`, so that no pack is fetched twice."""

    def __init__(self, storage: Storage, prefix: str, pool: Executor, spool: Spool, read_data: bool) -> None:
        self.problems: dict[bytes, str] = {}
        """By pack id."""
        self.collected: dict[bytes, int] = {}
        """For each chunk that was removed on purpose, the last journal entry that said so."""
        self.bytes_read = 0
        self._storage = storage
        self._directory = f"{prefix}packs/"
        self._pool = pool
        self._spool = spool
        self._read_data = read_data
        self._examined: set[bytes] = set()
        self._chunks: dict[bytes, int] = {}
        self._chunks_of: dict[bytes, dict[bytes, int]] = {}
        self._meta: dict[bytes, tuple[int, int]] = {}
        self._damaged: dict[bytes, bytes] = {}

    def key(self, pack_id: bytes) -> str:
        return self._directory + pack_id.hex()

    def examine(self, packs: Iterable[tuple[Pack, int]], progress: Progress) -> None:
        """Check those that are new here. Each comes with the number of the entry that added it."""
        waiting = [(pack, sequence) for pack, sequence in packs if pack.id not in self._examined]
        sizes = {item.key: item.size for item in self._storage.list(self._directory)} if waiting else {}
        total, done = sum(self._to_read(pack) for pack, _ in waiting), 0
        waiting.reverse()
        while waiting:
            some: list[tuple[Pack, int]] = []
            size = 0
            while waiting and size < _AT_ONCE and len(some) < 64:
                some.append(waiting.pop())
                size += self._to_read(some[-1][0])
            found = self._pool.map(lambda one: self._read(one[0], sizes.get(self.key(one[0].id))), some)
            for (pack, sequence), examined in zip(some, found, strict=True):
                self._enter(pack, sequence, examined)
            done += size
            self.bytes_read += size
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
            return _Examined(problem, tuple((placed, -1) for placed in index))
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
        self._damaged.update(dict.fromkeys(examined.damaged, pack.id))
        if pack.kind is Kind.DATA:
            self._chunks_of[pack.id] = {placed.id: size for placed, size in examined.sound}
        elif pack.kind is Kind.COLLECTED:
            self.collected.update((placed.id, sequence) for placed, _ in examined.sound)
        else:
            base = self._spool.add(examined.data)
            self._meta.update(
                (placed.id, (base + placed.offset, placed.length)) for placed, _ in examined.sound
            )

    def add_loose(self, objects: Iterable[Loose]) -> None:
        """Those that ride in batches of shared changes, and have been checked."""
        for one in objects:
            if one.kind is Kind.DATA:
                self._chunks[one.id] = len(one.data)
            else:
                stored = encode_object(one.data)
                self._meta[one.id] = self._spool.add(stored), len(stored)

    def settle(self, removed: set[bytes]) -> None:
        """End the examination, forgetting the packs that a collector removed while it ran."""
        self.problems = {pack: problem for pack, problem in self.problems.items() if pack not in removed}
        self._damaged = {item: pack for item, pack in self._damaged.items() if pack not in removed}
        while self._chunks_of:
            pack, chunks = self._chunks_of.popitem()
            if pack not in removed:
                self._chunks.update(chunks)

    def chunk_problem(self, chunk: bytes, size: int) -> str:
        found = self._chunks.get(chunk)
        if found is None:
            return self._absence("a chunk", chunk)
        return "" if found in (-1, size) else "a chunk is not of the size recorded for it"

    def was_collected(self, chunk: bytes) -> int:
        """The entry that removed a chunk of which no pack holds a copy, or else 0."""
        return 0 if chunk in self._chunks else self.collected.get(chunk, 0)

    def get_meta(self, object_id: bytes) -> bytes:
        if object_id not in self._meta:
            raise Corrupt(self._absence("a metadata object", object_id))
        offset, length = self._meta[object_id]
        return bytes(decode_object(self._spool.read(offset, length), object_id, Kind.META))

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        return decode(self.get_meta(object_id))

    def _absence(self, kind: str, object_id: bytes) -> str:
        if pack := self._damaged.get(object_id):
            return f"{kind} in pack {pack.hex()} fails its hash"
        return f"{kind} is in no readable pack"
