"""Copying one repo: its packs, then the entries that name them, and last what its source has deleted."""

import re
from collections.abc import Callable
from concurrent.futures import Executor

import msgspec

from lakefuse.errors import Corrupt
from lakefuse.history.repo import Repo
from lakefuse.mirror.journals import JournalCopy, MovedOn
from lakefuse.objects.packs import Kind, Pack, decode_index, decode_object
from lakefuse.sharing.batches import RECEIPT_BYTES, SharedBatch
from lakefuse.sharing.log import LOG_KEY, SharedLog, log_key
from lakefuse.storage.base import Storage

_PACK = "packs/([0-9a-f]{32})"
_HINT = r"bundles/\d{12}-\d+|metadata/\d{12}|segments/\d{10}-\d{10}-\d\d"


class MirroredRepo(msgspec.Struct):
    repo: str
    repo_id: str
    deleted: bool
    journal_entries: int = 0
    shared_batches: int = 0
    packs_copied: int = 0
    packs_removed: int = 0
    bytes_copied: int = 0
    problems: list[str] = []


def is_sound(pack: Pack, data: bytes) -> bool:
    try:
        placed = decode_index(pack, data[pack.index_start :])
        for one, offset, length in placed if pack.kind is not Kind.COLLECTED else ():
            decode_object(memoryview(data)[offset : offset + length], one, pack.kind)
    except Corrupt:
        return False
    return True


class _Listing:
    """The objects of one repo in one store. Keys of any other form are passed over."""

    def __init__(self, storage: Storage, prefix: str) -> None:
        self.sizes = {item.key[len(prefix) :]: item.size for item in storage.list(prefix)}
        self.slots = {int(name[1]) for name in self.names(r"journal/(\d{12})")}
        self.packs = {bytes.fromhex(name[1]): self.sizes[name[0]] for name in self.names(_PACK)}
        self.batches = sorted((bytes.fromhex(one[1]), int(one[2])) for one in self.names(f"shared/{LOG_KEY}"))

    def names(self, pattern: str) -> list[re.Match[str]]:
        return list(filter(None, map(re.compile(pattern, re.ASCII).fullmatch, self.sizes)))


class RepoCopy:
    """Until `copy_packs`, nothing is written."""

    def __init__(self, repo: Repo, destination: Storage, pool: Executor, done: MirroredRepo) -> None:
        self.repo = repo
        self.done = done
        self._destination = destination
        self._pool = pool
        self._in_mirror = _Listing(destination, repo.prefix)
        self._journal = JournalCopy(destination, repo.prefix, pool, self._in_mirror.slots)
        self._batches: dict[str, bytes] = {}
        self._leases: dict[str, bytes | None] = {}
        self._wanted: dict[bytes, Pack] = {}
        self._copied = set[bytes]()
        repo.journal.load()

    def plan(self) -> None:
        """Fix the moment of the source that is to be copied, and refuse a destination that has moved on."""
        self._look()
        self._journal.require_start_of(self.repo.journal.stored, f"changes to {self.repo.name}")
        for log, number in () if self.done.deleted else dict(self._in_mirror.batches).items():
            self._require_batch(log, number)

    def _look(self) -> None:
        """The journal is read last, so that it accounts for everything that was listed or read before."""
        repo, storage = self.repo, self.repo.storage
        self._in_source = _Listing(storage, repo.prefix)
        last = dict(self._in_source.batches)
        summarised = {log: summaries[-1][1].position for log, summaries in repo.state.logs.items()}
        keys = [log_key(repo, log, n + 1) for log in last for n in range(summarised.get(log, 0), last[log])]
        found = dict(zip(keys, self._pool.map(storage.get_if_present, keys), strict=True))
        leases = [repo.prefix + name[0] for name in self._in_source.names("leases/[0-9a-f]{32}")]
        self._leases = dict(zip(leases, self._pool.map(storage.get_if_present, leases), strict=True))
        repo.refresh()
        if not repo.state.order or len(repo.journal.entries) < max(self._in_source.slots, default=0):
            repo.journal.require_no_gap()
        if not repo.state.order:
            raise Corrupt("its journal is missing from the store")
        repo.state.requirements.check("collect")
        self._batches, self._wanted = {}, dict(repo.state.packs.live)
        for summary in repo.state.summaries.values():
            for number in range(summary.position, last.get(summary.log, 0)):
                if stored := found.get(key := log_key(repo, summary.log, number + 1)):
                    self._batches[key] = stored
                    packs = SharedBatch.decode(repo.objects, key, stored).payload.packs
                    self._wanted |= {one.id: one for one in packs if one.id not in repo.state.packs.removed}
                elif not self.done.deleted:
                    raise Corrupt(f"the shared changes in {key} are missing from the store")
        for pack in self._wanted.values():
            is_whole = self._in_mirror.packs.get(pack.id) == pack.size
            if is_whole and f"incoming/{pack.id.hex()}" not in self._in_mirror.sizes:
                self._copied.add(pack.id)

    def _require_batch(self, log: bytes, number: int) -> None:
        key, state = log_key(self.repo, log, number), self.repo.state
        known = self._batches.get(key, b"")[:RECEIPT_BYTES]
        if not known and log in state.logs:
            known = SharedLog(self.repo, "").receipt(log, number) or b""
            has_ended = all(summary.log != log for summary in state.summaries.values())
            if known == bytes(RECEIPT_BYTES) or (has_ended and not known):
                return  # A repair gave that batch up, or its branch is gone.
        if self._destination.get_if_present(key, 0, RECEIPT_BYTES) not in (None, known):
            raise MovedOn(self._destination, f"shared changes to {self.repo.name}")

    @property
    def bytes_to_copy(self) -> int:
        return sum(pack.size for pack in self._wanted.values() if pack.id not in self._copied)

    @property
    def may_drop_content(self) -> bool:
        new = self.repo.journal.entries[self._journal.count :]
        return any(entry.removed_packs for entry in new) or bool(self._in_mirror.batches)

    def start(self) -> None:
        """Copy the first entry, which is all that it takes to name the repo."""
        self.done.journal_entries += not self._journal.count
        self._journal.start(self.repo.journal.stored, f"changes to {self.repo.name}")

    def finish(self, is_named: bool) -> None:
        """A repo that the destination's list does not name has no readers there."""
        stored, count = self.repo.journal.stored, self._journal.count
        # The packs of these entries have been collected since, so no reader may stop at one of them.
        new, copied = self.repo.journal.entries[count:], self._copied
        lacking = (entry.sequence for entry in new for pack in entry.added_packs if pack.id not in copied)
        together_from = next(lacking, len(stored) + 1) if is_named else count + 1
        self._journal.extend(stored, together_from, f"changes to {self.repo.name}")
        self.done.journal_entries += len(stored) - count
        self._copy_batches()
        self._copy_others()
        self._delete()

    def copy_packs(self, on_copied: Callable[[int], None]) -> None:
        damaged, lost = set[bytes](), set[bytes]()
        while waiting := [self._wanted[one] for one in self._wanted.keys() - self._copied - damaged - lost]:
            known = len(lost)
            for pack, is_whole in zip(waiting, self._pool.map(self._copy_pack, waiting), strict=True):
                (lost if is_whole is None else self._copied if is_whole else damaged).add(pack.id)
                if is_whole is not None:
                    self.done.packs_copied += 1
                    self.done.bytes_copied += pack.size
                    on_copied(pack.size)
            if len(lost) > known:
                self._look()  # A collector may have moved their content.
        self._report(damaged & self._wanted.keys(), lost & self._wanted.keys())

    def _copy_pack(self, pack: Pack) -> bool | None:
        """Whether it is sound, or None if it is gone."""
        key, marker = self.repo.objects.locator.key(pack.id), f"incoming/{pack.id.hex()}"
        if (data := self.repo.storage.get_if_present(key)) is None:
            return None
        if not (is_whole := is_sound(pack, data)):
            # Its other objects are still worth having. The marker makes the next run copy it again.
            self._destination.put(self.repo.prefix + marker, b"")
        self._destination.put(key, data)
        return is_whole

    def _report(self, damaged: set[bytes], lost: set[bytes]) -> None:
        for packs, state in ((damaged, "damaged"), (lost, "missing")):
            self.done.problems += [f"pack {one.hex()} is {state} in the source" for one in sorted(packs)]
        new = self.repo.journal.entries[self._journal.count :]
        replacements = {pack.id for entry in new if entry.removed_packs for pack in entry.added_packs}
        if self._journal.count and replacements & (damaged | lost):
            raise Corrupt("the mirror may hold the only sound copy of that content")

    def _copy_batches(self) -> None:
        for key, stored in self._batches.items():
            if key.removeprefix(self.repo.prefix) not in self._in_mirror.sizes:
                if not self._destination.create(key, stored):
                    raise MovedOn(self._destination, f"shared changes to {self.repo.name}")
                self.done.shared_batches += 1

    def _copy_others(self) -> None:
        """Leases, so that staged files stay safe if the mirror takes the lake's place, and hints."""

        def copy(name: str) -> None:
            key = self.repo.prefix + name
            data = self._leases[key] if key in self._leases else self.repo.storage.get_if_present(key)
            if data and (name not in self._in_mirror.sizes or self._destination.get_if_present(key) != data):
                self._destination.put(key, data)

        hints = [name[0] for name in self._in_source.names(_HINT) if name[0] not in self._in_mirror.sizes]
        leases = [key.removeprefix(self.repo.prefix) for key in self._leases]
        list(self._pool.map(copy, [*hints, *leases]))

    def _delete(self) -> None:
        repo, mirror, source = self.repo, self._in_mirror, self._in_source
        # Until the source has deleted a pack, a collector or a purge may still take content out of it.
        removed = ((mirror.packs.keys() | self._copied) & repo.state.packs.removed) - source.packs.keys()
        self.done.packs_removed = len(removed)
        names = [name[0] for name in mirror.names(r"segments/[\d-]+") if name[0] not in source.sizes]
        names += [name[0] for name in mirror.names(r"incoming/\d{12}")]
        markers, settled = mirror.names("incoming/([0-9a-f]{32})"), self._copied | repo.state.packs.removed
        names += [name[0] for name in markers if bytes.fromhex(name[1]) in settled]
        keys = [*map(repo.objects.locator.key, removed), *(repo.prefix + name for name in names)]
        keys += {log_key(repo, *batch) for batch in mirror.batches} - self._batches.keys()
        list(self._pool.map(self._destination.delete, keys))
