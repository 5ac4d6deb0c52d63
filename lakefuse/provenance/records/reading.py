"""Reads stored records back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from lakefuse.errors import Corrupt
from lakefuse.objects.model import Content
from lakefuse.provenance.records.model import (
    BLOCK_LENGTH,
    GetMeta,
    Input,
    Lookup,
    Manifest,
    Output,
    Part,
    Record,
    Run,
    RunTable,
    Span,
    decode,
)

T = TypeVar("T")


class Records:
    """The records of one repo, with a cache that lasts as long as this object."""

    def __init__(self, get_meta: GetMeta) -> None:
        def loader(kind: type[T], kept: int) -> Callable[[bytes], T]:
            return lru_cache(kept)(lambda id: decode(get_meta(id), kind))

        self._get_meta = get_meta
        self.record, self.run_table = loader(Record, 4096), loader(RunTable, 64)
        self._block, self._lookup_block = loader(list[Input], 512), loader(list[Lookup], 512)

    def with_previous(self, origins: Iterable[bytes]) -> dict[bytes, Record]:
        """These records and those that they add to, by id."""
        reached: dict[bytes, Record] = {}
        for origin in origins:
            while origin and origin not in reached:
                reached[origin] = self.record(origin)
                origin = reached[origin].derivation.previous
        return reached

    def manifest(self, manifest_id: bytes) -> Manifest:
        return decode(self._get_meta(manifest_id), Manifest)

    def outputs(self, manifest: Manifest) -> Iterator[Output]:
        for block in manifest.outputs:
            yield from decode(self._get_meta(block), list[Output])

    def run(self, run_table: bytes, place: int) -> Run:
        try:
            return self.run_table(run_table).runs[place]
        except IndexError:
            raise Corrupt("a provenance record names a run that its run table lacks") from None

    def whole_lists(self, run_table: bytes, *, of_lookups: bool = False) -> list[Span]:
        lists = self.run_table(run_table).lookups if of_lookups else self.run_table(run_table).lists
        return [Span(number, 0, len(blocks) * BLOCK_LENGTH) for number, blocks in enumerate(lists)]

    def unvisited_inputs(
        self, run_table: bytes, parts: Iterable[Part], coverage: "Coverage", scope: object = None
    ) -> Iterator[Input]:
        """The parts' inputs, without those already visited in this scope, or else in this run table."""
        for span in (span for part in parts for span in part.spans):
            for fresh in coverage.unvisited(scope or run_table, span):
                yield from self.inputs(run_table, fresh)

    def inputs(self, run_table: bytes, span: Span) -> Iterator[Input]:
        return _stretch(self.run_table(run_table).lists, span, self._block)

    def lookups(self, run_table: bytes, span: Span) -> Iterator[Lookup]:
        return _stretch(self.run_table(run_table).lookups, span, self._lookup_block)


def _stretch(lists: Sequence[Sequence[bytes]], span: Span, load: Callable[[bytes], list[T]]) -> Iterator[T]:
    for number in range(span.start // BLOCK_LENGTH, -(-span.stop // BLOCK_LENGTH)):
        try:
            block = lists[span.list][number]
        except IndexError:
            raise Corrupt("a provenance record names inputs that its run table lacks") from None
        offset = number * BLOCK_LENGTH
        yield from load(block)[max(0, span.start - offset) : span.stop - offset]


class Coverage:
    """Which stretches of which lists have been visited, so that a thousand outputs of a job cost one pass."""

    def __init__(self) -> None:
        self._visited: dict[object, list[tuple[int, int]]] = {}

    def unvisited(self, scope: object, span: Span) -> list[Span]:
        stretches = self._visited.setdefault((scope, span.list), [])
        fresh, position = [], span.start
        low, high, apart = span.start, span.stop, []
        for start, stop in stretches:
            if stop < span.start or start > span.stop:
                apart.append((start, stop))
                continue
            if position < start:
                fresh.append(Span(span.list, position, start))
            position = max(position, stop)
            low, high = min(low, start), max(high, stop)
        if position < span.stop:
            fresh.append(Span(span.list, position, span.stop))
        stretches[:] = sorted([*apart, (low, high)])
        return fresh


@dataclass(frozen=True)
class NamedContent:
    """Something in `repo` that a record names. It may have only content, or only a record."""

    repo: str
    content: Content | None
    origin: bytes
    was_staged: bool = False
    """Then the content is in the store only if a later commit took it."""


def named_content(get_meta: GetMeta, origins: Iterable[bytes]) -> Iterator[NamedContent]:
    """The inputs that these records name, each once: what collection must keep for them."""
    records, coverage = Records(get_meta), Coverage()
    named: set[NamedContent] = set()
    for record in records.with_previous(origins).values():
        waiting = [record.derivation]
        while waiting:
            for found in records.unvisited_inputs(record.run_table, waiting.pop().parts, coverage):
                if found.derivation:
                    waiting.append(found.derivation)
                origin = found.derivation.previous if found.derivation else found.origin
                item = NamedContent(found.repo, found.content, origin, found.commit is None)
                if (item.content or item.origin) and item not in named:
                    named.add(item)
                    yield item
