"""A dataset's family tree read from the store itself, trusting nothing that this machine remembers."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from lakefuse.errors import ContentCollected, Corrupt
from lakefuse.history import graph
from lakefuse.history.diff import diff
from lakefuse.history.events import JournalEntry
from lakefuse.history.journal import Journal, decode_entry
from lakefuse.history.repo import repo_prefix
from lakefuse.history.state import Recorded, RepoState
from lakefuse.history.store import temporary_store
from lakefuse.lineage.content_check import BATCH_BYTES, ContentCheck
from lakefuse.lineage.model import Damage, Evidence, RemovedContent
from lakefuse.lineage.tracing import Family, Member, family_tree, taggings
from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, same
from lakefuse.objects.packs import Kind, Pack
from lakefuse.objects.store import Local, Objects
from lakefuse.policy.settings import RetainRule, parse_settings
from lakefuse.progress import Progress
from lakefuse.storage.base import MissingKey, Storage

_CACHE_BYTES = 8 * BATCH_BYTES
"""It starts empty, and only lets chunks be fetched many to a request."""


def examine(storage: Storage, name: str, path: bytes, *, read_content: bool, progress: Progress) -> Evidence:
    """Damage is reported in the answer, with the versions before it. A store that fails to answer raises."""
    with ExitStack() as opened:
        try:
            store = opened.enter_context(temporary_store(storage, _CACHE_BYTES))
        except Corrupt as error:
            damage = Damage(f"the lake's list of repos is damaged: {error.message}")
            return Evidence(storage.url, family_tree(name, "", path, []), (), damage)
        lake = _CheckedJournal(storage, "", store.local, lambda _: None)
        damage_to_lake = Damage(f"in the lake's list of repos, {lake.fault}") if lake.fault else None
        repo_id = store.names.get(name, "")
        if not repo_id:
            return Evidence(storage.url, family_tree(name, "", path, []), (), damage_to_lake)
        repo = _Examination(storage, repo_prefix(repo_id), store.local, path)
        found = repo.run(read_content, progress) or damage_to_lake
        tree = family_tree(name, repo_id, path, repo.family.members)
        return Evidence(
            storage.url, tree, repo.hashes, found, repo.met_collected,
            tags=repo.tags, purged=repo.purged, expired=repo.expired,
        )  # fmt: skip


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


_Kept = tuple[tuple[Member, ...], tuple[RetainRule, ...]]


class _Collection(NamedTuple):
    """The packs that list what one entry removed, and the repo as it stood then."""

    packs: list[Pack]
    heads: list[Recorded]
    commits: int
    settings: str
    is_purge: bool


class _Examination:
    def __init__(self, storage: Storage, prefix: str, local: Local, path: bytes) -> None:
        self._state = RepoState()
        self._collections: list[_Collection] = []
        self._entries: list[JournalEntry] = []
        self._journal = _CheckedJournal(storage, prefix, local, self._apply)
        # The state goes on following the journal, in case a collector moves objects while we read.
        self._objects = Objects(storage, prefix, self._state.packs, local, self._journal.catch_up)
        self._commits = self._state.order.copy()
        self.hashes = tuple(digest.hex() for digest in self._journal.hashes)
        self.tags = taggings(self._entries)
        self.met_collected = False
        self.purged = self.expired = RemovedContent()
        self.family = Family(self._objects, path)

    def _apply(self, entry: JournalEntry) -> None:
        state, known = self._state, len(self._state.packs.recorded)
        state.apply(entry)
        self._entries.append(entry)
        if packs := [pack for pack in state.packs.recorded[known:] if pack.kind is Kind.COLLECTED]:
            heads = [ref.head for ref in state.refs.values()]
            is_purge = bool(state.purges) and packs[0].id in state.packs.purged
            settings = state.settings if state.has_retention else ""
            self._collections.append(_Collection(packs, heads, len(state.order), settings, is_purge))

    def run(self, read_content: bool, progress: Progress) -> Damage | None:
        missing = None if self._commits else "the repo's journal is missing from the store"
        fault = self._journal.fault or missing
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
        damage = self._damage_in(content)
        if self.met_collected or self._state.purges:
            with suppress(Corrupt):  # Then `damage` tells of it.
                self._count_gaps(content)
        return damage

    def _damage_in(self, content: ContentCheck) -> Damage | None:
        with suppress(ContentCollected):
            return content.check(self.family.members, lambda _: True)
        self.met_collected = True
        while True:
            known = len(self._collections)
            try:
                return self._check_around_collections(content)
            except ContentCollected:
                # Unless a collector is at work, and this is news.
                if len(self._collections) == known:
                    return content.damage("it is marked as collected, though a ref reached it at the time")

    def _is_purged_import(self, content: Content) -> bool:
        return content.source is not None and content.id in self._state.packs.purged_files

    def _check_around_collections(self, content: ContentCheck) -> Damage | None:
        """A chunk's last removal excuses it only in the versions that the removal was entitled to take."""
        removed, chunks_of = self._last_removals(), defaultdict(set)
        for chunk, number in removed.items():
            chunks_of[number].add(chunk)
        needed_by: defaultdict[_Kept, set[bytes]] = defaultdict(set)
        for number, chunks in chunks_of.items():
            for kept in self._kept_by(self._collections[number]):
                needed_by[kept] |= chunks
        damage = content.check(self.family.members, lambda chunk: chunk not in removed)
        for (versions, rules), chunks in needed_by.items():
            is_excused = partial(self._is_covered, rules) if rules else None
            damage = damage or content.check(versions, chunks.__contains__, is_excused)
        return damage

    def _last_removals(self) -> dict[bytes, int]:
        """For each chunk, the place of the last collection that removed it."""
        removed: dict[bytes, int] = {}
        for number, collection in enumerate(self._collections[:]):
            for pack in collection.packs:
                with suppress(Corrupt, MissingKey):  # What it listed then shows as missing.
                    removed.update((placed.id, number) for placed in self._objects.locator.contents(pack))
        return removed

    def _kept_by(self, collection: _Collection) -> Iterator[_Kept]:
        """The versions that it had to leave whole, but for the paths that the rules cover."""
        members = self.family.members
        yield tuple(one for one in members if one.commit.number > collection.commits), ()
        if collection.is_purge:
            return
        reached, rules = set(graph.walk(collection.heads)), parse_settings(collection.settings).retain
        if not self._is_covered(rules, b""):
            yield tuple(one for one in members if one.commit in reached), rules
        if rules:
            shown = [trees.find(self._objects, head.root, self.family.path) for head in set(collection.heads)]
            yield tuple(one for one in members if any(same(one.entry, entry) for entry in shown)), ()

    def _is_covered(self, rules: tuple[RetainRule, ...], below: bytes) -> bool:
        return any(rule.covers(join_path(self.family.path, below).rstrip(b"/")) for rule in rules)

    def _count_gaps(self, content: ContentCheck) -> None:
        locator, members, removed = self._objects.locator, self.family.members, self._last_removals()
        locator.learn_chunks(sys.maxsize)

        def removal(chunk: Content) -> _Collection | None:
            is_absent = chunk.id in removed and not locator.known(chunk.id, Kind.DATA)
            return self._collections[removed[chunk.id]] if is_absent else None

        def is_purged(chunk: Content) -> bool:
            return self._is_purged_import(chunk) or bool((found := removal(chunk)) and found.is_purge)

        def is_collected(chunk: Content) -> bool:
            return bool((found := removal(chunk)) and not found.is_purge)

        reached = set(graph.walk(ref.head for ref in self._state.refs.values()))
        can_expire = self._state.has_retention
        self.purged = content.gap(members, is_purged)
        expirable = [one for one in members if can_expire and one.commit in reached]
        self.expired = content.gap(expirable, is_collected)
        self.met_collected = content.gap(members, is_collected).versions > self.expired.versions
