"""A numbered, create-only, hash-chained log in the store: the one point where machines agree."""

import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor

import msgspec

from lakefuse.blocking import before_waiting
from lakefuse.errors import Busy, Corrupt, StoreError, UnsupportedFormat
from lakefuse.history.events import Event, JournalEntry
from lakefuse.objects.model import decoder, hasher
from lakefuse.storage.base import Storage
from lakefuse.storage.remote import Unreachable

BUNDLE_SIZES = (32, 1024)
"""Bundles repeat runs of entries, so that a cold mount reads a long journal in a few requests."""

_PATIENCE = 120.0
_IN_FLIGHT = 2 * 10**9
_entry_hash = hasher("journal entry")
_decode = msgspec.msgpack.Decoder(JournalEntry).decode
decode_bundle = decoder(list[bytes], "a bundle")


class Unconfirmed(StoreError):
    code = "unconfirmed"
    hint = "once the store is back, `lakefuse audit` shows whether it landed; it will not be applied twice"


def encode_entry(entry: JournalEntry) -> bytes:
    body = msgspec.msgpack.encode(entry)
    return _entry_hash(body) + body


def decode_entry(stored: bytes, sequence: int, previous: bytes) -> JournalEntry:
    """The entry in a slot, checked against its own hash and the one before."""
    if _entry_hash(memoryview(stored)[32:]) != stored[:32]:
        raise Corrupt(f"journal entry {sequence} does not match its hash")
    try:
        entry = _decode(memoryview(stored)[32:])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if unknown := re.fullmatch(r"Invalid value (.*) - at `\$\.events\[\d+\]\.type`", str(error)):
            raise UnsupportedFormat(f"journal entry {sequence} uses the feature {unknown[1]}") from None
        raise Corrupt(f"journal entry {sequence} is malformed: {error}") from None
    if entry.sequence != sequence or entry.previous != previous:
        raise Corrupt(f"journal entry {sequence} does not follow from the entry before it")
    return entry


class StoredJournal:
    """A journal's slots and bundles in the store, as bytes."""

    def __init__(self, storage: Storage, prefix: str, pool: Executor) -> None:
        self._storage = storage
        self._prefix = prefix
        self._pool = pool

    def key(self, sequence: int) -> str:
        return f"{self._prefix}journal/{sequence:012d}"

    def _bundle_key(self, first: int, count: int) -> str:
        return f"{self._prefix}bundles/{first:012d}-{count}"

    def _slot(self, sequence: int) -> bytes | None:
        return self._storage.get_if_present(self.key(sequence))

    def _listed_slots(self) -> set[int]:
        return {int(name[0]) for name in self._storage.names(f"{self._prefix}journal/", r"\d{12}")}

    def _listed_bundles(self) -> list[tuple[int, int]]:
        """The first entry and the length of each, in order."""
        names = self._storage.names(f"{self._prefix}bundles/", r"(\d{12})-([1-9]\d{0,5})")
        return sorted((int(name[1]), int(name[2])) for name in names)

    def read_slots(self) -> Iterator[bytes | None]:
        """Every slot as the store holds it now, from the first to the last, with None for a gap."""
        present = self._listed_slots()
        last = min(max(present, default=0), len(present) + 1)
        return self._pool.map(self._slot, range(1, last + 1))


class Journal(StoredJournal):
    def __init__(
        self, storage: Storage, prefix: str, pool: Executor, apply: Callable[[JournalEntry], None]
    ) -> None:
        super().__init__(storage, prefix, pool)
        self.entries: list[JournalEntry] = []
        self.complete_until = 0
        """Entries from before this time have been read, unless one was unusually long on its way."""
        self._apply = apply
        self._stored: list[bytes] = []
        self.lock = threading.RLock()
        """Held while an entry is applied."""
        self._appending = threading.Lock()
        self._bundles: set[tuple[int, int]] = set()

    def hashes(self) -> list[bytes]:
        with self.lock:
            return [stored[:32] for stored in self._stored]

    def _tip(self) -> bytes:
        return self._stored[-1][:32] if self._stored else self._prefix.encode()

    def _accept(self, sequence: int, stored: bytes) -> None:
        with self.lock:
            if sequence == len(self.entries) + 1:
                entry = decode_entry(stored, sequence, self._tip())
                self._apply(entry)
                self._stored.append(stored)
                self.entries.append(entry)

    def load(self) -> None:
        """Read the whole journal, through bundles where there are any."""
        self._bundles.update(self._listed_bundles())
        longest = dict(sorted(self._bundles))
        chosen, first = [], 1
        while first in longest:
            chosen.append(self._bundle_key(first, longest[first]))
            first += longest[first]
        try:
            for bundle in self._pool.map(self._storage.get_if_present, chosen):
                for stored in decode_bundle(bundle or b""):
                    self._accept(len(self.entries) + 1, stored)
        except Corrupt:
            pass  # Bundles are only copies. The slots tell whether the journal itself is damaged.
        self.refresh(batch=8)
        # A lost slot would pass for the end of the journal, and a writer would fill it again.
        beyond = len(self.entries) + 2
        if self._slot(beyond) is not None:
            self._require_entries(beyond)

    def require_no_gap(self) -> None:
        """Several lost slots can pass for the end too, and then every later pack would pass for garbage."""
        self._require_entries(max(self._listed_slots(), default=0))

    def _require_entries(self, count: int) -> None:
        self.refresh()
        if len(self.entries) < count:
            raise Corrupt(f"journal entry {len(self.entries) + 1} is missing from the store")

    def refresh(self, batch: int = 1) -> None:
        """Catch up. With nothing new, this is one request."""
        before_waiting(self.refresh)
        started = time.time_ns()
        while True:
            first = len(self.entries) + 1
            found = (
                [self._slot(first)] if batch == 1 else self._pool.map(self._slot, range(first, first + batch))
            )
            for sequence, stored in enumerate(found, first):
                if stored is None:
                    self.complete_until = started - _IN_FLIGHT
                    return
                self._accept(sequence, stored)
            batch = min(batch * 2, 32)

    def append(self, who: str, decide: Callable[[int], Sequence[Event]]) -> JournalEntry | None:
        """Record the events that `decide` gives for the state as it stands, given the entry's time.

        If another writer takes the slot first, catch up and ask again. No events, no entry.
        """
        deadline = time.monotonic() + _PATIENCE
        losses = 0
        with self._appending:
            while time.monotonic() < deadline:
                with self.lock:
                    sequence, previous = len(self.entries) + 1, self._tip()
                    latest = self.entries[-1].time_ns if self.entries else 0
                # If the state moves on while `decide` reads it, this slot is taken and its answer is void.
                now = max(time.time_ns() // 1000 * 1000, latest + 1000)
                events = tuple(decide(now))
                if not events:
                    return None
                entry = JournalEntry(sequence, previous, os.urandom(16), now, who, events)
                stored = encode_entry(entry)
                decode_entry(stored, sequence, previous)  # Nothing could take an unreadable entry back.
                if self._create(sequence, stored):
                    self._accept(sequence, stored)
                    return entry
                losses += 1
                time.sleep(random.uniform(0, 0.002 * min(losses - 1, 25)))
                self.refresh()
                if self._stored[sequence - 1 : sequence] == [stored]:
                    return entry  # It was our own, and the copy that was compared got damaged on its way.
        raise Busy("other writers kept taking the journal's next slot", hint="try again")

    def _create(self, sequence: int, stored: bytes) -> bool:
        try:
            return self._storage.create(self.key(sequence), stored)
        except StoreError as error:
            # The write may have landed although its reply did not.
            unconfirmed = Unconfirmed(f"the store did not confirm the change: {error.message}")
            try:
                found = self._slot(sequence)
            except StoreError:
                raise unconfirmed from None
            if found is None:
                # One that timed out may still be on its way.
                raise (unconfirmed if isinstance(error, Unreachable) else error) from None
            return found == stored

    def write_bundles(self) -> None:
        first = 1
        for count in reversed(BUNDLE_SIZES):
            while first + count - 1 <= len(self.entries):
                if (first, count) not in self._bundles:
                    bundle = msgspec.msgpack.encode(self._stored[first - 1 : first - 1 + count])
                    self._storage.create(self._bundle_key(first, count), bundle)
                    self._bundles.add((first, count))
                first += count
