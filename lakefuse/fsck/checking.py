"""Checking one repo in the store: its journal, checkpoints, packs, trees and provenance."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from lakefuse.errors import Corrupt, MountError
from lakefuse.fsck.faults import Faults
from lakefuse.fsck.inventory import PURGED, Inventory
from lakefuse.fsck.records import RecordChecks
from lakefuse.fsck.shared import StoredBatches
from lakefuse.gc.leases import read_leases
from lakefuse.history import events
from lakefuse.history.events import Commit, JournalEntry
from lakefuse.history.metadata import damaged_copies
from lakefuse.history.purges import ERASURE
from lakefuse.history.repo import repo_prefix
from lakefuse.history.slots import JournalScan
from lakefuse.history.state import RepoState, purged_packs
from lakefuse.history.store import FORMAT_KEY, Store, read_format
from lakefuse.history.summary import SHARING
from lakefuse.objects.model import tree_of
from lakefuse.objects.packs import Kind, Pack
from lakefuse.objects.segments import Segments
from lakefuse.progress import Progress


class PathVersion(NamedTuple):
    """A path, at the first commit that holds this version of it."""

    path: bytes
    commit: bytes
    problem: str


@dataclass
class FsckFindings:
    entries: int = 0
    commits: int = 0
    packs: int = 0
    objects: list[tuple[str, str]] = field(default_factory=list)
    """Keys in the store, each with its problem."""
    damaged: list[PathVersion] = field(default_factory=list)
    damaged_commits: list[bytes] = field(default_factory=list)
    damaged_refs: list[str] = field(default_factory=list)
    collected: list[PathVersion] = field(default_factory=list)
    purged: list[PathVersion] = field(default_factory=list)
    faulty_packs: dict[str, Pack] = field(default_factory=dict)
    """Those among `objects`, by key."""
    needless_packs: list[Pack] = field(default_factory=list)
    """Faulty ones that are not reported, since other packs hold what they have lost."""
    absent: dict[bytes, Kind] = field(default_factory=dict)
    """Objects that are needed, and that no pack has a sound copy of."""

    def report(self, key: str, problem: str) -> None:
        self.objects.append((key, problem))


class _History:
    """What the entries that can be read say. Unlike a `RepoState`, it carries on past a gap."""

    def __init__(self, scan: JournalScan, findings: FsckFindings) -> None:
        self.commits: dict[bytes, tuple[Commit, int]] = {}
        self.heads: dict[str, bytes] = {}
        self.packs: dict[bytes, tuple[Pack, int]] = {}
        self.removed: set[bytes] = set()
        self.purged: set[bytes] = set()
        """As `PackList.purged`."""
        self.of_commits: set[int] = set()
        """The entries whose packs hold only what commits or shared changes need."""
        self._scan = scan
        self._findings = findings
        self.state: RepoState | None = RepoState()

    @property
    def is_whole(self) -> bool:
        return self.state is not None and self._scan.is_whole

    def add(self, entries: list[JournalEntry]) -> None:
        for entry in entries:
            try:
                if self.state is not None and self._scan.is_whole:
                    self.state.apply(entry)
            except Corrupt as error:
                self._findings.report(self._scan.key(entry.sequence), error.message)
                self.state = None
            for event in entry.events:
                self._add(event, entry.sequence)
            topics = {event.topic for event in entry.events if isinstance(event, events.Noted)}
            if topics <= {SHARING, ERASURE}:
                self.of_commits.add(entry.sequence)
            if ERASURE in topics:
                self.purged.update(purged_packs(entry))

    def _add(self, event: events.Event, sequence: int) -> None:
        match event:
            case events.PacksAdded():
                self.packs.update((pack.id, (pack, sequence)) for pack in event.packs)
            case events.PacksRemoved():
                self.removed.update(event.packs)
            case events.Committed():
                self.heads[event.branch] = identifier = events.commit_id(event.commit)
                with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                    commit = msgspec.msgpack.decode(event.commit, type=Commit)
                    self.commits.setdefault(identifier, (commit, sequence))
            case events.RefCreated():
                self.heads[event.name] = event.commit
            case events.RefDeleted():
                self.heads.pop(event.name, None)

    def unrecorded(self, packs: Iterable[Pack]) -> list[tuple[Pack, int]]:
        return [(pack, 0) for pack in packs if pack.id not in self.packs and pack.id not in self.removed]

    def live_packs(self) -> list[tuple[Pack, int]]:
        return [found for pack_id, found in self.packs.items() if pack_id not in self.removed]


def check(store: Store, repo_id: str, progress: Progress, *, read_data: bool = False) -> FsckFindings:
    """It trusts nothing that `store` has cached but the journals' lengths, and tells it of damaged packs."""
    storage, pool, prefix = store.storage, store.local.requests, repo_prefix(repo_id)
    findings = FsckFindings()
    _check_lake(store, findings, progress)
    batches = StoredBatches(store.unopened(repo_id, store.ids[repo_id]))
    scan = JournalScan(storage, prefix, pool, findings.report)
    history = _History(scan, findings)
    opened = store.opened.get(repo_id)
    history.add(scan.read(len(opened.journal.entries) if opened else 1, progress))
    inventory = Inventory(storage, prefix, pool, read_data)
    shared = batches.payload(history.state or RepoState())
    inventory.add_loose(shared.objects)
    inventory.examine([*history.live_packs(), *history.unrecorded(shared.packs)], history.purged, progress)
    # A pack that seems lost may have been repacked since the journal was read.
    while inventory.problems.keys() - history.removed:
        removed = len(history.removed)
        history.add(scan.read_new())
        inventory.examine(history.live_packs(), history.purged, progress)
        if len(history.removed) == removed:
            break
    inventory.forget_removed(history.removed)
    records = RecordChecks(inventory.get_meta)
    faults = Faults(inventory, records.record)
    _check_commits(history, faults, records, findings, progress)
    for branch, path, problem in batches.check(history.state or RepoState(), faults, findings.report):
        problem = f"in the shared changes of {branch}, {problem}"
        findings.damaged.append(PathVersion(path, history.heads[branch], problem))
    _report_packs(store, history, inventory, findings)
    for key in Segments(storage, prefix).damaged():
        findings.report(key, "this segment is damaged, and can safely be deleted")
    for key in damaged_copies(storage, prefix):
        findings.report(key, "this copy of metadata is damaged, and can safely be deleted")
    try:
        list(read_leases(storage, repo_id))
    except Corrupt as error:
        findings.report(f"{prefix}leases/", error.message)
    findings.absent = inventory.absent
    findings.entries, findings.commits = scan.count, len(history.commits)
    findings.packs = len(history.live_packs())
    return findings


def _report_packs(store: Store, history: _History, inventory: Inventory, findings: FsckFindings) -> None:
    is_whole = history.is_whole and not findings.damaged and not findings.damaged_commits
    for pack_id, problem in inventory.problems.items():
        store.local.damaged.add(pack_id)
        pack, sequence = history.packs.get(pack_id, (inventory.faulty[pack_id], 0))
        # What a lost pack held is known only through the commits that need it.
        if inventory.is_supplied_again(pack, is_whole and sequence in history.of_commits):
            findings.needless_packs.append(pack)
        else:
            findings.report(inventory.key(pack_id), problem)
            findings.faulty_packs[inventory.key(pack_id)] = pack


def _check_lake(store: Store, findings: FsckFindings, progress: Progress) -> None:
    """Without these, no mount finds the repo."""
    try:
        read_format(store.storage)
    except (Corrupt, MountError) as error:
        findings.report(FORMAT_KEY, error.message)
    scan = JournalScan(store.storage, "", store.local.requests, findings.report)
    scan.read(len(store.journal.entries), progress)


def _check_commits(
    history: _History, faults: Faults, records: RecordChecks, findings: FsckFindings, progress: Progress
) -> None:
    heads = set(history.heads.values())
    for number, (commit_id, (commit, recorded)) in enumerate(history.commits.items()):
        # No collection explains a gap in what a branch or tag shows now.
        sequence = sys.maxsize if commit_id in heads else recorded
        progress("checking commits", number, len(history.commits))
        root = tree_of(commit.root)
        worst = faults.of_tree(root)
        is_damaged = worst is not None and worst.is_damage_in(sequence)
        for path, fault in sorted(faults.newly_faulty(root, sequence)):
            listed = findings.damaged if fault.is_damage_in(sequence) else findings.collected
            listed = findings.purged if fault.collected_by == PURGED else listed
            listed.append(PathVersion(path, commit_id, fault.problem))
        try:
            if commit.provenance:
                records.manifest(commit.provenance)
        except Corrupt as error:
            is_damaged = True
            findings.damaged.append(
                PathVersion(b"", commit_id, f"its provenance cannot be read: {error.message}")
            )
        if is_damaged:
            findings.damaged_commits.append(commit_id)
    damaged = set(findings.damaged_commits)
    findings.damaged_refs = sorted(
        name for name, head in history.heads.items() if head in damaged or head not in history.commits
    )
