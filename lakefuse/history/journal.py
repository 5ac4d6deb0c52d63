"""A numbered, create-only, hash-chained log in the store: the one point where machines agree."""

import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress

import msgspec

from lakefuse.blocking import before_waiting
from lakefuse.errors import Busy, Corrupt, LakeError, StoreError, UnsupportedFormat
from lakefuse.history import times
from lakefuse.history.events import Event, JournalEntry
from lakefuse.history.seen import Seen, SeenEntry
from lakefuse.objects.model import Envelope, decoder
from lakefuse.storage.base import Storage
from lakefuse.storage.remote import Unreachable

BUNDLE_SIZES = (32, 1024)
"""Bundles repeat runs of entries, so that a cold mount reads a long journal in a few requests."""

_PATIENCE = 120.0
_IN_FLIGHT = 2 * 10**9
_CHECK_LASTS = 1.0
"""Seconds for which an action's first look at the store still vouches for the entry that it builds on."""
_envelope = Envelope("journal entry")
encode_entry = _envelope.wrap
_decode = msgspec.msgpack.Decoder(JournalEntry).decode
decode_bundle = decoder(list[bytes], "a bundle")


class Unconfirmed(StoreError):
    code = "unconfirmed"
    hint = "once the store is back, `lakefuse audit` shows whether it landed; it will not be applied twice"


def decode_entry(stored: bytes, sequence: int, previous: bytes) -> JournalEntry:
    """The entry in a slot, checked against its own hash and the one before."""
    entry = decode_unlinked(stored, sequence)
    if entry.previous != previous:
        raise Corrupt(f"journal entry {sequence} does not follow from the entry before it")
    return entry


def decode_unlinked(stored: bytes, sequence: int) -> JournalEntry:
    """For an entry whose predecessor is lost, and which can only be checked against its own hash."""
    if (body := _envelope.unwrap(stored)) is None:
        raise Corrupt(f"journal entry {sequence} does not match its hash")
    try:
        entry = _decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if unknown := re.fullmatch(r"Invalid value (.*) - at `\$\.events\[\d+\]\.type`", str(error)):
            raise UnsupportedFormat(f"journal entry {sequence} uses the feature {unknown[1]}") from None
        raise Corrupt(f"journal entry {sequence} is malformed: {error}") from None
    if entry.sequence != sequence:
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

    def incoming_key(self, sequence: int) -> str:
        """While it exists and that slot is empty, the later slots are a mirror's, and do not count yet."""
        return f"{self._prefix}incoming/{sequence:012d}"

    def _is_incoming(self, sequence: int) -> bool:
        is_marked = self._storage.get_if_present(self.incoming_key(sequence)) is not None
        return is_marked and self._slot(sequence) is None

    def _listed_slots(self) -> dict[int, int]:
        slots = self._all_slots()
        gap = next(at for at in range(1, len(slots) + 2) if at not in slots)
        if gap <= len(slots) and self._is_incoming(gap):
            return {at: slots[at] for at in range(1, gap)}
        return slots

    def _all_slots(self) -> dict[int, int]:
        """When the store wrote each."""
        directory = f"{self._prefix}journal/"
        listed = ((item.key[len(directory) :], item.mtime_ns) for item in self._storage.list(directory))
        return {int(name): at for name, at in listed if re.fullmatch("[0-9]{12}", name)}

    def _read_all_slots(self) -> dict[int, bytes | None]:
        listed = sorted(self._all_slots())
        return dict(zip(listed, self._pool.map(self._slot, listed), strict=True))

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
        self, storage: Storage, prefix: str, pool: Executor, apply: Callable[[JournalEntry], None],
        seen: Seen | None = None,
    ) -> None:  # fmt: skip
        """Without `seen` it can only be read."""
        super().__init__(storage, prefix, pool)
        self.entries: list[JournalEntry] = []
        self.complete_until = 0
        """Entries from before this time have been read, unless one was unusually long on its way."""
        self.appended = 0
        """How many entries this process has added."""
        self._apply = apply
        self._stored: list[bytes] = []
        self.lock = threading.RLock()
        """Held while an entry is applied."""
        self._appending = threading.Lock()
        self._bundles: set[tuple[int, int]] = set()
        self._latest_ns = 0
        """The newest entry's time as it is stored."""
        self._dated = 0
        self._seen = seen
        self._expected = seen.entry if seen else SeenEntry()
        self._loss: LakeError | None = None
        self._checked = 0, 0.0
        self._incoming = 0

    @property
    def stored(self) -> list[bytes]:
        """The entries as the store holds them."""
        with self.lock:
            return self._stored[:]

    def hashes(self) -> list[bytes]:
        with self.lock:
            return [stored[:32] for stored in self._stored]

    def _tip(self) -> bytes:
        return self._stored[-1][:32] if self._stored else self._prefix.encode()

    def _add(self, sequence: int, stored: bytes) -> None:
        with self.lock:
            if sequence == len(self.entries) + 1:
                entry = decode_entry(stored, sequence, self._tip())
                latest_ns, entry.time_ns = entry.time_ns, entry.true_time_ns or entry.time_ns
                self._apply(entry)
                self._latest_ns = latest_ns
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
                    self._add(len(self.entries) + 1, stored)
        except Corrupt:
            pass  # Bundles are only copies. The slots tell whether the journal itself is damaged.
        self.refresh(batch=8)
        # A lost slot would pass for the end of the journal, and a writer would fill it again.
        beyond = len(self.entries) + 2
        if self._slot(beyond) is not None:
            if self._is_incoming(beyond - 1):
                self._incoming = beyond - 1
            else:
                self._require_entries(beyond)

    def require_no_gap(self) -> None:
        """Several lost slots can pass for the end too, and then every later pack would pass for garbage."""
        written = self._listed_slots()
        self._require_entries(max(written, default=0))
        times.correct_behind(self.entries[:], self._storage, written)

    def _require_entries(self, count: int) -> None:
        self.refresh()
        if len(self.entries) < count:
            raise Corrupt(f"journal entry {len(self.entries) + 1} is missing from the store")

    def refresh(self, batch: int = 1) -> None:
        """Catch up. With nothing new, this is one request."""
        before_waiting(self.refresh)
        started = self._storage.now_ns()
        while True:
            first = len(self.entries) + 1
            found = (
                [self._slot(first)] if batch == 1 else self._pool.map(self._slot, range(first, first + batch))
            )
            for sequence, stored in enumerate(found, first):
                if stored is None:
                    self._caught_up()
                    self.complete_until = started - _IN_FLIGHT
                    return
                try:
                    self._add(sequence, stored)
                except Corrupt:
                    # It may follow from another history. Before the entry that is expected, reading has only
                    # stopped short of that one.
                    if sequence > self._expected.sequence:
                        self.check_store()
                    raise
            batch = min(batch * 2, 32)

    def _caught_up(self) -> None:
        if (count := len(self.entries)) > self._dated:
            times.correct_ahead(self.entries[:count], self._dated, self._storage, self._listed_slots)
            self._dated = count
            if self._seen is not None and self.loss is None:
                self._seen.advance(count, self._stored[count - 1][:32])

    @property
    def loss(self) -> LakeError | None:
        """Set while the store, when it was last asked, lacks an entry that this machine has read."""
        expected = self._expected
        if self._seen is not None and expected.sequence:
            held = self._stored[expected.sequence - 1 : expected.sequence]
            if not held or held[0][:32] != expected.hash:
                return self._seen.error(is_replaced=bool(held))
        return self._loss

    def note_loss(self) -> None:
        """Something else shows that an entry is gone, such as staged changes on an unknown commit."""
        if self._seen is not None and self.loss is None:
            self._seen.lose()
            self._expected = self._seen.entry

    def accept(self) -> None:
        """Take what has been read for all that there ever was."""
        if self._seen is not None:
            self._seen.forget()
            self._expected, self._dated = SeenEntry(), 0
            self._caught_up()

    def check_store(self) -> None:
        """Refuse to build on an entry that the store no longer holds: the next would lie past a gap."""
        thread, at = self._checked
        if thread != threading.get_ident() or time.monotonic() - at > _CHECK_LASTS:
            self._compare_tip()
        if loss := self.loss:
            raise loss.with_traceback(None)

    def _compare_tip(self) -> None:
        if self._seen is not None and (sequence := len(self._stored)):
            known, found = self._stored[sequence - 1], self._slot(sequence)
            # A damaged copy is still the same entry, and so keeps either its hash or its body.
            is_same = found is not None and (found[:32] == known[:32] or found[32:] == known[32:])
            self._loss = None if is_same else self._seen.error(is_replaced=found is not None)

    @contextmanager
    def checked(self, refresh: Callable[[], object]) -> Iterator[None]:
        """`refresh` and `check_store` in one round trip. A prompt append in the block does not ask again."""
        started, comparing = time.monotonic(), self._pool.submit(self._compare_tip)
        refresh()
        comparing.result()
        self._checked = threading.get_ident(), started
        try:
            self.check_store()
            yield
        finally:
            self._checked = 0, 0.0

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
                    latest, true_latest = self._latest_ns, self.entries[-1].time_ns if self.entries else 0
                # If the state moves on while `decide` reads it, this slot is taken and its answer is void.
                now = max(self._storage.now_ns(), true_latest + 1000) // 1000 * 1000
                events = tuple(decide(now))
                if not events:
                    return None
                if sequence == self._incoming and self._is_incoming(sequence):
                    raise Busy(
                        "a mirror into this store is under way, or was cut short",
                        hint="mirror again, or if the source is gone, run `lakefuse fsck --repair`",
                    )
                rising = max(now, latest + 1000)
                entry = JournalEntry(
                    sequence, previous, os.urandom(16), rising, who, events, now * (rising > now)
                )
                stored = encode_entry(entry)
                decode_entry(stored, sequence, previous)  # Nothing could take an unreadable entry back.
                if not losses:  # After a loss, the winner's entry has vouched for those before it.
                    self.check_store()
                if self._create(sequence, stored):
                    self.appended += 1
                    self._add(sequence, stored)
                    with suppress(StoreError):  # It has landed, whatever else fails.
                        self._caught_up()
                    return self.entries[sequence - 1]
                losses += 1
                time.sleep(random.uniform(0, 0.002 * min(losses - 1, 25)))
                self.refresh()
                if self._stored[sequence - 1 : sequence] == [stored]:
                    # It was our own, and the copy that was compared got damaged on its way.
                    return self.entries[sequence - 1]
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
                    self.check_store()
                    bundle = msgspec.msgpack.encode(self._stored[first - 1 : first - 1 + count])
                    self._storage.create(self._bundle_key(first, count), bundle)
                    self._bundles.add((first, count))
                first += count
