"""Frees what the ledger holds for files that are no longer staged and jobs that have ended."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from lakefuse.provenance.recording.compiler import CommittedAs
from lakefuse.provenance.recording.drafts import decode_draft
from lakefuse.provenance.recording.ledger import (
    COMMITTED_AS,
    DRAFTS,
    LISTS,
    RUNS,
    Ledger,
    ListReference,
    Read,
    blocks,
    key_of,
)
from lakefuse.provenance.records.model import decode

_PAUSE = 20.0
_PAUSE_PER_SECOND_SPENT = 200
_LIST_KEY = 9


@dataclass
class Roots:
    notes: set[bytes] = field(default_factory=set)
    lists: set[int] = field(default_factory=set)
    runs: set[int] = field(default_factory=set)
    reads: list[Read] = field(default_factory=list)


class Reachable:
    """The keys, and the commits, that some roots lead to."""

    def __init__(self, ledger: Ledger, roots: Roots) -> None:
        self._ledger = ledger
        self._notes, self._lists = list(roots.notes), list(roots.lists)
        self.keys = {key_of(RUNS, run) for run in roots.runs}
        self.commits: set[tuple[str, bytes]] = set()
        self._visit_reads(roots.reads)
        visited: set[bytes] = set()
        while self._notes or self._lists:
            if self._lists:
                self._visit_list(self._lists.pop())
            elif (notes := self._notes.pop()) and notes not in visited:
                visited.add(notes)
                self._visit_notes(notes)

    def _visit_notes(self, notes: bytes) -> None:
        draft = decode_draft(notes)
        for part in draft.parts:
            self.keys.add(key_of(RUNS, part.run))
            self._lists += [span.list for span in part.spans]
        if draft.earlier:
            self.keys.add(key_of(DRAFTS, draft.earlier))
            self._notes.append(self._ledger.get(key_of(DRAFTS, draft.earlier)) or b"")

    def _visit_list(self, list_id: int) -> None:
        if key_of(LISTS, list_id) not in self.keys:
            self.keys.add(key_of(LISTS, list_id))
            for block in blocks(self._ledger, list_id):
                if isinstance(block, ListReference):
                    self._lists.append(block.list)
                else:
                    self._visit_reads(block)

    def _visit_reads(self, reads: Iterable[Read]) -> None:
        for source in (read.source for read in reads):
            commit = source.commit
            if source.staged_key:
                self.keys.add(source.staged_key)
                self._notes.append(source.notes)
                if stored := self._ledger.get(source.staged_key):
                    commit = decode(stored, CommittedAs).commit
            if commit:
                self.commits.add((source.repo, commit))


class Sweeper:
    """Roots are gathered while requests go on, so a key goes only when two sweeps running have missed it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._missed: set[bytes] = set()
        self._due = time.monotonic() + _PAUSE

    def is_due(self) -> bool:
        return time.monotonic() >= self._due and (bool(self._missed) or not self._ledger.is_swept)

    def sweep(self, roots: Roots, awaited: set[bytes]) -> set[bytes]:
        """Returns those of the `awaited` staged keys that nothing waits for any more."""
        start = time.monotonic()
        self._ledger.is_swept = True
        kept = Reachable(self._ledger, roots).keys
        keys = awaited | {
            key for space in (LISTS, RUNS, DRAFTS, COMMITTED_AS) for key, _ in self._ledger.scan(space)
        }
        missed = {key for key in keys if (key[:_LIST_KEY] if key.startswith(LISTS) else key) not in kept}
        gone, self._missed = missed & self._missed, missed - self._missed
        if gone:
            self._ledger.delete(*gone)
        now = time.monotonic()
        self._due = now + max(_PAUSE, (now - start) * _PAUSE_PER_SECOND_SPENT)
        return gone & awaited
