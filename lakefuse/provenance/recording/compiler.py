"""Turns staged files' drafts into stored records, with each job's reads written once."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from copy import copy
from functools import cache
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from lakefuse.objects.model import Content
from lakefuse.provenance.recording import ledger as ledgers
from lakefuse.provenance.recording.drafts import decode_draft, with_earlier
from lakefuse.provenance.recording.ledger import Ledger, OpenedFile, Read
from lakefuse.provenance.records.model import (
    BLOCK_LENGTH,
    FORMAT,
    Derivation,
    Gap,
    Input,
    Lookup,
    Obstacle,
    Part,
    PutMeta,
    Record,
    RewrittenPath,
    Run,
    RunTable,
    Span,
    encode,
)

T = TypeVar("T", Input, Lookup)


class CommittedAs(msgspec.Struct, frozen=True, array_like=True):
    """Where bytes that were read while staged have been committed, if anywhere."""

    commit: bytes | None
    path: bytes
    content: Content | None
    origin: bytes = b""
    is_staged: bool = False


FindRun = Callable[[int], Run | None]
Locate = Callable[[OpenedFile], CommittedAs]


class _Blocks(Generic[T]):
    """A list that encodes each of its blocks once."""

    def __init__(self, items: Iterable[T] = (), encoded: dict[int, bytes] | None = None) -> None:
        self.items: list[T] = list(items)
        self.encoded = dict(encoded or {})

    def set(self, place: int, item: T) -> None:
        self.items[place : place + 1] = [item]
        self.encoded.pop(place // BLOCK_LENGTH, None)

    def blocks(self) -> list[bytes]:
        count = -(-len(self.items) // BLOCK_LENGTH)
        for number in set(range(count)) - self.encoded.keys():
            self.encoded[number] = encode(self.items[number * BLOCK_LENGTH : (number + 1) * BLOCK_LENGTH])
        return [self.encoded[number] for number in range(count)]


class _List:
    """A ledger's list, parted into files and lookups, since the first release knows only the former."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.inputs: _Blocks[Input] = _Blocks()
        self.lookups: _Blocks[Lookup] = _Blocks()
        self.lookup_positions: list[int] = []
        self.rewrites: list[RewrittenPath] = []
        self.loaded = 0
        self.unresolved: list[Read] = []
        self.unsettled: dict[int, Read] = {}
        """The inputs that a later commit may have to name differently."""

    def copy(self) -> "_List":
        new = copy(self)
        new.inputs = _Blocks(self.inputs.items, self.inputs.encoded)
        new.lookups = _Blocks(self.lookups.items, self.lookups.encoded)
        new.lookup_positions, new.rewrites = list(self.lookup_positions), list(self.rewrites)
        new.unresolved, new.unsettled = [], {}
        return new


class Compiler:
    """For one commit. `locate` says what has become of the bytes of a source that was staged, or unsure."""

    def __init__(self, ledger: Ledger, find_run: FindRun, locate: Locate) -> None:
        self._ledger = ledger
        self._run_places: dict[int, int] = {}
        self._runs: list[Run] = []
        self._lists: dict[int, _List] = {}
        self._commits: set[tuple[str, bytes]] = set()
        self._begin(find_run, locate)

    def _begin(self, find_run: FindRun, locate: Locate) -> None:
        self._find_run = cache(find_run)
        self._locate = cache(locate)
        self._derivations: dict[bytes, Derivation] = {}
        self._unfinished: set[_List] = set()

    def continued(self, span: Span, find_run: FindRun, locate: Locate) -> "Compiler":
        """Bring this one up to date with a long list, and return one for a commit that starts from it.

        So a long-lived job's commit costs what the job has read since its last one.
        """
        self._begin(find_run, locate)
        for stored in list(self._lists.values()):
            for place, read in list(stored.unsettled.items()):
                self._put(stored, place, read)
        self._spans(span, set())
        self._finish()
        for stored in self._lists.values():
            stored.inputs.blocks()
            stored.lookups.blocks()
        new = Compiler(self._ledger, find_run, self._locate)
        new._run_places, new._runs, new._commits = dict(self._run_places), list(self._runs), {*self._commits}
        new._lists = {key: stored.copy() for key, stored in self._lists.items()}
        # The locator holds the commit's staged files.
        del self._locate, self._derivations
        return new

    def write(
        self,
        all_notes: Iterable[bytes],
        base: bytes,
        directories: tuple[tuple[bytes, bytes], ...],
        put_meta: PutMeta,
    ) -> tuple[bytes, dict[bytes, bytes]]:
        """Stores everything, and returns the run table's id and the origin for each of the notes."""
        derivations = {notes: self._derivation(notes) for notes in all_notes}
        self._finish()
        lists = self._lists.values()
        inputs = tuple(tuple(map(put_meta, stored.inputs.blocks())) for stored in lists)
        lookups = tuple(tuple(map(put_meta, stored.lookups.blocks())) for stored in lists)
        rewrites = tuple(rewrite for stored in lists for rewrite in stored.rewrites)
        table = RunTable(FORMAT, tuple(self._runs), inputs, base, directories, lookups, rewrites)
        run_table = put_meta(encode(table))
        origins = {
            derivation: put_meta(encode(Record(FORMAT, run_table, derivation)))
            for derivation in set(derivations.values())
        }
        return run_table, {notes: origins[derivation] for notes, derivation in derivations.items()}

    def _finish(self) -> None:
        # An intermediate file brings a draft of its own, which may reach further into any list.
        while self._unfinished:
            stored = self._unfinished.pop()
            reads, stored.unresolved = stored.unresolved, []
            for read in reads:
                self._put(stored, len(stored.inputs.items), read)
        for key, stored in self._lists.items():
            stored.rewrites += ledgers.rewrites(self._ledger, key, len(stored.rewrites))

    def _put(self, stored: _List, place: int, read: Read) -> None:
        found, source = self.resolve(read), read.source
        if found.commit:
            self._commits.add((found.repo, found.commit))
        if stored.inputs.items[place : place + 1] != [found]:
            stored.inputs.set(place, found)
            if not found.commit:
                stored.unsettled[place] = read
        # Bytes that seem gone may be on their way into a commit, so they must seem so twice.
        elif found.commit or not (source.unsure or self._locate(source).is_staged):
            del stored.unsettled[place]

    def input_commits(self) -> list[tuple[str, bytes]]:
        """After `write`: the repos and commits that were read, or that uncommitted inputs were staged on."""
        return sorted(self._commits)

    def resolve(self, read: Read) -> Input:
        source, reader = read.source, read.reader
        if not source.staged_key and not source.unsure:
            return Input(
                source.repo, source.commit, source.path, source.content, source.origin, source.ref, reader,
                scopes=read.scopes,
            )  # fmt: skip
        place = self._locate(source)
        derivation = self._derivation(source.notes) if source.notes and not place.origin else None
        if place.commit is None and source.commit:
            self._commits.add((source.repo, source.commit))
        opened_as = source.opened_as or source.path
        return Input(
            source.repo, place.commit, place.path, place.content, place.origin, source.ref, reader,
            derivation, b"" if opened_as == place.path else opened_as, read.scopes,
            source.staged_key if place.is_staged and not place.content else b"",
        )  # fmt: skip

    def _derivation(self, notes: bytes) -> Derivation:
        if notes not in self._derivations:
            drafts = list(with_earlier(decode_draft(notes), self._ledger))
            gaps: set[str] = {Gap.FORGOTTEN} if drafts[-1].earlier else set()
            gaps.update(gap for draft in drafts for gap in draft.gaps)
            parts = []
            for part in (part for draft in reversed(drafts) for part in draft.parts):
                gaps.update(part.gaps)
                pairs = [self._spans(span, gaps) for span in part.spans]
                spans, lookups = (tuple(p[at] for p in pairs if p[at].start < p[at].stop) for at in (0, 1))
                run = self._run(part.run, part.time)
                parts.append(Part(run, spans, part.writers, part.ref, part.reach, lookups, part.moved_by))
            self._derivations[notes] = Derivation(tuple(parts), tuple(sorted(gaps)), drafts[0].previous)
        return self._derivations[notes]

    def _spans(self, span: Span, gaps: set[str]) -> tuple[Span, Span]:
        """The stretches of the files and of the lookups."""
        stored = self._lists.get(span.list) or self._lists.setdefault(span.list, _List(len(self._lists)))
        for read in ledgers.load(self._ledger, span.list, stored.loaded, span.stop):
            if lookup := read.source.lookup:
                stored.lookups.set(len(stored.lookup_positions), lookup)
                stored.lookup_positions.append(stored.loaded)
                if lookup.commit:
                    self._commits.add((lookup.repo, lookup.commit))
            else:
                stored.unresolved.append(read)
                self._unfinished.add(stored)
            stored.loaded += 1
        if stored.loaded < span.stop:
            gaps.add(Gap.FORGOTTEN)
        start, stop = min(span.start, stored.loaded), min(span.stop, stored.loaded)
        first, last = bisect_left(stored.lookup_positions, start), bisect_left(stored.lookup_positions, stop)
        return Span(stored.index, start - first, stop - last), Span(stored.index, first, last)

    def _run(self, number: int, written: int) -> int:
        place = self._run_places.setdefault(number, len(self._runs))
        run = self._find_run(number) or Run(number.to_bytes(8), obstacle=Obstacle.UNSEEN)
        known = self._runs[place] if place < len(self._runs) else run
        started = run.started or known.started or written
        ended = max(written, started, known.ended)
        self._runs[place : place + 1] = [replace(run, started=started, ended=ended)]
        return place
