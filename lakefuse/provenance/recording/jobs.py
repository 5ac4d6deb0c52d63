"""Which job a caller belongs to, and how jobs are related. docs/provenance.md gives the rule.

Nothing here is thread-safe: the recorder's lock covers it.
"""

import itertools
import os
from collections.abc import Callable

from lakefuse.platform import procfs
from lakefuse.platform.procfs import Facts, ProcessView
from lakefuse.provenance.recording import supervisor, terminals
from lakefuse.provenance.recording.blind_spots import lost_a_stage, lost_its_parent
from lakefuse.provenance.recording.ledger import Ledger, ReadList
from lakefuse.provenance.recording.marks import JobMarks
from lakefuse.provenance.recording.pipes import Pipe, Pipes, with_upstream
from lakefuse.provenance.recording.process_tree import Job, Process, Sighting
from lakefuse.provenance.records.model import Gap

INHERITED_LIMIT = 1_000_000
"""How many reads of ended jobs are kept for a job above them, such as sshd, that may never write."""
_PATIENCE = 1.0
_PATIENCE_WITH_SIBLINGS = 0.25
_SIBLINGS = 32
_DESCENDANTS = 8


class Jobs:
    def __init__(self, ledger: Ledger, on_sighting: Callable[[Process], None]) -> None:
        """`on_sighting` hears of each process when it is first seen, and when it starts another program."""
        self._ledger = ledger
        self._on_sighting = on_sighting
        self._numbers = itertools.count(1)
        self._proc_reader = procfs.ProcReader()
        self._daemon = os.getpid()
        self._threads: dict[int, Process] = {}
        self._held: set[Pipe] = set()
        self.marks = JobMarks(ledger)
        self.pipes = Pipes(ledger)
        self.processes: dict[int, Process] = {}
        self.live: dict[int, Job] = {}
        self.clock = 0
        """Rises whenever some output's inputs may have changed."""

    def close(self) -> None:
        self._proc_reader.close()

    def identify(self, thread: int) -> Process | None:
        """None for a caller in another pid namespace, or one that /proc hides."""
        process = self._threads.get(thread)
        # The cache is emptied every second, and no pid is reused that soon within one group.
        if process is not None and procfs.group_of(thread) == process.facts.group:
            if process.looks_left > 0:
                self.look_again(process)
            return process
        pid = procfs.process_of(thread) if thread else 0
        process = self._meet(pid) if pid else None
        if process is not None:
            self._threads[thread] = process
        return process

    def look_again(self, process: Process) -> None:
        """A redirection is opened while the process still runs the shell, and so are its first reads."""
        process.looks_left -= 1
        pid = process.facts.pid
        if procfs.name_of(pid) not in (process.facts.name, b""):
            self._meet(pid)
        elif process.facts.forked:
            facts = self._proc_reader.ask(lambda: procfs.facts(pid), _PATIENCE)
            if facts is not None and not facts.forked:
                self._meet(pid)

    def look_below(self, process: Process) -> None:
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
        chain = self._proc_reader.ask(lambda: self._climb(pid, careful=False), _PATIENCE)
        blind = chain is None
        process = None
        for sighting in reversed(self._climb(pid, careful=True) if chain is None else chain):
            process = self._place(sighting, process)
        if process is not None and (blind or lost_its_parent(process)):
            self._note_unseen(process.job)
        elif process is not None:
            self.look_around(process)
        return process

    def _climb(self, pid: int, careful: bool) -> list[Sighting]:
        """The process and its ancestors, up to one that is known."""
        chain: list[Sighting] = []
        while pid and (facts := procfs.plain_facts(pid) if careful else procfs.facts(pid)):
            known = self.processes.get(pid)
            if known is not None and not known.is_same(facts):
                known = None
            unchanged = known and known.facts.name == facts.name and not known.facts.forked
            chain.append(
                (
                    facts,
                    known.view if known and unchanged else ProcessView() if careful else procfs.view(facts),
                )
            )
            # What the daemon starts (git, hooks) is no part of the job that started the daemon.
            if (known and known.facts.group == facts.group) or self._daemon in (pid, facts.parent):
                break
            pid = 0 if facts.name == supervisor.NAME else facts.parent
        return chain

    def _place(self, sighting: Sighting, parent: Process | None) -> Process:
        facts, view = sighting
        process = self.processes.get(facts.pid)
        if process is None or not process.is_same(facts):
            process = Process(next(self._numbers), sighting, parent, self._job_for(facts, view, parent))
            self.processes[facts.pid] = process
        else:
            moved = process.facts.group != facts.group and process.job.key >= 0
            process.facts = facts
            if moved:
                left, process.job = process.job, self._job_for(facts, view, process.parent)
                self._link(left, process.job)
            elif view == process.view or not view.argv:
                process.job.interactive |= facts.interactive and process.job.key >= 0
                return process
            if process.first_view.forked or not process.first_view.argv:
                process.first_view = view
            process.view = view
        self._relate(process)
        self._on_sighting(process)
        return process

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
        if group := self._proc_reader.ask(lambda: terminals.served_by(facts, view, shell), _PATIENCE):
            return group
        # The command that fed a `>(...)` may have exited already. It is the one that was started next.
        later = [job.key for job in parent.job.below if job.typed_in == shell.pid and job.key > facts.pid]
        return min(later) if later and view.streams[0].startswith(b"pipe:") else parent.job.key

    def _relate(self, process: Process) -> None:
        job, parent = process.job, process.parent
        process.input_pipes, process.output_pipes = self.pipes.connect(*process.view.streams[:2])
        job.interactive |= process.facts.interactive and job.key >= 0
        if parent is not None:
            for pipe in set(process.output_pipes) - set(parent.output_pipes):
                pipe.note_source(process.number, process.first_view)
            process.input_pipes = tuple({*process.input_pipes, *parent.input_pipes})
            process.output_pipes = tuple({*process.output_pipes, *parent.output_pipes})
            self._link(parent.job, job)
            if parent.facts.interactive and parent.job is not job:
                job.typed_in = parent.facts.pid
                _note_stage(job, process.facts.pid, process.first_view)
        job.input_pipes.update(process.input_pipes)
        for pipe in process.output_pipes:
            pipe.feeders.add(job.reads)
        self.clock += 1

    def _link(self, upper: Job, lower: Job) -> None:
        if upper is lower or upper in lower.above:
            return
        for job in (upper, *upper.above):
            if job is not lower:
                lower.above.add(job)
                job.below.add(lower)

    def look_around(self, process: Process) -> None:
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
        siblings = self._proc_reader.ask(lambda: _siblings(starter), _PATIENCE_WITH_SIBLINGS) or []
        for facts, view in siblings:
            if facts.group == job.key and typed:
                _note_stage(job, facts.pid, view)
            if all(link.startswith(b"pipe:") for link in view.streams[:2]):
                self._held.update(*self.pipes.connect(*view.streams[:2]))
        if not typed and lost_a_stage(top, siblings, self.processes):
            self._note_unseen(job)
        self.clock += 1

    def reap(self, streams: list[tuple[bytes, bytes]] | None, foregrounds: set[int]) -> None:
        """Forgets what has been gone since the last call. `streams` are all processes' stdin and stdout.

        The delay lets the last `release` of a job's files arrive, and the next stage of its pipeline start.
        A job outlives its group while it holds a terminal, or has a stage that left the group.
        """
        self._threads.clear()
        if streams is not None:
            self._held = with_upstream([pipe for pair in streams for pipe in self._drunk(*pair)])
        ended = []
        inhabited = {p.job for pid, p in self.processes.items() if procfs.group_of(pid) == p.facts.group}
        for job in list(self.live.values()):
            if job in inhabited or job.key in foregrounds or procfs.job_lives(job.key):
                job.dying = False
                if streams is not None:
                    job.input_pipes = {
                        pipe for pipe in job.input_pipes if pipe in self._held or _fed_by_others(pipe, job)
                    }
            elif job.dying:
                ended.append(job)
            else:
                job.dying = True
        for job in ended:
            job.ended = True
        wanted = with_upstream([*self._held, *(p for job in self.live.values() for p in job.input_pipes)])
        for job in ended:
            self._release(job, wanted)
        if streams is not None:
            self._held = {pipe for pipe in self._held if _fed_by_others(pipe, None)}
        for pid, process in list(self.processes.items()):
            if process.dying or process.job.ended:
                del self.processes[pid]
            process.dying = procfs.group_of(pid) < 0
        self.marks.drop_ended(self.live)

    def has_departures(self) -> bool:
        return any(job.dying for job in self.live.values()) or any(p.dying for p in self.processes.values())

    def _drunk(self, stdin: bytes, stdout: bytes) -> tuple[Pipe, ...]:
        source, sink = self.pipes.connect(stdin, stdout)
        return source + sink if source else ()

    def _release(self, job: Job, wanted: set[Pipe]) -> None:
        del self.live[job.key]
        job.reads.allow_repeats()
        for higher in job.above:
            higher.below.discard(job)
            if not higher.interactive and not higher.ended:
                higher.inherited = self._bequeath(job.reads, higher.inherited)
        for pipe in self.pipes:
            if job.reads in pipe.feeders:
                pipe.feeders.remove(job.reads)
                if pipe in wanted:
                    pipe.ended = self._bequeath(job.reads, pipe.ended)
        self.clock += 1

    def _bequeath(self, reads: ReadList, heir: ReadList) -> ReadList:
        if heir.length > INHERITED_LIMIT:
            heir = ReadList(self._ledger)
            heir.gaps.add(Gap.FORGOTTEN)
        heir.borrow(reads)
        return heir


def _siblings(parent: int) -> list[Sighting]:
    found = (procfs.facts(pid) for pid in procfs.children(parent)[-_SIBLINGS:])
    return [(facts, procfs.view(facts)) for facts in found if facts is not None]


def _note_stage(job: Job, pid: int, view: ProcessView) -> None:
    known = job.stages.get(pid)
    if view != known and (known is None or (view.argv and (known.forked or not known.argv))):
        job.stages[pid] = view
        job.revision += 1


def _fed_by_others(pipe: Pipe, job: Job | None) -> bool:
    own = {job.reads} if job else set()
    return any(p.ended.length or p.ended.gaps or p.feeders - own for p in with_upstream([pipe]))
