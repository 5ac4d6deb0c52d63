"""Which job a caller belongs to, and how jobs are related. docs/provenance.md gives the rule.

Hold the recorder's lock for every use. `meet`, `recheck` and the two `find_` methods may wait for /proc.
They let go of the lock while they do, and on a loop they raise `WouldBlock` before they change anything.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from lakefuse.blocking import before_waiting
from lakefuse.platform import procfs
from lakefuse.platform.procfs import Facts, ProcessView
from lakefuse.provenance.code.programs import MAKE, SHELLS
from lakefuse.provenance.recording import supervisor, terminals
from lakefuse.provenance.recording.ledger import Ledger, ReadList
from lakefuse.provenance.recording.marks import JobMarks
from lakefuse.provenance.recording.missed_reads import lost_a_stage, lost_its_parent
from lakefuse.provenance.recording.pipes import Pipe, Pipes, with_upstream
from lakefuse.provenance.recording.process_tree import Job, Process, ProcessState, Stage, numbers
from lakefuse.provenance.records.model import Gap

T = TypeVar("T")

INHERITED_LIMIT = 1_000_000
"""How many reads of ended jobs are kept for a job above them, such as sshd, that may never write."""
_TIMEOUT = 1.0
_SIBLINGS_TIMEOUT = 0.25
_SIBLINGS = 32
_DESCENDANTS = 8
_READ_THEIR_COMMANDS = SHELLS | MAKE
"""Through `$(...)` and `$(shell ...)`."""


class Jobs:
    def __init__(self, ledger: Ledger, lock: threading.RLock, on_seen: Callable[[Process], None]) -> None:
        """`on_seen` hears of each process when it is first seen, and when it starts another program."""
        self._ledger = ledger
        self._on_seen = on_seen
        self._lock = threading.Condition(lock)
        self._daemon = os.getpid()
        self._daemon_start = daemon.start if (daemon := procfs.facts(self._daemon)) else 0
        self._threads: dict[int, Process] = {}
        self._held: set[Pipe] = set()
        self.marks = JobMarks(ledger)
        self.pipes = Pipes(ledger, numbers)
        self.processes: dict[int, Process] = {}
        self.live: dict[int, Job] = {}
        self.clock = 0
        """Rises whenever some output's inputs may have changed."""

    def _read_proc(self, read: Callable[[], T], seconds: float = _TIMEOUT) -> T | None:
        before_waiting(read)
        return procfs.read_within(seconds, read, self._lock)

    def identify(self, thread: int) -> Process | None:
        """After `meet`. None for a caller in another pid namespace, or one that /proc hides."""
        return self._threads.get(thread) or self.processes.get(procfs.process_of(thread))

    def is_settled(self, thread: int) -> bool:
        """Whether `meet` would have nothing to do. Alone of these, it needs no lock."""
        process = self._threads.get(thread)
        return (
            process is not None
            and process.rechecks_left <= 0
            and procfs.group_of(thread) == process.facts.group
        )

    def meet(self, thread: int) -> None:
        process = self._threads.get(thread)
        # The cache is emptied every second, and no pid is reused that soon within one group.
        if process is not None and procfs.group_of(thread) == process.facts.group:
            if process.rechecks_left > 0:
                self.recheck(process)
        elif (pid := procfs.process_of(thread)) and (process := self._meet(pid)):
            self._threads[thread] = process

    def recheck(self, process: Process) -> None:
        """A redirection is opened while the process still runs the shell, and so are its first reads."""
        pid = process.facts.pid
        if procfs.name_of(pid) not in (process.facts.name, b""):
            self._meet(pid)
        elif process.facts.forked:
            facts = self._read_proc(lambda: procfs.facts(pid))
            if facts is not None and not facts.forked:
                self._meet(pid)
        process.rechecks_left -= 1

    def find_descendants(self, process: Process) -> None:
        """Meets its newest descendants, which may use its redirections and never open a file themselves."""
        waiting = procfs.children(process.facts.pid)[-_DESCENDANTS:]
        for _ in range(_DESCENDANTS):
            if waiting:
                pid = waiting.pop()
                known = self.processes.get(pid)
                if known is None or known.facts.forked:
                    self._meet(pid)
                waiting += procfs.children(pid)[-_DESCENDANTS:]

    def note_read(self, job: Job) -> None:
        self.clock += 1
        if not job.has_read:
            job.has_read = True
            self.marks.set(job.key, own=True)
            for higher in job.above:
                if not higher.ended:
                    self.marks.set(higher.key, own=False)

    def note_fault(self, thread: int) -> None:
        """A read of this caller's may have been missed."""
        self.clock += 1
        group = procfs.group_of(thread)
        process = self._threads.get(thread)
        if process is None and group > 0 and group not in self.live:
            self.live[group] = Job(group, self._ledger)
        # If the caller could not be placed, any job may be its relative.
        for job in [process.job] if process else self.live.values():
            job.reads.gaps.add(Gap.FAULT)

    def _note_unseen(self, job: Job) -> None:
        job.reads.gaps.add(Gap.UNKNOWN_PROCESS)
        self.note_read(job)

    def _meet(self, pid: int) -> Process | None:
        asked_at = next(numbers)
        chain = self._read_proc(lambda: self._read_ancestry(pid, without_waiting=False))
        timed_out = chain is None
        process = None
        for state in reversed(self._read_ancestry(pid, without_waiting=True) if chain is None else chain):
            process = self._place(state, process, asked_at)
        if process is not None and (timed_out or lost_its_parent(process)):
            self._note_unseen(process.job)
        elif process is not None:
            self.find_stages(process)
        return process

    def _read_ancestry(self, pid: int, without_waiting: bool) -> list[ProcessState]:
        """The process and its ancestors, up to one that is known."""
        chain: list[ProcessState] = []
        while pid and (facts := procfs.plain_facts(pid) if without_waiting else procfs.facts(pid)):
            known = self._known(facts)
            if known and known.facts.name == facts.name and not known.facts.forked:
                chain.append((facts, known.view))
            else:
                chain.append((facts, ProcessView() if without_waiting else procfs.view(facts)))
            # What the daemon starts (git, hooks) is no part of the job that started the daemon.
            if (known and known.facts.group == facts.group) or self._daemon in (pid, facts.parent):
                break
            pid = 0 if facts.name == supervisor.NAME else facts.parent
        return chain

    def _known(self, facts: Facts) -> Process | None:
        process = self.processes.get(facts.pid)
        return process if process is not None and process.is_same(facts) else None

    def _place(self, state: ProcessState, parent: Process | None, asked_at: int) -> Process:
        facts, view = state
        known = self._known(facts)
        job = known.job if known else self._job_for(facts, view, parent)
        # Another request may have placed it while this one waited.
        process = self._known(facts)
        if process is None:
            process = self.processes[facts.pid] = Process(next(numbers), state, parent, job, asked_at)
            process.is_older_than_mount = facts.start < self._daemon_start
        elif process.asked_at > asked_at:
            return process
        else:
            moved = process.facts.group != facts.group and process.job.key >= 0
            process.facts, process.asked_at = facts, asked_at
            view = _with_input_of(process.view, view)
            if moved:
                left, process.job = process.job, self._job_for(facts, view, process.parent)
                self._link(left, process.job)
            elif view == process.view or not view.argv:
                process.job.interactive |= facts.interactive and process.job.key >= 0
                return process
            if process.first_view.forked or not process.first_view.argv:
                process.first_view = view
            process.view, process.seen_ns = view, time.time_ns()
        self._relate(process)
        self._check_capture(process)
        self._on_seen(process)
        return process

    def _check_capture(self, process: Process) -> None:
        parent, pipe = process.parent, process.view.streams[1]
        stage = parent.stages.get(process.facts.pid) if parent else None
        if parent is not None and stage and stage.output_pipe and process.is_captured is None:
            process.is_captured = self._read_proc(lambda: terminals.is_captured(pipe, parent.facts.pid))
            process.scopes = None

    def _job_for(self, facts: Facts, view: ProcessView, parent: Process | None) -> Job:
        key = facts.group
        if facts.name == supervisor.NAME:
            key = -facts.pid
        elif parent is not None and parent.job.key < 0:
            return parent.job
        elif parent is not None and parent.facts.interactive:
            key = self._typed_group(facts, view, parent)
        elif parent is not None and parent.facts.group == key:
            return parent.job
        job = self.live.get(key)
        if job is None:
            job = self.live[key] = Job(key, self._ledger)
            own, below = self.marks.left_behind(key)
            if own or (key >= 0 and self.marks.left_behind(facts.group)[0]):
                job.reads.gaps.add(Gap.RESTART)
            if below:
                job.inherited.gaps.add(Gap.RESTART)
        return job

    def _typed_group(self, facts: Facts, view: ProcessView, parent: Process) -> int:
        shell = parent.facts
        if terminals.left_its_pipeline(facts, view, shell):
            # After a restart it may be found under its own group only.
            self.marks.set(facts.group, own=True)
            return shell.foreground
        if facts.group != shell.group:
            return facts.group
        if group := self._read_proc(lambda: terminals.served_by(facts, view, shell)):
            return group
        # The command that fed a `>(...)` may have exited already. It is the one that was started next.
        later = [job.key for job in parent.job.below if job.typed_in == shell.pid and job.key > facts.pid]
        return min(later) if later and view.streams[0].startswith(b"pipe:") else parent.job.key

    def _relate(self, process: Process) -> None:
        job, parent = process.job, process.parent
        process.input_pipes, process.output_pipes = self.pipes.connect(*process.view.streams[:2])
        job.interactive |= process.facts.interactive and job.key >= 0
        process.scopes = None
        if parent is not None:
            own_output = set(process.output_pipes) - set(parent.output_pipes)
            for pipe in own_output:
                pipe.note_source(process.number, process.first_view)
            if parent.program in _READ_THEIR_COMMANDS:
                reads_a_pipe = not set(process.input_pipes) <= set(parent.input_pipes)
                output_pipe = sum(pipe.number for pipe in own_output)
                parent.stages[process.facts.pid] = Stage(reads_a_pipe, output_pipe)
                if len(parent.stages) > _SIBLINGS:
                    del parent.stages[next(iter(parent.stages))]
            process.input_pipes = tuple({*process.input_pipes, *parent.input_pipes})
            process.output_pipes = tuple({*process.output_pipes, *parent.output_pipes})
            self._link(parent.job, job)
            if parent.facts.interactive and parent.job is not job:
                job.typed_in = parent.facts.pid
                _note_stage(job, process.facts.pid, process.first_view)
        job.input_pipes.update(process.input_pipes)
        for pipe in process.output_pipes:
            pipe.writers.add(job.reads)
        self.clock += 1

    def _link(self, upper: Job, lower: Job) -> None:
        if upper is lower or upper in lower.above:
            return
        for job in (upper, *upper.above):
            if job is not lower:
                lower.above.add(job)
                job.below.add(lower)

    def find_stages(self, process: Process) -> None:
        """Finds the other stages of a pipeline, which may never open a file themselves."""
        job = process.job
        top = process
        while top.parent is not None and top.parent.job is job:
            top = top.parent
        if top.parent is None or not any(link.startswith(b"pipe:") for link in top.view.streams[:2]):
            return
        if top is not process and not job.typed_in and job.has_read:
            return
        starter, typed = top.parent.facts.pid, bool(job.typed_in)
        if typed and not job.stages_awaited and top.view.streams[1].startswith(b"pipe:"):
            self._read_proc(lambda: terminals.await_stages(starter, job.key))
            job.stages_awaited = True
        siblings = self._read_proc(lambda: _siblings(starter), _SIBLINGS_TIMEOUT) or []
        for facts, view in siblings:
            if facts.group == job.key and typed:
                _note_stage(job, facts.pid, view)
            if all(link.startswith(b"pipe:") for link in view.streams[:2]):
                self._held.update(*self.pipes.connect(*view.streams[:2]))
        if not typed and lost_a_stage(top, siblings, self.processes):
            self._note_unseen(job)
        self.clock += 1

    def forget_ended(self, streams: list[tuple[bytes, bytes]] | None, foregrounds: set[int]) -> None:
        """Forgets what has been gone since the last call. `streams` are all processes' stdin and stdout.

        The delay lets the last `release` of a job's files arrive, and the next stage of its pipeline start.
        A job outlives its group while it holds a terminal, or has a stage that left the group.
        """
        self._threads.clear()
        if streams is not None:
            self._held = with_upstream([pipe for pair in streams for pipe in self._pipes_of_reader(*pair)])
        ended = []
        occupied = {p.job for pid, p in self.processes.items() if procfs.group_of(pid) == p.facts.group}
        for job in list(self.live.values()):
            if job in occupied or job.key in foregrounds or procfs.job_lives(job.key):
                job.was_gone = False
                if streams is not None:
                    job.input_pipes -= {
                        pipe for pipe in job.input_pipes - self._held if not _written_by_others(pipe, job)
                    }
            elif job.was_gone:
                ended.append(job)
            else:
                job.was_gone = True
        for job in ended:
            job.ended = True
        wanted = with_upstream([*self._held, *(p for job in self.live.values() for p in job.input_pipes)])
        for job in ended:
            self._release(job, wanted)
        if streams is not None:
            self._held = {pipe for pipe in self._held if _written_by_others(pipe, None)}
        for pid, process in list(self.processes.items()):
            if process.was_gone or process.job.ended:
                del self.processes[pid]
            process.was_gone = procfs.group_of(pid) < 0
        self.marks.drop_ended(self.live)

    def has_exits(self) -> bool:
        return any(job.was_gone for job in self.live.values()) or any(
            p.was_gone for p in self.processes.values()
        )

    def _pipes_of_reader(self, stdin: bytes, stdout: bytes) -> tuple[Pipe, ...]:
        source, sink = self.pipes.connect(stdin, stdout)
        return source + sink if source else ()

    def _release(self, job: Job, wanted: set[Pipe]) -> None:
        del self.live[job.key]
        job.reads.allow_repeats()
        for higher in job.above:
            higher.below.discard(job)
            if not higher.interactive and not higher.ended:
                higher.inherited = self._extended(job.reads, higher.inherited)
        for pipe in self.pipes:
            if job.reads in pipe.writers:
                pipe.writers.remove(job.reads)
                if pipe in wanted:
                    pipe.ended = self._extended(job.reads, pipe.ended)
        self.clock += 1

    def _extended(self, reads: ReadList, receiver: ReadList) -> ReadList:
        if receiver.length > INHERITED_LIMIT:
            receiver = ReadList(self._ledger)
            receiver.gaps.add(Gap.FORGOTTEN)
        receiver.extend(reads)
        return receiver


def _siblings(parent: int) -> list[ProcessState]:
    found = (procfs.facts(pid) for pid in procfs.children(parent)[-_SIBLINGS:])
    return [(facts, procfs.view(facts)) for facts in found if facts is not None]


def _with_input_of(earlier: ProcessView, view: ProcessView) -> ProcessView:
    """`uniq` and `cut` close their input before they write what they made of it."""
    is_closed = view.argv and not view.streams[0]
    return replace(view, streams=(earlier.streams[0], *view.streams[1:])) if is_closed else view


def _note_stage(job: Job, pid: int, view: ProcessView) -> None:
    known = job.stages.get(pid)
    if view != known and (known is None or (view.argv and (known.forked or not known.argv))):
        job.stages[pid] = _with_input_of(known or view, view)
        job.revision += 1


def _written_by_others(pipe: Pipe, job: Job | None) -> bool:
    own = {job.reads} if job else set()
    return any(p.ended.length or p.ended.gaps or p.writers - own for p in with_upstream([pipe]))
