"""Files, the reads behind them, and what has become of each read. `rules` draws the conclusions."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from lakefuse.objects.model import Content
from lakefuse.provenance.queries.query_context import Made
from lakefuse.provenance.queries.stale_answers import Change
from lakefuse.provenance.records.model import Input, Lookup, Part, Reach, Run, Span
from lakefuse.provenance.staleness.reach import scopes_of
from lakefuse.provenance.staleness.views import View

_position = attrgetter("position")


@dataclass(eq=False)
class File:
    """`view` is the ref on which it is judged."""

    view: View
    path: bytes
    content: Content | None
    made: Made | None
    is_gone: bool = False
    """It was a temporary file, which passes its inputs on."""
    is_edit: bool = False
    is_stale: bool = False
    writes: list["Write"] = field(default_factory=list)
    """Newest first, back through the versions that it is an edit of."""
    readers: list[tuple["Scan", "Finding"]] = field(default_factory=list)


class Cause(NamedTuple):
    repo: str | None
    """None for a script or a declared input outside the lake."""
    ref: str
    path: bytes
    change: Change
    reaches: bool
    read: Input | Lookup | None = None
    upstream: File | None = None
    by_script: bool = False


@dataclass(eq=False, slots=True)
class Finding:
    """A read that has changed, or whose file has inputs of its own and so may be stale."""

    position: int
    read: Input | Lookup
    view: View
    path: bytes
    change: Change
    upstream: File | None = None
    names: list[tuple[bytes, bool]] = field(default_factory=list)
    """For a listing: the paths that came or went, and whether each is there now."""
    is_certain: bool = True


class Scan:
    """One stored list of reads, as compared with the lake so far. Many outputs share one."""

    def __init__(self) -> None:
        self.reads: dict[int, Input | Lookup] = {}
        self._latest: dict[bytes, int] = {}
        """By the path that was read, a position. Most are read once, so no path gets a list of its own."""
        self._earlier: dict[int, int] = {}
        self.findings: dict[int, Finding] = {}
        self.files: defaultdict[int, dict[File, None]] = defaultdict(dict)
        """By scope, the files that draw on it."""
        self._counted: defaultdict[int, list[Finding]] = defaultdict(list)

    def add(self, position: int, read: Input | Lookup, path: bytes) -> None:
        self.reads[position] = read
        if path in self._latest:
            self._earlier[position] = self._latest[path]
        self._latest[path] = position

    def positions(self, path: bytes) -> Iterator[int]:
        position = self._latest.get(path)
        while position is not None:
            yield position
            position = self._earlier.get(position)

    def count(self, finding: Finding) -> None:
        """Note that it has changed, or is stale."""
        for scope in scopes_of(finding.read):
            insort(self._counted[scope], finding, key=_position)

    def counted(self, scope: int, span: Span) -> Iterator[Finding]:
        if found := self._counted.get(scope):
            start, stop = (bisect_left(found, end, key=_position) for end in (span.start, span.stop))
            yield from map(found.__getitem__, range(start, stop))


class Write(NamedTuple):
    """What one run put into a file."""

    made: Made
    part: Part
    run: Run
    reach: Reach
    stretches: list[tuple[Scan, Span]]

    def reads_of(self, repo: str, path: bytes) -> Iterator[tuple[Input | Lookup, Finding | None]]:
        for scan, span in self.stretches:
            for position in scan.positions(path):
                if span.start <= position < span.stop and scan.reads[position].repo == repo:
                    yield scan.reads[position], scan.findings.get(position)
