"""A journal in one store, beside the same journal in another."""

from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from contextlib import suppress

from msgspec.structs import replace

from lakefuse.errors import Corrupt, LakeError
from lakefuse.history import events
from lakefuse.history.journal import StoredJournal, decode_unlinked, encode_entry
from lakefuse.history.seen import SeenEntry
from lakefuse.storage.base import Storage


class MovedOn(LakeError):
    code = "mirror_moved_on"

    def __init__(self, destination: Storage, what: str) -> None:
        super().__init__(
            f"{destination.url} has moved on by itself: it has {what} that the source lacks",
            hint="check that the source comes first; to keep both histories, mirror to an empty store",
        )


class JournalCopy(StoredJournal):
    """The destination's. Make it before the source is read, or another mirror's entries look foreign."""

    def __init__(self, storage: Storage, prefix: str, pool: Executor, slots: Collection[int]) -> None:
        super().__init__(storage, prefix, pool)
        self.count = next(at for at in range(len(slots) + 1) if at + 1 not in slots)
        self._last = max(slots, default=0)

    def require_start_of(self, source: Sequence[bytes], what: str) -> None:
        for at in {self.count, self._last} - {0}:
            if (stored := self._slot(at)) is not None and source[at - 1 : at] != [stored]:
                try:
                    decode_unlinked(stored, at)
                except Corrupt:
                    raise Corrupt(
                        f"{self._storage.url}/{self.key(at)} is damaged", hint="delete it, and mirror again"
                    ) from None
                raise MovedOn(self._storage, what)

    def start(self, source: Sequence[bytes], what: str) -> None:
        if not self.count:
            self.extend(source[:1], 2, what)
            self.count = 1

    def extend(self, source: Sequence[bytes], together_from: int, what: str) -> None:
        """Entries show one by one, but those from `together_from` on show at once, with their first."""

        def create(at: int) -> None:
            if not self._storage.create(self.key(at), source[at - 1]):
                raise MovedOn(self._storage, what)

        first = self.count + 1 if self._last > self.count else together_from
        for at in range(self.count + 1, first):
            create(at)
        if later := range(first + 1, len(source) + 1):
            self._storage.create(self.incoming_key(first), b"")
            create(later[0])  # It is the one that a reader looks for.
            list(self._pool.map(create, later[1:]))
        try:
            if first <= len(source):
                create(first)
        except MovedOn:
            for at in reversed(later):
                if self._slot(at) == source[at - 1]:
                    self._storage.delete(self.key(at))
            raise
        if later:
            self._storage.delete(self.incoming_key(first))


class RepoListCopy(StoredJournal):
    """The destination's list of repos. With only some of them, it is a chain of its own."""

    def __init__(self, storage: Storage, pool: Executor) -> None:
        super().__init__(storage, "", pool)
        self._stored = [stored or b"" for stored in self.read_slots()]
        try:
            self._entries = [decode_unlinked(stored, at) for at, stored in enumerate(self._stored, 1)]
        except Corrupt as error:
            raise Corrupt(f"in {storage.url}, {error.message}", hint="mirror to an empty store") from None

    def repos(self, kind: type[events.RepoCreated | events.RepoDeleted]) -> set[str]:
        happened = (event for entry in self._entries for event in entry.events)
        return {event.repo for event in happened if isinstance(event, kind)}

    def require_part_of(self, source: Sequence[events.JournalEntry]) -> None:
        if not {entry.nonce for entry in self._entries} <= {entry.nonce for entry in source}:
            raise MovedOn(self._storage, "a change to its list of repos")

    def extend(self, source: Sequence[bytes], repos: Collection[str]) -> None:
        """Add the entries that concern no other repos than these."""
        held = {entry.nonce for entry in self._entries}
        for at, stored in enumerate(source, 1):
            entry = decode_unlinked(stored, at)
            named = [one for one in entry.events if isinstance(one, events.RepoCreated | events.RepoDeleted)]
            if entry.nonce not in held and all(one.repo in repos for one in named):
                self._append(entry, stored)

    def _append(self, entry: events.JournalEntry, stored: bytes) -> None:
        sequence, previous = len(self._stored) + 1, self._stored[-1][:32] if self._stored else b""
        if (entry.sequence, entry.previous) != (sequence, previous):
            rising = max(entry.time_ns, self._entries[-1].time_ns + 1000 if self._entries else 0)
            true_ns = entry.true_time_ns or entry.time_ns * (rising > entry.time_ns)
            entry = replace(entry, sequence=sequence, previous=previous, time_ns=rising, true_time_ns=true_ns)
            stored = encode_entry(entry)
        if not self._storage.create(self.key(sequence), stored):
            raise MovedOn(self._storage, "a change to its list of repos")
        self._stored.append(stored)
        self._entries.append(entry)


class JournalRestore(StoredJournal):
    def run(self, backup: Sequence[bytes], seen: SeenEntry) -> int:
        """Put back the lost or damaged entries that are known to have been here. Returns how many."""
        slots = self._read_all_slots()
        sound: set[int] = set()
        hashes = {seen.sequence: seen.hash} if seen.hash else {}
        for at, stored in slots.items():
            with suppress(Corrupt):
                hashes[at - 1] = decode_unlinked(stored or b"", at).previous
                hashes[at] = (stored or b"")[:32]
                sound.add(at)
        agrees = {at: backup[at - 1][:32] == one for at, one in hashes.items() if 0 < at <= len(backup)}
        bundled = (first + count - 1 for first, count in self._listed_bundles())
        last = min(max(seen.sequence, *slots, *bundled, 0), len(backup))
        if not all(agrees.values()):
            # The two histories part somewhere. An entry on which they agree vouches for all before it.
            last = max((at for at in agrees if agrees[at]), default=0)
        restored = [at for at in range(1, last + 1) if at not in sound]
        for at in restored:
            write = self._storage.create if slots.get(at) is None else self._storage.put
            write(self.key(at), backup[at - 1])
        return len(restored)
