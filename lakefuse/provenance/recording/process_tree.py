"""A job and a process, and who their relatives are."""

import time
from collections.abc import Iterator

from lakefuse.platform.procfs import Facts, ProcessView
from lakefuse.provenance.recording.ledger import Ledger, ReadList, new_id
from lakefuse.provenance.recording.pipes import Pipe, with_upstream

ProcessState = tuple[Facts, ProcessView]


class Job:
    def __init__(self, key: int, ledger: Ledger) -> None:
        self.id = new_id()
        self.key = key
        """Its process group, or minus the pid of its `lakefuse run`."""
        self.reads = ReadList(ledger)
        self.inherited = ReadList(ledger)
        """The reads of jobs below it that have ended."""
        self.holding: set[ReadList] = set()
        """For an interactive shell: files that it has open, perhaps only to hand them to a command."""
        self.above: set[Job] = set()
        self.below: set[Job] = set()
        self.input_pipes: set[Pipe] = set()
        self.interactive = False
        self.typed_in = 0
        """The pid of the interactive shell that started it, if one did."""
        self.stages: dict[int, ProcessView] = {}
        """For a typed job: the shell's children that make it up."""
        self.revision = 0
        """Rises when more is learned about its stages."""
        self.has_read = False
        self.was_gone = False
        self.ended = False

    def relatives_lists(self) -> Iterator[ReadList]:
        """The lists, beside its own, that count for its outputs."""
        for job in self.above:
            yield job.reads
            yield from job.holding
        yield from self.holding
        if not self.interactive:
            yield self.inherited
            for job in self.below:
                yield job.reads
        for pipe in with_upstream(self.input_pipes):
            yield pipe.ended
            yield from pipe.writers


class Process:
    def __init__(
        self, number: int, state: ProcessState, parent: "Process | None", job: Job, asked_at: int
    ) -> None:
        self.number = number
        self.asked_at = asked_at
        """Orders the readings of /proc, since an earlier one can be answered later."""
        self.facts, self.view = state
        self.seen_ns = time.time_ns()
        """When it was first seen to run its present program."""
        self.first_view = self.view
        """Its first program of its own: bash replaces itself with the last command of a script."""
        self.parent = parent
        self.job = job
        self.output_pipes: tuple[Pipe, ...] = ()
        self.input_pipes: tuple[Pipe, ...] = ()
        self.looks_left = 16
        self.was_gone = False

    def is_same(self, facts: Facts) -> bool:
        return self.facts.start == facts.start or not (facts.start and self.facts.start)

    def ancestors(self) -> Iterator["Process"]:
        process = self.parent
        while process is not None:
            yield process
            process = process.parent
