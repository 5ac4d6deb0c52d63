"""Turns staged files' drafts into stored records, with each job's reads written once."""

from collections.abc import Callable, Iterable
from functools import cache

import msgspec
from msgspec.structs import replace

from lakefuse.objects.model import Content
from lakefuse.provenance.recording import ledger as ledgers
from lakefuse.provenance.recording.drafts import decode_draft, with_earlier
from lakefuse.provenance.recording.ledger import Ledger, OpenedFile, Read
from lakefuse.provenance.records.model import (
    FORMAT,
    Derivation,
    Gap,
    Input,
    Obstacle,
    Part,
    PutMeta,
    Record,
    Run,
    RunTable,
    Span,
    encode,
    put_blocks,
)


class CommittedAs(msgspec.Struct, frozen=True, array_like=True):
    """Where bytes that were read while staged have been committed, if anywhere."""

    commit: bytes | None
    path: bytes
    content: Content | None
    origin: bytes = b""


class _List:
    def __init__(self, index: int, reads: list[Read]) -> None:
        self.index = index
        self.reads = reads
        self.inputs: list[Input] = []
        self.start = len(reads)
        self.stop = 0


class Compiler:
    """For one commit. `locate` says what has become of the bytes of a source that was staged, or unsure."""

    def __init__(
        self,
        ledger: Ledger,
        find_run: Callable[[int], Run | None],
        locate: Callable[[OpenedFile], CommittedAs],
    ) -> None:
        self._ledger = ledger
        self._find_run = find_run
        self._locate = cache(locate)
        self._derivations: dict[bytes, Derivation] = {}
        self._run_places: dict[int, int] = {}
        self._runs: list[Run] = []
        self._lists: dict[int, _List] = {}
        self._unfinished: set[_List] = set()
        self._beneath: set[tuple[str, bytes]] = set()

    def write(
        self,
        all_notes: Iterable[bytes],
        base: bytes,
        directories: tuple[tuple[bytes, bytes], ...],
        put_meta: PutMeta,
    ) -> tuple[bytes, dict[bytes, bytes]]:
        """Stores everything, and returns the run table's id and the origin for each of the notes."""
        derivations = {notes: self._derivation(notes) for notes in all_notes}
        # An intermediate file brings a draft of its own, which may reach further into any list.
        while self._unfinished:
            stored = self._unfinished.pop()
            stored.inputs += [self.resolve(read) for read in stored.reads[len(stored.inputs) : stored.stop]]
        lists = tuple(put_blocks(put_meta, stored.inputs) for stored in self._lists.values())
        run_table = put_meta(encode(RunTable(FORMAT, tuple(self._runs), lists, base, directories)))
        origins = {
            derivation: put_meta(encode(Record(FORMAT, run_table, derivation)))
            for derivation in set(derivations.values())
        }
        return run_table, {notes: origins[derivation] for notes, derivation in derivations.items()}

    def input_commits(self) -> list[tuple[str, bytes]]:
        """After `write`: the repos and commits that were read, or that uncommitted inputs were staged on."""
        used = (found for stored in self._lists.values() for found in stored.inputs[stored.start :])
        return sorted({(found.repo, found.commit) for found in used if found.commit} | self._beneath)

    def resolve(self, read: Read) -> Input:
        source, reader = read
        if not source.staged_key and not source.unsure:
            return Input(
                source.repo, source.commit, source.path, source.content, source.origin, source.ref, reader
            )
        place = self._locate(source)
        derivation = self._derivation(source.notes) if source.notes and not place.origin else None
        if place.commit is None and source.commit:
            self._beneath.add((source.repo, source.commit))
        opened_as = source.opened_as or source.path
        return Input(
            source.repo, place.commit, place.path, place.content, place.origin, source.ref, reader,
            derivation, b"" if opened_as == place.path else opened_as,
        )  # fmt: skip

    def _derivation(self, notes: bytes) -> Derivation:
        if notes not in self._derivations:
            drafts = list(with_earlier(decode_draft(notes), self._ledger))
            gaps: set[str] = {Gap.FORGOTTEN} if drafts[-1].earlier else set()
            gaps.update(gap for draft in drafts for gap in draft.gaps)
            parts = []
            for part in (part for draft in reversed(drafts) for part in draft.parts):
                gaps.update(part.gaps)
                spans = tuple(self._span(span, gaps) for span in part.spans)
                parts.append(Part(self._run(part.run, part.time), spans, part.writers, part.ref))
            self._derivations[notes] = Derivation(tuple(parts), tuple(sorted(gaps)), drafts[0].previous)
        return self._derivations[notes]

    def _span(self, span: Span, gaps: set[str]) -> Span:
        stored = self._lists.get(span.list)
        if stored is None:
            stored = self._lists[span.list] = _List(len(self._lists), ledgers.load(self._ledger, span.list))
        stop = min(span.stop, len(stored.reads))
        if stop < span.stop:
            gaps.add(Gap.FORGOTTEN)
        stored.start = min(stored.start, span.start)
        if stop > stored.stop:
            stored.stop = stop
            self._unfinished.add(stored)
        return Span(stored.index, min(span.start, stop), stop)

    def _run(self, number: int, written: int) -> int:
        if number not in self._run_places:
            self._run_places[number] = len(self._runs)
            self._runs.append(self._find_run(number) or Run(number.to_bytes(8), obstacle=Obstacle.UNSEEN))
        place = self._run_places[number]
        run = self._runs[place]
        if run.ended < written or not run.ended:
            self._runs[place] = replace(run, started=run.started or written, ended=max(written, run.started))
        return place
