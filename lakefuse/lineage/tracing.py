"""A dataset's family tree, worked out from a repo's commits."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from lakefuse.history.events import JournalEntry, RefCreated, RefDeleted
from lakefuse.history.filters import PathQuery
from lakefuse.history.state import Recorded
from lakefuse.lineage.descent import Descent
from lakefuse.lineage.model import FamilyTree, Tagging, Version
from lakefuse.names import path_to_json
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader
from lakefuse.units import format_time


@dataclass(frozen=True, eq=False, repr=False)
class Member:
    """A version, with where to find its data."""

    version: Version
    commit: Recorded
    entry: Entry | None
    parents: tuple["Member", ...]
    same_as: str | None
    """The earliest version that was just the same, if this is not it."""


class Family:
    """Keep one for as long as is useful: each call to `catch_up` looks only at commits that are new."""

    def __init__(self, reader: Reader, path: bytes) -> None:
        self.path = path
        self.members: list[Member] = []
        self._reader = reader
        self._query = PathQuery(path)
        self._descent = Descent()
        self._first_with: dict[object, str] = {}
        self._seen = 0
        self._lock = threading.Lock()

    def catch_up(self, order: Sequence[Recorded]) -> list[Member]:
        """`order` is every commit of the repo, as recorded."""
        with self._lock:
            for commit in order[self._seen :]:
                self.add(commit, self._entry(commit))
                self._seen += 1
            return self.members.copy()

    def may_have_changed(self, commit: Recorded) -> bool:
        """Since its first parent, according to the journal's summary."""
        return not commit.parents or self._query.may_have_changed(commit.event)

    def _entry(self, commit: Recorded) -> Entry | None:
        if self.may_have_changed(commit):
            return trees.find(self._reader, commit.root, self.path)
        held = self.held_by(commit.parents[0])
        return held.entry if held else None

    def held_by(self, commit: Recorded) -> Member | None:
        node = self._descent.version_at(commit.id)
        return self.members[node.index] if node else None

    def add(self, commit: Recorded, entry: Entry | None) -> None:
        """Take in the next commit, given what it has at the dataset's path."""
        state = entry.identity if entry else None
        node = self._descent.add(commit.id, commit.commit.parents, state)
        if node is None:
            return
        version = Version(
            label=node.label,
            commit=commit.hex,
            parents=tuple(parent.label for parent in node.parents),
            branch=commit.event.branch,
            author=commit.commit.author,
            committer=commit.commit.committer,
            time=format_time(commit.commit.time_ns),
            activity=node.activity,
            message=commit.commit.message,
            content_id=entry.content_id if entry else None,
        )
        parents = tuple(self.members[parent.index] for parent in node.parents)
        self.members.append(Member(version, commit, entry, parents, self._first_with.get(state)))
        self._first_with.setdefault(state, node.label)


def family_tree(name: str, repo_id: str, path: bytes, members: Sequence[Member]) -> FamilyTree:
    return FamilyTree(name, repo_id, path_to_json(path), tuple(member.version for member in members))


def taggings(entries: Iterable[JournalEntry]) -> tuple[Tagging, ...]:
    ended: list[Tagging] = []
    standing: dict[str, Tagging] = {}
    for entry in entries:
        for event in entry.events:
            if isinstance(event, RefCreated) and event.is_tag:
                standing[event.name] = Tagging(event.name, event.commit.hex(), entry.sequence)
            elif isinstance(event, RefDeleted) and event.name in standing:
                ended.append(replace(standing.pop(event.name), deleted=entry.sequence))
    return (*ended, *standing.values())
