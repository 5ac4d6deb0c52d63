"""Garbage collection: upload what stays, record the change in one entry, and only then delete.

The entry is a compare-and-swap, so it is ordered with every commit and ref. One that came before it is
marked before it lands. One that comes after it sees which packs are gone, and uploads again.
Leases and other repos' records are in no such order, so they are read once more before anything is deleted.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from lakefuse.errors import Busy, Corrupt
from lakefuse.gc.leases import Lease, Needs
from lakefuse.gc.marking import Marks, RecordSource, Repos, Scope, is_gone
from lakefuse.gc.presence import unheld
from lakefuse.gc.shared import remove_transactions, tidy_logs
from lakefuse.history import events
from lakefuse.history.publish import append_with_packs
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.objects.packs import Kind, Pack, Placed, decode_object
from lakefuse.objects.writer import PackWriter
from lakefuse.progress import Progress
from lakefuse.storage.base import MissingKey
from lakefuse.units import format_time

SETTLE_SECONDS = 2.5
"""In this time a running mount notices that a ref was deleted, and brings its lease up to date."""
UPLOAD_PATIENCE_NS = 3600 * 10**9
"""Whatever the grace, a pack that no entry names is taken for part of a commit under way for this long."""
BATCH_BYTES = 1 << 30

_BATCH_OBJECTS = 1_000_000
_BATCH_PACKS = 4096
_SMALL_PACK = 1 << 20
_MANY_SMALL_PACKS = 32
_ATTEMPTS = 8
_PACK_NAME = re.compile(r"[0-9a-f]{32}")


class Holder(msgspec.Struct):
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
    leases: list[Holder] = []
    problems: list[str] = []


@dataclass(frozen=True)
class _RetiredPack:
    pack: Pack
    staying: list[Placed]
    going: list[Placed]


def _divide(pack: Pack, staying: list[Placed], others: list[Placed], kept: set[bytes]) -> _RetiredPack:
    going = [placed for placed in others if placed.id not in kept]
    return _RetiredPack(pack, [*staying, *(placed for placed in others if placed.id in kept)], going)


class Collector:
    """One run, over any of a store's repos."""

    def __init__(
        self,
        store: Store,
        who: str,
        grace: float,
        provenance: RecordSource,
        own: tuple[Callable[[str, str, Lease], bool], Callable[[], Mapping[str, Needs]]],
        progress: Progress,
        *,
        dry_run: bool = False,
    ) -> None:
        store.requirements.check("collect")
        if not dry_run:
            store.require_writable()
        store.journal.check_store()
        store.journal.require_no_gap()
        self._scope = Scope(
            Repos(store), store.storage.now_ns() - int(grace * 10**9), provenance, *own, progress
        )
        self._grace_ns = int(grace * 10**9)
        self._who = who
        self._dry_run = dry_run

    def collect(self, repo_id: str) -> Collected:
        store, repo = self._scope.repos.store, self._scope.repos.get(repo_id)
        abandoned = self._tidy_shared(repo) if repo.state.is_shared and not self._dry_run else set()
        self._wait_for_leases(repo)
        # Listed before the journal is read again, so that a pack which lands meanwhile is no orphan.
        listed = _listed_packs(repo)
        listed.update({one: (listed[one][0], 0) for one in abandoned & listed.keys()})
        marks = Marks(self._scope, repo)
        marks.update()
        done = Collected(repo.name, repo.id, repo.id in store.deleted)
        done.leases = [
            Holder(lease.host, holder, format_time(lease.expires_ns))
            for holder, lease in sorted(marks.leases.items())
        ]
        sweep = _Sweep(repo, self._who, marks, done, self._scope.progress, self._dry_run)
        abandoned_before = min(self._scope.cutoff_ns, repo.storage.now_ns() - UPLOAD_PATIENCE_NS)
        sweep.remove_unrecorded(listed, abandoned_before)
        sweep.repack(self._old_packs(repo))
        if not self._dry_run:
            repo.write_checkpoints()
            repo.objects.locator.segments.remove_superseded()
            if is_gone(store, repo.id, self._scope.cutoff_ns):
                for claim in list(repo.storage.list(f"{repo.prefix}claims/")):
                    repo.storage.delete(claim.key)
            if in_use := store.opened.get(repo.id):
                in_use.refresh()
        return done

    def _tidy_shared(self, repo: Repo) -> set[bytes]:
        """Returns the packs of the transactions that it has removed."""
        store, now = self._scope.repos.store, repo.storage.now_ns()
        gone = is_gone(store, repo.id, self._scope.cutoff_ns)
        abandoned = remove_transactions(repo, now - (0 if gone else max(self._grace_ns, UPLOAD_PATIENCE_NS)))
        tidy_logs(repo, self._who, gone)
        if not self._grace_ns:
            # Or the packs that have just come into the journal would be too young for this run.
            latest = max(self._scope.cutoff_ns, repo.journal.entries[-1].time_ns)
            self._scope = replace(self._scope, cutoff_ns=latest)
        return abandoned

    def _wait_for_leases(self, repo: Repo) -> None:
        """Wait, if the grace is so short that a deletion from a moment ago already counts."""
        ends = [at.time_ns for moves in repo.state.moves.values() for at, head in moves if head is None]
        if deletion := self._scope.repos.store.deleted.get(repo.id):
            ends.append(deletion.time_ns)
        ends += (summaries[-1][0].time_ns for summaries in repo.state.logs.values())
        latest = max((at for at in ends if at <= self._scope.cutoff_ns), default=0)
        time.sleep(min(max((latest - repo.storage.now_ns()) / 10**9 + SETTLE_SECONDS, 0), SETTLE_SECONDS))

    def _old_packs(self, repo: Repo) -> list[Pack]:
        """Data packs from before the grace period. Repacking does not make content young again."""
        gone = is_gone(self._scope.repos.store, repo.id, self._scope.cutoff_ns)
        found: list[Pack] = []
        for entry in repo.journal.entries:
            repacked = any(isinstance(event, events.PacksRemoved) for event in entry.events)
            if gone or repacked or entry.time_ns <= self._scope.cutoff_ns:
                added = (event for event in entry.events if isinstance(event, events.PacksAdded))
                found += (pack for event in added for pack in event.packs)
        return [pack for pack in found if pack.kind is Kind.DATA and pack.id in repo.state.packs.live]


def _listed_packs(repo: Repo) -> dict[bytes, tuple[int, int]]:
    """The size and time of each object in the store that is named like a pack."""
    directory = repo.objects.locator.directory
    return {
        bytes.fromhex(item.key[len(directory) :]): (item.size, item.mtime_ns)
        for item in repo.storage.list(directory)
        if _PACK_NAME.fullmatch(item.key[len(directory) :])
    }


class _Sweep:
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

    def remove_unrecorded(self, listed: dict[bytes, tuple[int, int]], abandoned_before: int) -> None:
        """Remove packs that no entry ever named, and those that an interrupted collection left behind."""

        def orphans() -> tuple[bytes, ...]:
            known = self._packs
            unnamed = listed.keys() - known.live.keys() - known.removed - self._marks.shared_packs.keys()
            return tuple(sorted(one for one in unnamed if listed[one][1] < abandoned_before))

        if not self._dry_run:
            # Recorded first, or a very slow writer could still land them.
            self._repo.append(self._who, lambda _: [events.PacksRemoved(ids)] if (ids := orphans()) else [])
            self._save_newly_shared(listed.keys() & self._packs.removed)
        unrecorded = (listed.keys() & self._packs.removed) | set(orphans() if self._dry_run else ())
        left = [pack for pack in self._packs.recorded if pack.id in unrecorded and pack.kind is Kind.DATA]
        for batch in () if self._dry_run else _batches(left):
            indexes = zip(batch, self._pool.map(self._contents, batch), strict=True)
            saved = self._save_newly_needed([_RetiredPack(pack, [], index or []) for pack, index in indexes])
            self._done.bytes_freed -= sum(placed.length for placed in saved)
        self._done.packs_removed += len(unrecorded)
        self._done.bytes_freed += sum(listed[one][0] for one in unrecorded)
        self._delete(unrecorded)

    def _save_newly_shared(self, removed: set[bytes]) -> None:
        """Store again what a very slow writer shared just before its packs were recorded as removed."""
        if not removed or not self._repo.state.is_shared:
            return
        self._marks.update(afresh=True)
        late = [pack for pack in self._marks.shared_packs.values() if pack.id in removed]
        with self._repo.writer() as writer:
            for pack in late:
                data = self._repo.storage.get_if_present(self._key(pack.id)) or b""
                for one in (self._contents(pack) or ()) if data else ():
                    writer.put_stored(pack.kind, one.id, data[one.offset : one.offset + one.length])
            append_with_packs(self._repo, self._who, writer, lambda _: ())

    def repack(self, packs: list[Pack]) -> None:
        """Rewrite each pack that holds garbage, and gather small ones if there are many."""
        small = {pack.id for pack in packs if pack.size < _SMALL_PACK and pack.count < 1024}
        gathered = small if len(small) >= _MANY_SMALL_PACKS else set()
        chosen = []
        for number, retired in enumerate(self._examine(packs), 1):
            self._progress(f"{self._repo.name}: reading pack indexes", number, len(packs))
            if retired.going or retired.pack.id in gathered:
                chosen.append(retired.pack)
        self._total = sum(pack.size for pack in chosen)
        for batch in _batches(chosen):
            for _ in range(_ATTEMPTS):
                retiring = [one for one in self._examine(batch) if one.going or one.pack.id in gathered]
                if self._replace(retiring):
                    break
            else:
                raise Busy(
                    f"other machines kept using or collecting the packs of {self._repo.name}",
                    hint="try again",
                )

    def _examine(self, packs: list[Pack]) -> Iterator[_RetiredPack]:
        for start in range(0, len(packs), 32):
            some = [pack for pack in packs[start : start + 32] if pack.id in self._packs.live]
            for pack, contents in zip(some, self._pool.map(self._contents, some), strict=True):
                if contents is None:
                    self._leave(pack)
                    continue
                yield _divide(pack, [], contents, self._marks.chunks)

    def _contents(self, pack: Pack) -> list[Placed] | None:
        with suppress(Corrupt, MissingKey):
            return self._repo.objects.locator.contents(pack)
        return None

    def _leave(self, pack: Pack) -> None:
        """A damaged pack stays as it is, so that nothing is made worse and fsck can still tell of it."""
        self._repo.refresh()  # Another collector may just have removed it.
        problem = f"pack {pack.id.hex()} is missing or damaged, and was left alone"
        if pack.id in self._packs.live and problem not in self._done.problems:
            self._done.problems.append(problem)

    def _replace(self, batch: list[_RetiredPack]) -> bool:
        """False if the repo moved on in a way that spoils the plan."""
        if self._dry_run:
            self._count(batch)
            return True
        worked = self._worked
        with self._repo.writer() as writer:
            batch = self._copy_staying(batch, writer)
            if not batch:
                return True
            going = {placed.id for retired in batch for placed in retired.going}
            for chunk in sorted(going):
                writer.put_stored(Kind.COLLECTED, chunk, b"")
            added = tuple(writer.flush())
            removed = tuple(retired.pack.id for retired in batch)

            def decide(_: int) -> list[events.Event]:
                self._marks.update()
                touched = (*removed, *(pack.id for pack in added))
                if going.isdisjoint(self._marks.chunks) and self._packs.removed.isdisjoint(touched):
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
        self._count([_divide(retired.pack, retired.staying, retired.going, saved) for retired in batch])
        self._delete(removed)
        return True

    def _save_newly_needed(self, removed: list[_RetiredPack]) -> list[Placed]:
        """Store again the going chunks that a lease or another repo came to need before the entry landed."""
        self._marks.update(afresh=True)
        going = {placed.id for retired in removed for placed in retired.going}
        wanted = unheld(self._repo, going & self._marks.chunks)
        if not wanted:
            return []
        late = [one for one in (_divide(one.pack, [], one.going, wanted) for one in removed) if one.staying]
        self._total += sum(retired.pack.size for retired in late)
        with self._repo.writer() as writer:
            saved = [placed for retired in self._copy_staying(late, writer) for placed in retired.staying]
            added = tuple(writer.flush())

            def decide(_: int) -> list[events.Event]:
                if not self._packs.removed.isdisjoint(pack.id for pack in added):
                    raise Busy(f"another collector removed uploads to {self._repo.name}", hint="try again")
                return [events.PacksAdded(added)] if added else []

            self._repo.append(self._who, decide)
        return saved

    def _copy_staying(self, batch: list[_RetiredPack], writer: PackWriter) -> list[_RetiredPack]:
        """Returns those whose every staying chunk is sound, and now in the writer."""

        def staying_chunks(retired: _RetiredPack) -> dict[bytes, bytes] | None:
            data = self._repo.storage.get_if_present(self._key(retired.pack.id)) if retired.staying else b""
            stored = {one.id: (data or b"")[one.offset : one.offset + one.length] for one in retired.staying}
            try:
                for chunk, encoded in stored.items():
                    decode_object(encoded, chunk, Kind.DATA)
            except Corrupt:
                return None
            return stored

        sound, copied = [], set[bytes]()
        for start in range(0, len(batch), 4):
            some = batch[start : start + 4]
            for retired, stored in zip(some, list(self._pool.map(staying_chunks, some)), strict=True):
                if stored is None:
                    self._leave(retired.pack)
                    continue
                sound.append(retired)
                for chunk, encoded in stored.items():
                    if chunk not in copied:
                        copied.add(chunk)
                        writer.put_stored(Kind.DATA, chunk, encoded)
                self._worked += retired.pack.size
                self._progress(f"{self._repo.name}: repacking bytes", self._worked, self._total)
        return sound

    def _count(self, batch: list[_RetiredPack]) -> None:
        done = self._done
        done.packs_removed += len(batch)
        done.chunks_removed += sum(len(retired.going) for retired in batch)
        done.bytes_freed += sum(placed.length for retired in batch for placed in retired.going)
        done.bytes_repacked += sum(placed.length for retired in batch for placed in retired.staying)

    def _delete(self, pack_ids: Iterable[bytes]) -> None:
        if not self._dry_run:
            list(self._pool.map(self._repo.storage.delete, map(self._key, pack_ids)))


def _batches(packs: list[Pack]) -> Iterator[list[Pack]]:
    """Each batch is one entry, which bounds the extra room that is needed and the work that can be lost."""
    batch: list[Pack] = []
    size = count = 0
    for pack in packs:
        batch.append(pack)
        size, count = size + pack.size, count + pack.count
        if size >= BATCH_BYTES or count >= _BATCH_OBJECTS or len(batch) >= _BATCH_PACKS:
            yield batch
            batch, size, count = [], 0, 0
    if batch:
        yield batch
