"""Pipes between jobs, as in `cat a | timeout 5 tee out`, where `timeout` takes a group of its own.

Only standard input and output count, and only in the direction of the data: jobs that merely write to
one log do not meet.
"""

from collections.abc import Iterable, Iterator
from weakref import WeakValueDictionary

from lakefuse.platform.procfs import ProcessView
from lakefuse.provenance.recording.ledger import Ledger, ReadList


class Pipe:
    __slots__ = ("__weakref__", "ended", "number", "source", "upstream", "writers")

    def __init__(self, ledger: Ledger, number: int) -> None:
        self.number = number
        self.writers: set[ReadList] = set()
        """The lists of live jobs that write to it."""
        self.ended = ReadList(ledger)
        self.upstream: set[Pipe] = set()
        self.source: tuple[int, ProcessView] | None = None
        """The process that was given it to write to. The view is empty if there were several."""

    def note_source(self, process: int, view: ProcessView) -> None:
        alone = self.source is None or self.source[0] == process
        self.source = (process, view) if alone else (0, ProcessView())


def with_upstream(pipes: Iterable[Pipe]) -> set[Pipe]:
    found: set[Pipe] = set()
    waiting = list(pipes)
    while waiting:
        pipe = waiting.pop()
        if pipe not in found:
            found.add(pipe)
            waiting += pipe.upstream
    return found


class Pipes:
    """The pipes that some process or job still refers to."""

    def __init__(self, ledger: Ledger, numbers: Iterator[int]) -> None:
        self._ledger = ledger
        self._numbers = numbers
        self._known: WeakValueDictionary[bytes, Pipe] = WeakValueDictionary()

    def __iter__(self) -> Iterator[Pipe]:
        return iter(list(self._known.values()))

    def __bool__(self) -> bool:
        return bool(self._known)

    def _named(self, link: bytes) -> tuple[Pipe, ...]:
        if not link.startswith(b"pipe:"):
            return ()
        pipe = self._known.get(link)
        if pipe is None:
            pipe = self._known[link] = Pipe(self._ledger, next(self._numbers))
        return (pipe,)

    def connect(self, stdin: bytes, stdout: bytes) -> tuple[tuple[Pipe, ...], tuple[Pipe, ...]]:
        """Notes that a process has these streams, and returns those that are pipes."""
        source, sink = self._named(stdin), self._named(stdout)
        if source and sink and source != sink:
            sink[0].upstream.add(source[0])
        return source, sink
