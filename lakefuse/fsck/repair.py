"""Making a journal one unbroken chain again. Whatever leaves it is first copied to `set-aside/`."""

from collections import defaultdict
from contextlib import suppress

from lakefuse.errors import Corrupt
from lakefuse.history.events import JournalEntry
from lakefuse.history.journal import StoredJournal, decode_bundle, decode_entry, decode_unlinked
from lakefuse.units import counted


class JournalRepair(StoredJournal):
    """Each step can be repeated, so a repair that was cut short is finished by the next."""

    def run(self) -> list[str]:
        """Returns what it did."""
        slots = self._read_all_slots()
        listed = list(slots)
        bundles = {one: self._bundle(*one) for one in self._listed_bundles()}
        chain = self._chain(slots, bundles)
        if not chain or self._is_damaged(slots, len(chain) + 1):
            return []  # What follows damage is this history's own, and a backup can bring it back.
        restored = [at for at, stored in enumerate(chain, 1) if slots[at] != stored]
        beyond = [at for at in listed if at > len(chain)]
        wrong = [
            (first, count) for first, count in bundles if bundles[first, count] != chain[first - 1 :][:count]
        ]
        leaving = {(at, slots[at]) for at in (*restored, *beyond)}
        leaving |= {(at, stored) for one in wrong for at, stored in enumerate(bundles[one], one[0])}
        kept = [(at, stored) for at, stored in leaving if stored and chain[at - 1 : at] != [stored]]
        for at, stored in kept:
            self._storage.create(f"{self._prefix}set-aside/{at:012d}-{stored[:8].hex()}", stored)
        # Segments name packs by their place in the journal.
        for segment in list(self._storage.list(f"{self._prefix}segments/")) if kept else ():
            self._storage.delete(segment.key)
        for bundle in wrong:
            self._storage.delete(self._bundle_key(*bundle))
        for at in reversed(beyond):
            if self._slot(at) == slots[at]:  # Or another repair came first, and a writer has the slot now.
                self._storage.delete(self.key(at))
        if beyond:
            self._storage.delete(self.incoming_key(len(chain) + 1))
        for at in restored:
            (self._storage.put if slots[at] else self._storage.create)(self.key(at), chain[at - 1])
        done = {
            f"restored {counted(len(restored), 'journal entry')} from bundles": restored,
            f"moved {counted(len(kept), 'journal entry')} to {self._prefix}set-aside/": kept,
            f"removed {counted(len(wrong), 'bundle')} that differed from the journal": wrong,
        }
        return [text for text, things in done.items() if things]

    def _bundle(self, first: int, count: int) -> list[bytes]:
        with suppress(Corrupt):
            return decode_bundle(self._storage.get_if_present(self._bundle_key(first, count)) or b"")
        return []

    def _chain(
        self, slots: dict[int, bytes | None], bundles: dict[tuple[int, int], list[bytes]]
    ) -> list[bytes]:
        """The entries that follow from the first. A bundle's copy stands in for a slot that does not."""
        copies: defaultdict[int, list[bytes]] = defaultdict(list)
        for (first, _), held in bundles.items():
            for at, stored in enumerate(held, first):
                copies[at].append(stored)
        chain: list[bytes] = []
        while True:
            at, previous = len(chain) + 1, chain[-1][:32] if chain else self._prefix.encode()
            # A listing can miss a slot that is written while it runs.
            slots[at] = slots.get(at) or self._slot(at)
            for stored in filter(None, [slots[at], *copies[at]]):
                with suppress(Corrupt):
                    decode_entry(stored, at, previous)
                    chain.append(stored)
                    break
            else:
                return chain

    def _is_damaged(self, slots: dict[int, bytes | None], at: int) -> bool:
        try:
            return (stored := slots[at]) is not None and not decode_unlinked(stored, at)
        except Corrupt:
            return True

    def set_aside(self) -> list[JournalEntry]:
        """The sound entries that this or any earlier repair took out of the journal, in order."""
        directory, entries = f"{self._prefix}set-aside/", []
        for name in sorted(self._storage.names(directory, r"(\d{12})-[0-9a-f]+"), key=lambda name: name[0]):
            with suppress(Corrupt):
                entries.append(decode_unlinked(self._storage.get(directory + name[0]), int(name[1])))
        return entries
