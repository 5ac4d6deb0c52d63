"""A dataset's family tree read from the store itself, trusting nothing that this machine remembers."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lakefuse.errors import ContentCollected, Corrupt
from lakefuse.history import events, graph
from lakefuse.history.diff import diff
from lakefuse.history.events import JournalEntry
from lakefuse.history.journal import Journal, decode_entry
from lakefuse.history.repo import repo_prefix
from lakefuse.history.state import Recorded, RepoState
from lakefuse.history.store import Store
from lakefuse.lineage.family.content_check import BATCH_BYTES, ContentCheck, Progress
from lakefuse.lineage.family.model import Damage, Evidence
from lakefuse.lineage.family.tracing import Family, Member, family_tree
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, same
from lakefuse.objects.store import Local, Objects
from lakefuse.storage.base import MissingKey, Storage

_CACHE_BYTES = 8 * BATCH_BYTES
"""It starts empty, and only lets chunks be fetched many to a request."""


def examine(storage: Storage, name: str, path: bytes, *, read_content: bool, progress: Progress) -> Evidence:
    """Damage is reported in the answer, with the versions before it. A store that fails to answer raises."""
    with tempfile.TemporaryDirectory(prefix="lakefuse-verify-") as scratch:
        try:
            store = Store(storage, Path(scratch), cache_size=_CACHE_BYTES, read_only=True)
        except Corrupt as error:
            damage = Damage(f"the lake's list of repos is damaged: {error.message}")
            return Evidence(storage.url, family_tree(name, "", path, []), (), damage)
        with store:
            lake = _CheckedJournal(storage, "", store.local, lambda _: None)
            damage_to_lake = Damage(f"in the lake's list of repos, {lake.fault}") if lake.fault else None
            repo_id = store.names.get(name, "")
            if not repo_id:
                return Evidence(storage.url, family_tree(name, "", path, []), (), damage_to_lake)
            repo = _Examination(storage, repo_prefix(repo_id), store.local, path)
            found = repo.run(read_content, progress) or damage_to_lake
            tree = family_tree(name, repo_id, path, repo.family.members)
            return Evidence(storage.url, tree, repo.hashes, found, repo.met_collected)


class _CheckedJournal:
    """A journal read slot by slot, as far as its chain holds."""

    def __init__(
        self, storage: Storage, prefix: str, local: Local, apply: Callable[[JournalEntry], None]
    ) -> None:
        self.hashes: list[bytes] = []
        self.fault: str | None = None
        self._storage = storage
        self._prefix = prefix
        self._apply = apply
        self._journal = Journal(storage, prefix, local.requests, lambda _: None)
        # Mounts read bundles where they can, so a forged bundle would deceive them with every slot intact.
        try:
            self._journal.load()
        except Corrupt as error:
            self.fault = error.message
        bundled = self._journal.hashes()
        try:
            for stored in self._journal.read_slots():
                self._accept(stored)
        except Corrupt as error:
            self.fault = error.message
        if not self.fault and self.hashes[: len(bundled)] != bundled:
            self.fault = "the journal's entries disagree with their bundled copies"

    def catch_up(self) -> None:
        with suppress(MissingKey):
            while not self.fault:
                self._accept(self._storage.get(self._journal.key(len(self.hashes) + 1)))

    def _accept(self, stored: bytes | None) -> None:
        sequence = len(self.hashes) + 1
        if stored is None:
            raise Corrupt(f"journal entry {sequence} is missing from the store")
        self._apply(decode_entry(stored, sequence, self.hashes[-1] if self.hashes else self._prefix.encode()))
        self.hashes.append(stored[:32])


class _Examination:
    def __init__(self, storage: Storage, prefix: str, local: Local, path: bytes) -> None:
        self._state = RepoState()
        self._collections: list[int] = []
        self._journal = _CheckedJournal(storage, prefix, local, self._apply)
        # The state goes on following the journal, in case a collector moves objects while we read.
        self._objects = Objects(storage, prefix, self._state.packs, local, self._journal.catch_up)
        self._commits = self._state.order.copy()
        self.hashes = tuple(digest.hex() for digest in self._journal.hashes)
        self.met_collected = False
        self.family = Family(self._objects, path)

    def _apply(self, entry: JournalEntry) -> None:
        self._state.apply(entry)
        if any(isinstance(event, events.PacksRemoved) for event in entry.events):
            self._collections.append(entry.time_ns)

    def run(self, read_content: bool, progress: Progress) -> Damage | None:
        fault = self._journal.fault or (
            None if self._commits else "the repo's journal is missing from the store"
        )
        held: dict[Recorded, Entry | None] = {}
        for done, commit in enumerate(self._commits):
            progress("checking commits", done, len(self._commits))
            try:
                held[commit] = trees.find(self._objects, commit.root, self.family.path)
                self._check_summaries(commit, held)
            except Corrupt as error:
                return Damage(fault or f"commit {commit.hex[:12]} is damaged: {error.message}")
            self.family.add(commit, held[commit])
        if fault:
            return Damage(fault)
        return self._check_content(progress) if read_content else None

    def _check_summaries(self, commit: Recorded, held: dict[Recorded, Entry | None]) -> None:
        """Filters and digests spare a mount from reading trees, so a false one would hide a version."""
        entry = held[commit]
        if not self.family.may_have_changed(commit) and not same(entry, held[commit.parents[0]]):
            raise Corrupt("it changes the dataset, but its journal entry says that it does not")
        for parent in commit.parents:
            if same(entry, held[parent]):
                changes = diff(self._objects, held[parent], entry, hidden=True)
                if not all(same(change.old, change.new) for change in changes):
                    raise Corrupt("it changes the dataset, but its tree's digest says that it does not")

    def _check_content(self, progress: Progress) -> Damage | None:
        content = ContentCheck(self._objects, progress)
        collectable = self._collectable()
        # Versions share chunks, each of which is read once, so those that may lack none go first.
        for member in sorted(self.family.members, key=lambda member: member.commit in collectable):
            try:
                content.check(member.entry, may_be_collected=member.commit in collectable)
            except Corrupt as error:
                return _damage_to(member, error.message)
            except ContentCollected:
                if member.commit not in self._collectable():
                    return _damage_to(member, "it is marked as collected, though a ref has always reached it")
        self.met_collected = content.met_collected
        return None

    def _collectable(self) -> set[Recorded]:
        """The commits that no ref reached at the time of some collection, and later ones built on those."""
        found: set[Recorded] = set()
        for time_ns in self._collections:
            latest = (
                next((head for at, head in reversed(moves) if at <= time_ns), None)
                for moves in self._state.moves.values()
            )
            reached = set(graph.walk(head for head in latest if head))
            found.update(c for c in self._commits if c.commit.time_ns <= time_ns and c not in reached)
        for commit in self._commits:
            if not found.isdisjoint(commit.parents):
                found.add(commit)
        return found


def _damage_to(member: Member, cause: str) -> Damage:
    label = member.version.label
    return Damage(f"the content of version {label} is damaged: {cause}", label)
