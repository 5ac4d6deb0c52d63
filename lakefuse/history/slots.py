"""A journal as the store holds it now, read without trusting it to be whole."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress

from lakefuse.errors import Corrupt
from lakefuse.history.events import JournalEntry
from lakefuse.history.journal import StoredJournal, decode_bundle, decode_entry, decode_unlinked
from lakefuse.progress import Progress
from lakefuse.storage.base import Storage

ReportFault = Callable[[str, str], None]
"""Takes a key, and what is wrong with it."""


class JournalScan(StoredJournal):
    """Reads every entry that it can. A bundle's copy stands in for a slot that is lost or damaged."""

    def __init__(self, storage: Storage, prefix: str, pool: Executor, report: ReportFault) -> None:
        super().__init__(storage, prefix, pool)
        self.count = 0
        self.is_whole = True
        """No entry has had to be left out."""
        self._report = report
        self._tip: bytes | None = prefix.encode()

    def read(self, at_least: int, progress: Progress) -> list[JournalEntry]:
        """`at_least` entries are known to have existed."""
        copies: dict[int, list[tuple[str, bytes]]] = {}
        for key, first, held in self._bundles():
            for sequence, stored in enumerate(held, first):
                copies.setdefault(sequence, []).append((key, stored))
        expected = sorted(self._listed_slots().keys() | copies.keys() | {at_least} - {0})
        # A listing can miss a slot that is written while it runs, so each short gap is asked for too.
        wanted = sorted({near for sequence in expected for near in range(max(sequence - 8, 1), sequence + 1)})
        found = self._pool.map(self._slot, wanted)
        entries, differing = [], set()
        for sequence, slot in zip(wanted, found, strict=True):
            progress("reading the journal", sequence, wanted[-1])
            if sequence > self.count + 1:
                self._report(
                    self.key(self.count + 1), f"entries {self.count + 1} to {sequence - 1} are missing"
                )
                self._tip, self.is_whole = None, False
            candidates = copies.get(sequence, [])
            if sound := self._sound_entry(sequence, slot, [stored for _, stored in candidates]):
                entries.append(sound[0])
                differing |= {key for key, stored in candidates if stored != sound[1]}
        for key in sorted(differing):
            self._report(key, "this bundle differs from the journal")
        return entries

    def read_new(self) -> list[JournalEntry]:
        entries = []
        while (slot := self._slot(self.count + 1)) is not None:
            if sound := self._sound_entry(self.count + 1, slot, []):
                entries.append(sound[0])
        return entries

    def _sound_entry(
        self, sequence: int, slot: bytes | None, copies: list[bytes]
    ) -> tuple[JournalEntry, bytes] | None:
        self.count = sequence
        problem = f"journal entry {sequence} is missing"
        if slot is not None:
            try:
                return self._decode(sequence, slot), slot
            except Corrupt as error:
                problem = error.message
        for copy in copies:
            with suppress(Corrupt):
                entry = self._decode(sequence, copy)
                self._report(self.key(sequence), f"{problem}, but a bundle holds a sound copy")
                return entry, copy
        self._report(self.key(sequence), problem)
        self._tip, self.is_whole = None, False
        return None

    def _decode(self, sequence: int, stored: bytes) -> JournalEntry:
        tip = self._tip
        entry = decode_unlinked(stored, sequence) if tip is None else decode_entry(stored, sequence, tip)
        self._tip = stored[:32]
        return entry

    def _bundles(self) -> Iterator[tuple[str, int, list[bytes]]]:
        keys = {self._bundle_key(*one): one for one in self._listed_bundles()}
        for key, data in zip(keys, self._pool.map(self._storage.get_if_present, keys), strict=True):
            first, count = keys[key]
            held: list[bytes] = []
            with suppress(Corrupt):
                held = decode_bundle(data or b"")
            if len(held) == count and first > 0:
                yield key, first, held
            elif data is not None:
                self._report(key, "this bundle is malformed")
