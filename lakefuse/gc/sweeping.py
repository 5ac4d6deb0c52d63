"""Freeing what is not marked: upload what stays, record the change in one entry, and only then delete.

The entry is a compare-and-swap, so it is ordered with every commit and ref. One that came before it is
marked before it lands. One that comes after it sees which packs are gone, and uploads again.
Leases and other repos' records are in no such order, so they are read once more before anything is deleted.
"""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import msgspec

from lakefuse.errors import Busy, ContentCollected, Corrupt
from lakefuse.gc.marking import Marks
from lakefuse.gc.packs import pack_batches, read_indexes
from lakefuse.gc.presence import unheld
from lakefuse.gc.usage import Held
from lakefuse.gc.walking import Reason
from lakefuse.history import events
from lakefuse.history.publish import append_with_packs
from lakefuse.history.repo import Repo
from lakefuse.objects.id_table import IdTable
from lakefuse.objects.model import EMPTY_CONTENT
from lakefuse.objects.packs import Kind, Pack, Placed, decode_object, encode_object
from lakefuse.objects.writer import PackWriter
from lakefuse.progress import Progress
from lakefuse.storage.base import Listed, MissingKey

_SMALL_PACK = 1 << 20
_MANY_SMALL_PACKS = 32
MOST_GATHERED = 512
"""In one run, since each costs two requests and frees nothing."""
_ATTEMPTS = 8


class HonouredLease(msgspec.Struct):
    host: str
    state: str
    expires: str


class Collected(msgspec.Struct):
    """What was done to one repo, or in a dry run would be."""

    repo: str
    repo_id: str
    deleted: bool
    bytes_freed: int = 0
    chunks_removed: int = 0
    packs_removed: int = 0
    bytes_repacked: int = 0
    leases: list[HonouredLease] = []
    problems: list[str] = []
    held: Held = msgspec.field(default_factory=Held)
    """What holds the bytes that stay."""
    read_by: list[str] = []


@dataclass(frozen=True)
class _OldPack:
    pack: Pack
    staying: list[Placed]
    going: list[Placed]


def _divide(pack: Pack, staying: list[Placed], others: list[Placed], kept: Container[bytes]) -> _OldPack:
    going = [placed for placed in others if placed.id not in kept]
    return _OldPack(pack, [*staying, *(placed for placed in others if placed.id in kept)], going)


class Sweep:
    def __init__(
        self, repo: Repo, who: str, marks: Marks, done: Collected, progress: Progress, dry_run: bool
    ) -> None:
        self._repo = repo
        self._packs = repo.state.packs
        self._pool = repo.objects.local.requests
        self._key = repo.objects.locator.key
        self._who = who
        self._marks = marks
        self._done = done
        self._progress = progress
        self._dry_run = dry_run
        self._worked = self._total = 0

    def remove_unrecorded(self, listed: dict[bytes, Listed], abandoned_before: int) -> None:
        """Remove packs that no entry ever named, and those that an interrupted collection left behind."""

        def orphans() -> tuple[bytes, ...]:
            known = self._packs
            unnamed = listed.keys() - known.live.keys() - known.removed - self._marks.shared_packs.keys()
            return tuple(sorted(one for one in unnamed if listed[one].mtime_ns < abandoned_before))

        if not self._dry_run:
            # Recorded first, or a very slow writer could still land them.
            self._repo.append(self._who, lambda _: [events.PacksRemoved(ids)] if (ids := orphans()) else [])
            self._save_newly_shared((listed.keys() & self._packs.removed) - self._packs.purged)
        unrecorded = (listed.keys() & self._packs.removed) | set(orphans() if self._dry_run else ())
        # Marks do not tell purged chunks from those that an innocent file needs.
        unrecorded -= self._packs.purged
        left = [pack for pack in self._packs.recorded if pack.id in unrecorded and pack.kind is Kind.DATA]
        for batch in () if self._dry_run else pack_batches(left):
            indexes = read_indexes(self._repo, batch)
            saved = self._save_newly_needed([_OldPack(pack, [], index or []) for pack, index in indexes])
            self._done.bytes_freed -= sum(placed.length for placed in saved)
        self._done.packs_removed += len(unrecorded)
        self._done.bytes_freed += sum(listed[one].size for one in unrecorded)
        self._delete(unrecorded)

    def _save_newly_shared(self, removed: set[bytes]) -> None:
        """Store again what a very slow writer shared just before its packs were recorded as removed."""
        if not removed or not self._repo.state.is_shared:
            return
        self._marks.update(afresh=True)
        late = [pack for pack in self._marks.shared_packs.values() if pack.id in removed]
        with self._repo.writer() as writer:
            for pack, index in read_indexes(self._repo, late):
                data = self._repo.storage.get_if_present(self._key(pack.id)) or b""
                for one in index if index and data else ():
                    writer.put_stored(pack.kind, one.id, data[one.offset : one.offset + one.length])
            append_with_packs(self._repo, self._who, writer, lambda _: ())

    def repack(self, packs: list[Pack], listed: dict[bytes, Listed]) -> None:
        """Rewrite each pack that holds garbage, and gather small ones if there are many."""
        small = [pack for pack in packs if pack.size < _SMALL_PACK and pack.count < 1024]
        smallest = sorted(small, key=lambda pack: pack.size)[:MOST_GATHERED]
        gathered = {pack.id for pack in smallest if len(small) >= _MANY_SMALL_PACKS}
        # Segments only tell which indexes need not be read, so a wrong one can do no more than keep garbage.
        kept = {position: sum(counts.values()) for position, counts in self._marks.in_packs.items()}
        whole = {
            pack.id
            for position, pack in enumerate(self._packs.recorded)
            if kept.get(position) == pack.count and pack.id in listed and listed[pack.id].size == pack.size
        }
        packs = [pack for pack in packs if pack.id in gathered or pack.id not in whole]
        chosen = []
        for number, old in enumerate(self._examine(packs), 1):
            self._progress(f"{self._repo.name}: reading pack indexes", number, len(packs))
            if old.going or old.pack.id in gathered:
                chosen.append(old.pack)
        self._total = sum(pack.size for pack in chosen)
        for batch in pack_batches(chosen):
            for _ in range(_ATTEMPTS):
                replaced = [one for one in self._examine(batch) if one.going or one.pack.id in gathered]
                if self._replace(replaced):
                    break
            else:
                raise Busy(
                    f"other machines kept using or collecting the packs of {self._repo.name}",
                    hint="try again",
                )

    def _examine(self, packs: list[Pack]) -> Iterator[_OldPack]:
        for pack, contents in self._live_indexes(packs):
            if contents is not None:
                yield _divide(pack, [], contents, self._marks.chunks.find([one.id for one in contents]))
            elif self._lacks_chunks:
                self._report_damage(pack)

    @cached_property
    def _lacks_chunks(self) -> bool:
        """Whether a kept file needs a pack that cannot be read. Its content may have been written again."""
        known, kept = IdTable(), self._marks.chunks
        with_chunks = [pack for pack in self._packs.recorded if pack.kind is not Kind.META]
        for _, contents in self._live_indexes(with_chunks):
            known.add(one.id for one in contents or ())
        # An input that was read while staged may never have been stored.
        reasons = (kept.get(one) for one in kept if one not in known and one != EMPTY_CONTENT.id)
        return any(reason not in (Reason.PROVENANCE, Reason.OLD_PROVENANCE) for reason in reasons)

    def _live_indexes(self, packs: list[Pack]) -> Iterator[tuple[Pack, list[Placed] | None]]:
        return read_indexes(self._repo, (pack for pack in packs if pack.id in self._packs.live))

    def _report_damage(self, pack: Pack) -> None:
        """A damaged pack stays as it is, so that nothing is made worse and fsck can still tell of it."""
        self._repo.refresh()  # Another collector may just have removed it.
        problem = f"pack {pack.id.hex()} is missing or damaged, and was left alone"
        if pack.id in self._packs.live and problem not in self._done.problems:
            self._done.problems.append(problem)

    def _replace(self, batch: list[_OldPack]) -> bool:
        """False if the repo moved on in a way that spoils the plan."""
        if self._dry_run:
            self._count(batch)
            return True
        worked = self._worked
        with self._repo.writer() as writer:
            batch = self._copy_staying(batch, writer)
            if not batch:
                return True
            going = {placed.id for old in batch for placed in old.going}
            for chunk in sorted(going):
                writer.put_stored(Kind.COLLECTED, chunk, b"")
            added = tuple(writer.flush())
            removed = tuple(old.pack.id for old in batch)

            def decide(_: int) -> list[events.Event]:
                self._marks.update()
                touched = (*removed, *(pack.id for pack in added))
                if not self._marks.chunks.find(going) and self._packs.removed.isdisjoint(touched):
                    return [events.PacksAdded(added), events.PacksRemoved(removed)]
                return []

            try:
                entry = self._repo.append(self._who, decide)
            except Busy:
                # Unlike after a store error, it is certain that the entry did not land.
                self._delete(pack.id for pack in added)
                raise
            if entry is None:
                self._delete(pack.id for pack in added)
                self._worked = worked
                return False
        saved = {placed.id for placed in self._save_newly_needed(batch)}
        self._count([_divide(old.pack, old.staying, old.going, saved) for old in batch])
        self._delete(removed)
        return True

    def _save_newly_needed(self, removed: list[_OldPack]) -> list[Placed]:
        """Store again the going chunks that a lease or another repo came to need before the entry landed."""
        self._marks.update(afresh=True)
        going = {placed.id for old in removed for placed in old.going}
        wanted = unheld(self._repo, set(self._marks.chunks.find(going)))
        if not wanted:
            return []
        late = [one for one in (_divide(one.pack, [], one.going, wanted) for one in removed) if one.staying]
        self._total += sum(old.pack.size for old in late)
        with self._repo.writer() as writer:
            saved = [placed for old in self._copy_staying(late, writer) for placed in old.staying]
            added = tuple(writer.flush())

            def decide(_: int) -> list[events.Event]:
                if not self._packs.removed.isdisjoint(pack.id for pack in added):
                    raise Busy(f"another collector removed uploads to {self._repo.name}", hint="try again")
                return [events.PacksAdded(added)] if added else []

            self._repo.append(self._who, decide)
        return saved

    def _copy_staying(self, batch: list[_OldPack], writer: PackWriter) -> list[_OldPack]:
        """Returns those whose every staying chunk is sound, and now in the writer."""

        def whole(old: _OldPack) -> bytes:
            with suppress(MissingKey):
                return self._repo.objects.locator.whole(old.pack) if old.staying else b""
            return b""

        sound, copied = [], set[bytes]()
        for start in range(0, len(batch), 4):
            some = batch[start : start + 4]
            for old, data in zip(some, list(self._pool.map(whole, some)), strict=True):
                try:
                    stored = {one.id: self._sound_copy(one, data) for one in old.staying}
                except (Corrupt, ContentCollected):
                    self._report_damage(old.pack)
                    continue
                sound.append(old)
                for chunk, encoded in stored.items():
                    if chunk not in copied:
                        copied.add(chunk)
                        writer.put_stored(Kind.DATA, chunk, encoded)
                self._worked += old.pack.size
                self._progress(f"{self._repo.name}: repacking bytes", self._worked, self._total)
        return sound

    def _sound_copy(self, placed: Placed, pack: bytes) -> bytes:
        stored = pack[placed.offset : placed.offset + placed.length]
        try:
            decode_object(stored, placed.id, Kind.DATA)
        except Corrupt:
            return encode_object(self._repo.objects.read(placed.id, Kind.DATA))
        return stored

    def _count(self, batch: list[_OldPack]) -> None:
        done = self._done
        done.packs_removed += len(batch)
        done.chunks_removed += sum(len(old.going) for old in batch)
        done.bytes_freed += sum(placed.length for old in batch for placed in old.going)
        done.bytes_repacked += sum(placed.length for old in batch for placed in old.staying)

    def _delete(self, pack_ids: Iterable[bytes]) -> None:
        if not self._dry_run:
            list(self._pool.map(self._repo.storage.delete, map(self._key, pack_ids)))
