"""Which files some bytes have reached as an input, directly or through other files."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import starmap

from lakefuse.objects.model import Content
from lakefuse.provenance.records.model import Derivation, Input, Part
from lakefuse.provenance.records.reading import Records
from lakefuse.provenance.staleness.reach import is_by_script, reaches
from lakefuse.purge.survey import FoundFile


@dataclass
class _Table:
    """The files whose records share a run table, by record."""

    repo: str
    id: bytes
    files: defaultdict[bytes, list[FoundFile]] = field(default_factory=lambda: defaultdict(list))


class Derived:
    """Inputs are known by their bytes, so that it does not matter under which name they were read."""

    def __init__(self, records: Callable[[str], Records], was_asked_for: Callable[[Input], bool]) -> None:
        """`was_asked_for` knows an input by its path, since staged bytes may have no content id."""
        self.files: list[FoundFile] = []
        self.beside: list[FoundFile] = []
        """Those for which only another step of the same job read the bytes."""
        self.by_scripts: list[FoundFile] = []
        """Those of `files` that a script wrote itself, and that only its commands' reads have reached."""
        self._records = records
        self._was_asked_for = was_asked_for
        self._tables: dict[tuple[str, bytes], _Table] = {}
        self._continuing: list[FoundFile] = []
        self._contents: set[Content] = set()
        self._origins: set[tuple[str, bytes]] = set()

    def consider(self, files: Iterable[FoundFile]) -> None:
        for file in files:
            repo, origin = file.repo.id, file.entry.origin
            if not origin or not _has_bytes(file.entry.data):
                continue
            record = self._records(repo).record(origin)
            previous = record.derivation.previous
            if previous and file.replaced and previous == file.replaced.origin:
                self._continuing.append(file)
            if previous or any(self._records(repo).run_table(record.run_table).lists):
                table = self._tables.setdefault((repo, record.run_table), _Table(repo, record.run_table))
                table.files[origin].append(file)

    def follow(self, contents: Iterable[Content]) -> None:
        self._contents.update(contents)
        count = -1
        while count != (count := len(self.files)):
            self.beside = []
            # In the order of the journals, so that a chain within one repo takes one round.
            for table in self._tables.values():
                self._search(table)
            appended = [one for one in self._continuing if one.replaced and self._is_known(one.replaced.data)]
            self._add([one for one in appended if not self._is_known(one.entry.data)])

    def _is_known(self, data: object) -> bool:
        return isinstance(data, Content) and data in self._contents

    def _add(self, files: list[FoundFile]) -> None:
        self.files += files
        self._contents.update(file.entry.data for file in files if isinstance(file.entry.data, Content))

    def _search(self, table: _Table) -> None:
        if not table.files:
            return
        records = self._records(table.repo)
        hits = self._hits(table)
        for origin in list(table.files):
            derivation = records.record(origin).derivation
            if self._is_reached(table.repo, derivation, hits):
                self._origins.add((table.repo, origin))
                if _is_only_by_script(records, table.id, hits.within(derivation)):
                    self.by_scripts += table.files[origin]
                self._add(table.files.pop(origin))
            elif any(hits.within(derivation)):
                self.beside += table.files[origin]

    def _hits(self, table: _Table) -> "_Hits":
        """The inputs that are sought, and the uncommitted ones that were made from those."""
        records, hits, passing = self._records(table.repo), _Hits(), []
        for span in records.whole_lists(table.id):
            for position, read in enumerate(records.inputs(table.id, span)):
                is_made = read.content is None and (read.repo, read.origin) in self._origins
                if is_made or self._is_known(read.content) or self._was_asked_for(read):
                    hits.add(span.list, position, read)
                elif read.derivation is not None:
                    passing.append((span.list, position, read))
        count = -1
        while count != (count := len(passing)):
            waiting, passing = passing, []
            for number, position, read in waiting:
                if read.derivation and self._is_reached(read.repo, read.derivation, hits):
                    hits.add(number, position, read)
                else:
                    passing.append((number, position, read))
        return hits

    def _is_reached(self, repo: str, derivation: Derivation, hits: "_Hits") -> bool:
        return (repo, derivation.previous) in self._origins or any(starmap(reaches, hits.within(derivation)))


class _Hits:
    """Some inputs of one run table, by their places in its lists."""

    def __init__(self) -> None:
        self._lists: defaultdict[int, list[tuple[int, Input]]] = defaultdict(list)

    def add(self, number: int, position: int, read: Input) -> None:
        self._lists[number].insert(self._index(number, position), (position, read))

    def _index(self, number: int, position: int) -> int:
        return bisect_left(self._lists[number], position, key=lambda hit: hit[0])

    def within(self, derivation: Derivation) -> Iterable[tuple[Part, Input]]:
        for part in derivation.parts:
            for span in part.spans:
                for at in range(self._index(span.list, span.start), self._index(span.list, span.stop)):
                    yield part, self._lists[span.list][at][1]


def _is_only_by_script(records: Records, table: bytes, hits: Iterable[tuple[Part, Input]]) -> bool:
    reached = (hit for hit in hits if reaches(*hit))
    ways = (is_by_script(records.run(table, part.run), part, read) for part, read in reached)
    return next(ways, False) and all(ways)


def _has_bytes(data: object) -> bool:
    return isinstance(data, Content) and data.size > 0
