"""Erasing chunks from a repo's packs: upload what stays, record the exchange, and only then delete.

As in a collection, the entry is a compare-and-swap. A commit that lands before it is looked at first, and
one that lands after it sees which packs are gone. Shared changes and leases are in no such order, so they
are read once more before anything is deleted.
"""

from collections.abc import Callable, Iterable

from lakefuse.errors import Corrupt
from lakefuse.gc.holds import recorded_holds
from lakefuse.gc.packs import pack_batches, read_indexes
from lakefuse.gc.presence import unheld
from lakefuse.history import events
from lakefuse.history.publish import append_with_packs
from lakefuse.history.purges import ERASURE
from lakefuse.history.repo import Repo
from lakefuse.objects.packs import TRAILER_BYTES, Kind, Pack, Placed, decode_object, pack_of
from lakefuse.objects.writer import PacksCollected, PackWriter
from lakefuse.progress import Progress
from lakefuse.storage.base import MissingKey
from lakefuse.units import counted


class StoredPacks:
    """The data packs that are in the store, whether or not the journal has named them, or still does."""

    def __init__(self, repo: Repo) -> None:
        self.packs: dict[bytes, Pack] = {}
        self.damaged: list[bytes] = []
        """Those that are lost, or whose index cannot be read."""
        self._repo = repo
        self._locator = repo.objects.locator
        self._index = repo.objects.local.index

    def refresh(self) -> None:
        repo, packs = self._repo, self._repo.state.packs
        earlier = set(packs.live)
        sizes = {pack_id: item.size for pack_id, item in repo.listed_packs().items()}
        repo.refresh()
        unlisted = [one for one in packs.live.values() if one.kind is Kind.DATA and one.id not in sizes]
        self.damaged = [pack.id for pack in unlisted if pack.id in earlier]
        # A listing can miss a pack that is written while it runs.
        sizes |= {pack.id: pack.size for pack in unlisted if pack.id not in earlier}
        known = {pack.id: pack for pack in packs.recorded} | self.packs

        def read(pack_id: bytes) -> Pack | None:
            try:
                pack = known.get(pack_id) or self._unrecorded(pack_id, sizes[pack_id])
                if pack.kind is Kind.DATA and not self._index.has_pack(pack_id):
                    self._index.add_pack(pack_id, self._locator.contents(pack))
            except MissingKey:
                return None
            except Corrupt:
                self.damaged.append(pack_id)
                return None
            return pack if pack.kind is Kind.DATA else None

        self.packs = {pack.id: pack for pack in repo.objects.local.requests.map(read, sizes) if pack}

    def _unrecorded(self, pack_id: bytes, size: int) -> Pack:
        start = max(size - TRAILER_BYTES, 0)
        return pack_of(pack_id, size, self._repo.storage.get(self._locator.key(pack_id), start))

    def holding(self, chunks: set[bytes]) -> list[Pack]:
        ids = {place[0] for chunk in chunks for place in self._index.places(chunk)}
        return [pack for pack in self.packs.values() if pack.id in ids]

    def replaced(self) -> list[Pack]:
        """Those that a purge has replaced, but not deleted yet."""
        return [pack for pack in self.packs.values() if pack.id in self._repo.state.packs.purged]

    def chunks_in(self, packs: Iterable[Pack]) -> set[bytes]:
        return {placed.id for _, index in read_indexes(self._repo, packs) for placed in index or ()}

    def uploaded_with(self, chunks: set[bytes], arrivals: set[int]) -> set[bytes]:
        """Offloads, uploads in parts, transactions and refused commits leave pieces that no file names.

        `arrivals` are the entries that brought the files. They may have added nothing but such pieces.
        """
        repo = self._repo
        holding = {pack.id for pack in self.holding(chunks)}
        uploads = holding - {pack.id for pack in repo.state.packs.recorded}
        with_holds = (hold.entry for hold in recorded_holds(repo.state))
        for entry in repo.journal.entries[:] if repo.state.is_shared else with_holds:
            added = [pack.id for pack in entry.added_packs]
            if entry.sequence in arrivals or not holding.isdisjoint(added):
                uploads.update(added)
        return self.chunks_in(self.packs[pack_id] for pack_id in uploads & self.packs.keys())


class Erasure:
    def __init__(self, repo: Repo, who: str, stored: StoredPacks, progress: Progress) -> None:
        self.bytes_erased = 0
        self._repo = repo
        self._packs = repo.state.packs
        self._who = who
        self._stored = stored
        self._progress = progress

    def replace_packs(self, chunks: set[bytes], may_go: Callable[[set[bytes]], bool]) -> bool:
        """Record that the packs which hold these chunks are replaced. False if there are none.

        `may_go` is asked while each entry is decided. If it says no, the rest is left for another call.
        """
        packs = [pack for pack in self._stored.holding(chunks) if pack.id not in self._packs.purged]
        done, total = 0, sum(pack.size for pack in packs)
        for batch in pack_batches(packs):
            with self._repo.writer() as writer:
                erased: dict[bytes, int] = {}
                removed = self._packs.removed.intersection(pack.id for pack in batch)
                for pack in batch:
                    self._progress(f"{self._repo.name}: rewriting bytes", done, total)
                    done += pack.size
                    erased |= self._copy(pack, writer, lambda chunk: chunk not in chunks)
                if not self._record(batch, removed, writer, erased, may_go):
                    for pack in writer.packs:
                        self._delete(pack)
                    break
            self.bytes_erased += sum(erased.values())
        return bool(packs)

    def _record(
        self, batch: list[Pack], removed: set[bytes], writer: PackWriter, erased: dict[bytes, int],
        may_go: Callable[[set[bytes]], bool],
    ) -> bool:  # fmt: skip
        for chunk in sorted(erased):
            writer.put_stored(Kind.COLLECTED, chunk, b"")
        ids = tuple(pack.id for pack in batch)
        note = events.Noted(ERASURE, b"", f"erased {counted(len(erased), 'chunk')} of purged files")

        def decide(_: int) -> list[events.Event] | None:
            is_as_planned = self._packs.removed.intersection(ids) == removed and may_go(set(erased))
            return [events.PacksRemoved(ids), note] if is_as_planned and erased else None

        try:
            return append_with_packs(self._repo, self._who, writer, decide)
        except PacksCollected:
            return False

    def _copy(self, pack: Pack, writer: PackWriter, stays: Callable[[bytes], bool]) -> dict[bytes, int]:
        """Returns the stored size of each chunk that it leaves out."""
        key = self._repo.objects.locator.key(pack.id)
        try:
            contents = self._repo.objects.locator.contents(pack)
            staying = [placed for placed in contents if stays(placed.id)]
            data = self._repo.storage.get(key) if staying else b""
            for placed in staying:
                writer.put_stored(Kind.DATA, placed.id, self._as_stored(key, data, placed))
        except MissingKey:
            self._repo.refresh()
            if pack.id in self._packs.live:
                raise Corrupt(f"pack {pack.id.hex()} is missing from the store") from None
            return {}
        return {placed.id: placed.length for placed in contents if not stays(placed.id)}

    def _as_stored(self, key: str, data: bytes, placed: Placed) -> bytes:
        """A damaged chunk is copied as the store has it, so that it holds up nothing and fsck still tells."""
        stored = data[placed.offset : placed.offset + placed.length]
        try:
            decode_object(stored, placed.id, Kind.DATA)
        except Corrupt:
            return self._repo.storage.get(key, placed.offset, placed.length)
        return stored

    def delete_replaced(self, replaced: list[Pack], needed: set[bytes]) -> None:
        """`needed` must be as of after the entries. What they took of it is stored again first."""
        if late := replaced and unheld(self._repo, needed):
            with self._repo.writer() as writer:
                for pack in replaced:
                    self._copy(pack, writer, late.__contains__)
                append_with_packs(self._repo, self._who, writer, lambda _: ())
        list(self._repo.objects.local.requests.map(self._delete, replaced))

    def _delete(self, pack: Pack) -> None:
        self._repo.storage.delete(self._repo.objects.locator.key(pack.id))
