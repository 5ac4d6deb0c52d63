"""A batch of changes with the content that they need: an entry of a shared log, or a transaction's part."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from lakefuse.errors import Corrupt
from lakefuse.history.events import RepoId
from lakefuse.objects.loose import Loose, Nodes, reachable
from lakefuse.objects.model import Envelope, Id, decoder
from lakefuse.objects.packs import Kind, Pack, decode_object, encode_object
from lakefuse.objects.store import Objects
from lakefuse.objects.writer import PackWriter
from lakefuse.sharing.draft import SharedChange

SMALL = 256 << 10
"""Up to this size, content rides in its batch, so that a small write is one request."""
RECEIPT_BYTES = 8
CURE = "restore that object, or give up its changes with `lakefuse fsck --repair`"

_envelope = Envelope("batch")


class NewProvenance(msgspec.Struct, frozen=True, array_like=True):
    """The provenance records of new files, and the commits that those files were made from."""

    origins: frozenset[Id] = frozenset()
    inputs: frozenset[tuple[RepoId, Id]] = frozenset()

    @staticmethod
    def joined(all_made: Sequence["NewProvenance"]) -> "NewProvenance":
        origins = frozenset(origin for made in all_made for origin in made.origins)
        return NewProvenance(origins, frozenset(commit for made in all_made for commit in made.inputs))


@dataclass(frozen=True)
class Payload:
    """What changes need that the journal does not name."""

    objects: Sequence[Loose] = ()
    packs: Sequence[Pack] = ()
    made: NewProvenance = field(default_factory=NewProvenance)

    @staticmethod
    def joined(payloads: Sequence["Payload"]) -> "Payload":
        return Payload(
            list({one.id: one for payload in payloads for one in payload.objects}.values()),
            list({pack.id: pack for payload in payloads for pack in payload.packs}.values()),
            NewProvenance.joined([payload.made for payload in payloads]),
        )

    @staticmethod
    def of_trees(changes: Iterable[SharedChange], nodes: Nodes) -> "Payload":
        """A directory that is moved or copied may exist only in this process's memory."""
        return Payload(list(reachable(nodes, (one.entry for one in changes if one.entry)).values()))

    @property
    def size(self) -> int:
        return sum(len(one.data) for one in self.objects)

    def store(self, writer: PackWriter) -> None:
        """Make all of it part of the journal entry that the writer is for."""
        known = writer.objects.locator.packs
        others = {pack.id: pack for pack in self.packs if pack.id not in known.removed}
        # An earlier attempt with this writer may have lost to an entry that added some of them.
        packs = {pack.id: pack for pack in writer.flush()} | others if others else {}
        if packs:
            writer.packs[:] = [pack for pack in packs.values() if pack.id not in known.live]
            writer.reused.update(packs)
        for one in self.objects:
            (writer.put_meta if one.kind is Kind.META else writer.put_chunk)(one.data)


class _Stored(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    key: str
    writer: bytes
    number: int
    changes: Sequence[SharedChange]
    objects: Sequence[tuple[Id, Kind, bytes]] = ()
    packs: Sequence[Pack] = ()
    made: NewProvenance = NewProvenance()
    seen: dict[bytes, int] = {}


@dataclass(frozen=True, eq=False)
class SharedBatch:
    writer: bytes
    number: int
    changes: Sequence[SharedChange]
    payload: Payload
    seen: dict[bytes, int] = field(default_factory=dict)
    """In a transaction: the last part of each other writer's that this one had read."""
    receipt: bytes = b""
    """Tells the stored batch from any other."""

    @cached_property
    def weight(self) -> float:
        """What it costs a reader, where the smallest costs 1."""
        return 1 + len(self.changes) // 32 + self.payload.size / (128 << 10)

    def encode(self, key: str) -> bytes:
        payload = self.payload
        objects = [(one.id, one.kind, encode_object(one.data)) for one in payload.objects]
        return _envelope.wrap(
            _Stored(
                key, self.writer, self.number, self.changes, objects, payload.packs, payload.made, self.seen
            )
        )

    @staticmethod
    def decode(objects: Objects, key: str, stored: bytes) -> "SharedBatch":
        """Its content can be read from here on."""
        if (body := _envelope.unwrap(stored)) is None:
            raise Corrupt(f"the shared changes in {key} do not match their hash", hint=CURE)
        found = _decode(body)
        if found.key != key:
            raise Corrupt(f"the shared changes in {key} belong elsewhere")
        loose = [
            objects.local.loose.add(object_id, kind, bytes(decode_object(data, object_id, kind)))
            for object_id, kind, data in found.objects
        ]
        payload = Payload(loose, objects.locator.stage(found.packs), found.made)
        return SharedBatch(
            found.writer, found.number, found.changes, payload, found.seen, stored[:RECEIPT_BYTES]
        )


_decode = decoder(_Stored, "a batch of shared changes")


class BatchContentWriter(PackWriter):
    """Stores content ahead of the batch that will name it."""

    def __init__(self, objects: Objects) -> None:
        super().__init__(objects)
        self.reused_chunks: list[tuple[bytes, Pack]] = []
        """Those that were found in the journal's packs, and that a collector therefore has to be told of."""
        self._handed_over = 0

    def _stored_in(self, kind: Kind, object_id: bytes) -> Pack | None:
        # To count on a stored copy takes several requests, which is more than a small write costs.
        pack = super()._stored_in(kind, object_id) if self.bytes_seen > SMALL else None
        known = self.objects.locator.packs
        if pack is not None and kind is Kind.DATA and pack.id in known.live:
            self.reused_chunks.append((object_id, pack))
        return None if pack is None or pack.id in known.removed else pack

    def finish(self, riding: int) -> Payload:
        """All since the last call. What is left of each kind rides, if it is no more than `riding` bytes."""
        objects = []
        with self._lock:
            for kind in (Kind.DATA, Kind.META):
                if self._open_size[kind] <= riding:
                    held, self._open[kind], self._open_size[kind] = self._open[kind], {}, 0
                    objects += [(one, kind, bytes(decode_object(held[one], one, kind))) for one in held]
            packs = self.flush()[self._handed_over :]
            self._handed_over += len(packs)
        return Payload(
            [self.objects.local.loose.add(*one) for one in objects], self.objects.locator.stage(packs)
        )
