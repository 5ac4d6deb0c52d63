"""A repo as its journal leaves it: refs, commits, packs and settings."""

import stat
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from lakefuse.errors import Corrupt, UnsupportedFormat
from lakefuse.history import events
from lakefuse.history.events import Access, Commit, JournalEntry
from lakefuse.history.purges import ERASURE, EXPIRY, PURGE, RETAIN, Purge
from lakefuse.history.summary import SHARING, SharedSummary
from lakefuse.names import title_of
from lakefuse.objects.model import Entry, decoder, is_directory
from lakefuse.objects.packs import Kind, PackList

PROTECTED_TAGS = "protected_tags"
FEATURES = frozenset([SHARING, PURGE, RETAIN, EXPIRY, PROTECTED_TAGS])
"""The optional features of the format that this version understands."""

_decode_commit = decoder(Commit, "a commit")
_decode_purge = decoder(Purge, "a purge")
_decode_summary = decoder(SharedSummary, "a summary of shared changes")


def decode_commit(stored: bytes) -> Commit:
    commit = _decode_commit(stored)
    if not is_directory(commit.root) or not stat.S_ISDIR(commit.root.mode):
        raise Corrupt("a commit is malformed: its root is no directory")
    return commit


def purged_packs(entry: JournalEntry) -> list[bytes]:
    """Of an erasure: the packs that it removes, and those that list the chunks which it erases."""
    return [*entry.removed_packs, *(pack.id for pack in entry.added_packs if pack.kind is Kind.COLLECTED)]


@dataclass(slots=True, eq=False, repr=False)
class Recorded:
    """A commit, with what the journal says about it."""

    id: bytes
    commit: Commit
    parents: tuple["Recorded", ...]
    number: int
    """Its place among the repo's commits, from 1. Parents come before their children."""
    sequence: int
    """The journal entry that recorded it."""
    event: events.Committed

    @property
    def hex(self) -> str:
        return self.id.hex()

    @property
    def title(self) -> str:
        return title_of(self.commit.message)

    @property
    def root(self) -> Entry:
        return self.commit.root


@dataclass(frozen=True, slots=True)
class RefState:
    name: str
    head: Recorded
    is_tag: bool
    access: Access


class Requirements:
    """Features that the store needs, and that this version lacks."""

    def __init__(self) -> None:
        self._missing: dict[str, set[str]] = {"read": set(), "write": set(), "collect": set()}
        self.named: set[str] = set()
        """Every feature that has been required, for any purpose."""

    def add(self, required: events.Required) -> None:
        self.named.update(required.read, required.write, required.collect)
        for purpose, missing in self._missing.items():
            missing.update(set(getattr(required, purpose)) - FEATURES)
        self.check("read")

    def check(self, purpose: str) -> None:
        if missing := self._missing[purpose]:
            raise UnsupportedFormat(f"to {purpose} here takes the feature {', '.join(sorted(missing))}")


class RepoState:
    """One thread at a time applies entries. Others read without a lock, and copy a dict to iterate."""

    def __init__(self) -> None:
        self.refs: dict[str, RefState] = {}
        self.commits: dict[bytes, Recorded] = {}
        self.order: list[Recorded] = []
        self.moves: defaultdict[str, list[tuple[JournalEntry, Recorded | None]]] = defaultdict(list)
        """For each name ever used, the entries that moved it, and where to. None is a deletion."""
        self.packs = PackList()
        self.settings = ""
        self.access = Access(0o755, 0, 0)
        self.reserved: dict[str, str] = {}
        self.notes: defaultdict[str, list[tuple[JournalEntry, bytes]]] = defaultdict(list)
        self.requirements = Requirements()
        self.is_shared = False
        """Shared changes or transactions have been used here."""
        self.summaries: dict[str, SharedSummary] = {}
        """The latest, for each branch that has a shared log."""
        self.logs: defaultdict[bytes, list[tuple[JournalEntry, SharedSummary]]] = defaultdict(list)
        """For each log that has ever been, its summaries and their entries."""
        self.shares: set[bytes] = set()
        self.purges: list[tuple[JournalEntry, Purge]] = []
        self.is_closed = False
        self.refs_deleted = 0

    @property
    def has_retention(self) -> bool:
        """Whether it has ever had a retention rule."""
        return RETAIN in self.requirements.named

    def heads_since(self, time_ns: int) -> Iterator[list[Recorded]]:
        """For each name ever used, the commits that it has stood for since then."""
        for moves in list(self.moves.values()):
            standing = max(bisect_right(moves, time_ns, key=lambda move: move[0].time_ns) - 1, 0)
            yield [head for _, head in moves[standing:] if head]

    def apply(self, entry: JournalEntry) -> None:
        try:
            for event in entry.events:
                self._apply(entry, event)
        except KeyError:
            raise Corrupt(f"journal entry {entry.sequence} names an unknown commit or ref") from None
        except Corrupt as error:
            raise Corrupt(f"in journal entry {entry.sequence}, {error.message}") from None

    def _apply(self, entry: JournalEntry, event: events.Event) -> None:
        match event:
            case events.PacksAdded():
                for pack in event.packs:
                    self.packs.add(pack)
            case events.Committed():
                self._add_commit(entry, event)
            case events.RefCreated():
                self._move(
                    entry, RefState(event.name, self.commits[event.commit], event.is_tag, event.access)
                )
            case events.RefDeleted():
                del self.refs[event.name]
                self.summaries.pop(event.name, None)
                self.refs_deleted += 1
                self.moves[event.name].append((entry, None))
            case events.AccessChanged(name=""):
                self.access = event.access
            case events.AccessChanged():
                self.refs[event.name] = replace(self.refs[event.name], access=event.access)
            case events.Reserved():
                self.reserved[event.branch] = event.holder
            case events.PacksRemoved():
                for pack_id in event.packs:
                    self.packs.remove(pack_id)
            case events.Configured():
                self.settings = event.settings
            case events.Noted() if event.topic == SHARING:
                summary = _decode_summary(event.body)
                self.logs[summary.log].append((entry, summary))
                self.shares.update(filter(None, [summary.share]))
                self.summaries[self.refs[summary.branch].name] = summary
            case events.Noted() if event.topic == PURGE:
                purge = _decode_purge(event.body)
                self.packs.purged_files.update(file.id for file in purge.files)
                self.purges.append((entry, purge))
            case events.Noted() if event.topic == ERASURE:
                self.packs.purged.update(purged_packs(entry))
            case events.Noted():
                self.notes[event.topic].append((entry, event.body))
            case events.Required():
                self.requirements.add(event)
                self.is_shared |= SHARING in event.write
            case events.RepoDeleted():
                self.is_closed = True

    def _add_commit(self, entry: JournalEntry, event: events.Committed) -> None:
        commit = decode_commit(event.commit)
        parents = tuple([self.commits[parent] for parent in commit.parents])
        identifier = events.commit_id(event.commit)
        recorded = self.commits.get(identifier)
        if recorded is None:
            recorded = Recorded(identifier, commit, parents, len(self.order) + 1, entry.sequence, event)
            self.commits[identifier] = recorded
            self.order.append(recorded)
        # The first commit creates its branch.
        access = self.refs[event.branch].access if parents else self.access
        self._move(entry, RefState(event.branch, recorded, False, access))

    def _move(self, entry: JournalEntry, ref: RefState) -> None:
        self.moves[ref.name].append((entry, ref.head))
        self.refs[ref.name] = ref
