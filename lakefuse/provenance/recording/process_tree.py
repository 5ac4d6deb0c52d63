"""A job and a process, and who their relatives are."""

import itertools
import posixpath
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from lakefuse.platform.procfs import Facts, ProcessView
from lakefuse.provenance.code.programs import MAKE, SHELLS
from lakefuse.provenance.recording.ledger import Ledger, OpenedFile, ReadList, new_id
from lakefuse.provenance.recording.pipes import Pipe, with_upstream
from lakefuse.provenance.records.model import Lookup
from lakefuse.staging.nodes import Node

ProcessState = tuple[Facts, ProcessView]

_KERNEL = re.compile(rb"ipykernel|IRkernel|IJulia|xpython|/kernel-[\w-]+\.json$")
numbers = itertools.count(1)
"""For processes, pipes and whatever else is a scope."""


class Stage(NamedTuple):
    """A child of a shell, and the pipes that the shell gave to it alone."""

    reads_a_pipe: bool
    output_pipe: int


class Expansion(NamedTuple):
    """What a shell looked up, perhaps for the command that it starts next."""

    lookup: Lookup
    node: Node
    time: int


@lru_cache(maxsize=64)
def is_kernel_command(argv: tuple[bytes, ...]) -> bool:
    return any(_KERNEL.search(word) for word in argv[:8])


@lru_cache(maxsize=64)
def _program(name: bytes, first_words: tuple[bytes, ...]) -> bytes:
    words = [posixpath.basename(word) for word in first_words]
    if words and words[0] in SHELLS | MAKE:
        return words[0]
    return b"snakemake" if b"snakemake" in words and name not in SHELLS else name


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
        self.stages_awaited = False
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
        self.rechecks_left = 16
        self.was_gone = False
        self.is_older_than_mount = False
        self.is_captured: bool | None = None
        """Whether its parent reads its output, as in `$(...)`. None until that has been looked into."""
        self.scope = number
        """A kernel takes a new one for each cell."""
        self.scopes: tuple[int, ...] | None = None
        self.opened: dict[int, tuple[OpenedFile, tuple[int, ...]]] = {}
        """By node, what it has read, and in which scopes."""
        self.has_written = False
        self.stages: dict[int, Stage] = {}
        """For a shell: its latest children, by pid."""
        self.redirections: set[int] = set()
        """For a shell: a scope for each file that it has open, perhaps only to hand it to a command."""
        self.expansions: list[Expansion] = []
        self.listed: dict[int, int] = {}
        """For Python: the directories that it has listed, and their modification times."""

    @property
    def program(self) -> bytes:
        """The kernel names a `#!` script after its file, and snakemake may go by the name of its Python."""
        return _program(self.facts.name, self.view.argv[:3])

    @property
    def is_kernel(self) -> bool:
        return is_kernel_command(self.view.argv) and not self.facts.forked

    def begin_cell_if_due(self) -> None:
        """Cells cannot be seen, so the first read after a write is taken to begin one."""
        if self.has_written and self.is_kernel:
            self.scope, self.has_written = next(numbers), False

    def is_same(self, facts: Facts) -> bool:
        return self.facts.start == facts.start or not (facts.start and self.facts.start)

    def ancestors(self) -> Iterator["Process"]:
        process = self.parent
        while process is not None:
            yield process
            process = process.parent
