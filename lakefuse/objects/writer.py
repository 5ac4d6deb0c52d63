"""Gathering new objects into packs, and uploading those in parallel."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Self, TypeVar

from lakefuse.errors import Busy, LakeError
from lakefuse.objects.model import Content, Reader, Writer, chunk_id, meta_id
from lakefuse.objects.packs import (
    PACK_SIZE,
    Kind,
    Pack,
    build_pack,
    decode_index,
    decode_object,
    encode_object,
)
from lakefuse.objects.reuse import ReusablePacks
from lakefuse.objects.store import Objects

T = TypeVar("T")

_META_PACK_SIZE = 4 << 20
"""Much metadata comes from very many staged files, which leave little memory to spare."""
_PACK_OBJECTS = 8192
_UPLOADS = 4
_LEARN_AFTER = 1 << 20
_IN_FLIGHT = b"-"


class PacksCollected(Busy):
    code = "packs_collected"
    hint = "try again"


class PackWriter:
    """Nothing written here is part of the repo until a journal entry names `packs`.

    Threads may share one. Leave its `with` block only after that entry has landed or failed.
    """

    _bytes_stay_staged = False

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.packs: list[Pack] = []
        self.reused: set[bytes] = set()
        """Packs that made an upload needless. The entry may land only while none has been collected."""
        self.bytes_seen = 0
        self.on_progress: Callable[[int], None] = lambda bytes_seen: None
        self.fills_cache = True
        self._lender: EarlyWriter | None = None
        self._borrowed: dict[bytes, Pack] = {}
        self._reusable = ReusablePacks(objects.storage, objects.locator.directory, objects.local.damaged)
        self._lock = threading.RLock()
        self._open: dict[Kind, dict[bytes, bytes]] = {kind: {} for kind in Kind}
        self._open_size = dict.fromkeys(Kind, 0)
        self._uploads: deque[tuple[dict[bytes, bytes], Future[None]]] = deque()
        self._learn_at = _LEARN_AFTER

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        wait([upload for _, upload in self._uploads])
        for pack in self.packs:
            self.objects.locator.unpublished.pop(pack.id, None)

    def put_chunk(self, data: bytes | memoryview) -> bytes:
        self.bytes_seen += len(data)
        if self.bytes_seen >= self._learn_at:
            # What other machines stored is worth knowing, at a small share of the upload that it may save.
            self._learn_at = self.bytes_seen * 4
            self.objects.locator.learn_chunks(self.bytes_seen // 4)
        return self._put(Kind.DATA, chunk_id(data), data)

    def put_meta(self, data: bytes) -> bytes:
        return self._put(Kind.META, meta_id(data), data)

    def borrow_from(self, lender: "EarlyWriter") -> None:
        """Count on the lender's packs too. Those that it needs become part of what `flush` returns."""
        self._lender, known = lender, self.objects.locator.packs
        waiting = [pack for pack in lender.finish_uploads() if pack.id not in known.live]
        self._reusable.ask_about(waiting, self.objects.local.requests, len(known.live))

    def has_chunk(self, chunk: Content) -> bool:
        """Whether a file may name this chunk with no `put_chunk`."""
        found = self._has(Kind.DATA, chunk.id)
        self.bytes_seen += chunk.size if found else 0
        return found

    def _put(self, kind: Kind, object_id: bytes, data: bytes | memoryview) -> bytes:
        if not self._has(kind, object_id):
            self.put_stored(kind, object_id, encode_object(data))
        return object_id

    def _has(self, kind: Kind, object_id: bytes) -> bool:
        if self._held(kind, object_id) is not None:
            return True
        if pack := self._stored_in(kind, object_id):
            self.reused.add(pack.id)
        return pack is not None

    def _stored_in(self, kind: Kind, object_id: bytes) -> Pack | None:
        locator = self.objects.locator
        for pack, _, _ in locator.known(object_id, kind):
            # Another writer's unpublished pack may never land.
            if (pack.id in locator.packs.live and pack in self._reusable) or self._is_own(pack):
                return pack
        return None

    def _is_own(self, pack: Pack) -> bool:
        locator = self.objects.locator
        is_lent = self._lender is not None and pack.id not in self._borrowed and self._lender.lend(pack)
        if is_lent and pack.id not in locator.packs.removed and pack in self._reusable:
            [self._borrowed[pack.id]] = locator.stage([pack])
        return pack.id in self._borrowed or pack in self.packs

    def put_stored(self, kind: Kind, object_id: bytes, stored: bytes) -> None:
        """Add an object in its encoded form, even if the repo has it already."""
        with self._lock:
            self._open[kind][object_id] = stored
            self._open_size[kind] += len(stored)
            limit = min(PACK_SIZE, _META_PACK_SIZE) if kind is Kind.META else PACK_SIZE
            if self._open_size[kind] >= limit or len(self._open[kind]) >= _PACK_OBJECTS:
                self._start_upload(kind)

    def _held(self, kind: Kind, object_id: bytes) -> bytes | None:
        with self._lock:
            stored = self._open[kind].get(object_id)
            for objects, _ in self._uploads:
                stored = stored or objects.get(object_id)
            return stored

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        if (stored := self._held(Kind.META, object_id)) is not None:
            return decode(bytes(decode_object(stored, object_id, Kind.META)))
        return self.objects.load(object_id, decode)

    def _start_upload(self, kind: Kind) -> None:
        self.on_progress(self.bytes_seen)
        self._wait_for_uploads(_UPLOADS - 1)
        objects, self._open[kind], self._open_size[kind] = self._open[kind], {}, 0
        self._uploads.append((objects, self.objects.local.requests.submit(self._upload, kind, objects)))

    def _wait_for_uploads(self, leave: int) -> None:
        while self._uploads and (len(self._uploads) > leave or self._uploads[0][1].done()):
            self._uploads[0][1].result()
            self._uploads.popleft()

    def _upload(self, kind: Kind, objects: dict[bytes, bytes]) -> None:
        pack, data = build_pack(kind, objects)
        if kind is Kind.DATA:
            # Nothing reads chunks back, so their ids will do. This halves a large commit's memory.
            objects.update(dict.fromkeys(objects, _IN_FLIGHT))
        locator, local = self.objects.locator, self.objects.local
        self.objects.storage.put(locator.key(pack.id), data)
        if self.fills_cache:
            local.cache.put(pack.id, 0, data, needed=False, is_copy=self._bytes_stay_staged)
        local.index.add_pack(pack.id, decode_index(pack, bytes(data[pack.index_start :])))
        self.packs.append(pack)
        locator.unpublished[pack.id] = pack

    def flush(self) -> list[Pack]:
        """Upload all that is left. Afterwards every object is durable, and reads like any other."""
        with self._lock:
            for kind in Kind:
                if self._open[kind]:
                    self._start_upload(kind)
            self._wait_for_uploads(0)
        return [*self._borrowed.values(), *self.packs]

    def require_packs(self) -> None:
        """Refuse if a collector has removed one that it uploaded or reused, by the journal as last read."""
        used = self.reused | {pack.id for pack in self.packs}
        if not self.objects.locator.packs.removed.isdisjoint(used):
            raise PacksCollected("garbage collection removed content that was about to be recorded")


class EarlyWriter(PackWriter):
    """It uploads chunks that other writers may need later. It lands nothing itself, and may lose any."""

    _bytes_stay_staged = True

    def __init__(self, objects: Objects) -> None:
        super().__init__(objects)
        self._lending = threading.Lock()
        self._offered: set[bytes] = set()
        self._lent: set[bytes] = set()

    def _wait_for_uploads(self, leave: int) -> None:
        try:
            super()._wait_for_uploads(leave)
        except Exception:
            wait([upload for _, upload in self._uploads])
            self._uploads.clear()
            self._open[Kind.DATA], self._open_size[Kind.DATA] = {}, 0
            raise

    def finish_uploads(self) -> list[Pack]:
        with suppress(LakeError):  # The borrower uploads what is missing, and reports its own failure.
            self.flush()
        with self._lending:
            self._offered.update(pack.id for pack in self.packs)
            return list(self.packs)

    def lend(self, pack: Pack) -> bool:
        """A pack that was lent may be in an entry whose fate is unknown, so it is never deleted from here."""
        with self._lending:
            if pack.id in self._offered:
                self._lent.add(pack.id)
            return pack.id in self._offered

    def discard(self) -> int:
        """End it, and delete the packs that nobody borrowed. Returns their number."""
        self.__exit__()
        with self._lending:
            unwanted = [pack for pack in self.packs if pack.id not in self._lent]
            self.packs, self._offered = [], set()
        objects = self.objects
        for pack in unwanted:
            objects.local.cache.discard(pack.id, 0, pack.size)
        with suppress(LakeError):  # A writer may lack the right to delete. Then `gc` does it.
            keys = [objects.locator.key(pack.id) for pack in unwanted]
            list(objects.local.requests.map(objects.storage.delete, keys))
        return len(unwanted)


class ScratchWriter:
    """Works out ids and trees in memory, and stores nothing."""

    def __init__(self, below: Reader) -> None:
        self._below = below
        self._meta: dict[bytes, bytes] = {}
        self._real: Writer | None = None

    def writing_to(self, writer: Writer) -> Self:
        """From now on store what is put, while what was worked out so far stays readable."""
        self._below = self._real = writer
        return self

    def put_chunk(self, data: bytes | memoryview) -> bytes:
        return self._real.put_chunk(data) if self._real else chunk_id(data)

    def put_meta(self, data: bytes) -> bytes:
        if self._real:
            return self._real.put_meta(data)
        object_id = meta_id(data)
        self._meta[object_id] = data
        return object_id

    def load(self, object_id: bytes, decode: Callable[[bytes], T]) -> T:
        data = self._meta.get(object_id)
        return self._below.load(object_id, decode) if data is None else decode(data)
