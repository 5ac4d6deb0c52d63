"""Turns opens and writes into read lists and drafts. All of it runs inside requests, so it is kept short."""

import os
import threading
import time

from lakefuse.platform import procfs
from lakefuse.provenance.code.checkout import Exists
from lakefuse.provenance.code.programs import SHELLS
from lakefuse.provenance.recording.commands import Describer
from lakefuse.provenance.recording.drafts import Draft, decode_draft, with_part
from lakefuse.provenance.recording.handles import Handle, source_of
from lakefuse.provenance.recording.jobs import Jobs
from lakefuse.provenance.recording.ledger import Ledger, OpenedFile, ReadList
from lakefuse.provenance.recording.process_tree import Process
from lakefuse.provenance.recording.runs import Runs, WritingProcess
from lakefuse.provenance.records.model import Gap, encode
from lakefuse.staging.nodes import Node

_SECOND = 1_000_000_000
_LOOKS_AT_WRITES = 4
_STARTERS = SHELLS | {b"timeout", b"time", b"xargs", b"setsid"}
"""Programs that leave the writing to the commands that they start."""


class Tracker:
    """Hold `lock` for every use."""

    def __init__(self, ledger: Ledger, mountpoint: bytes, names_only: bool, exists: Exists) -> None:
        self.lock = threading.RLock()
        self.jobs = Jobs(ledger, self.lock, self._note_streams)
        self.runs = Runs(ledger, Describer(mountpoint, names_only), self.lock, exists)
        self.writers: dict[Process, WritingProcess] = {}
        self.handles: dict[Node, list[Handle]] = {}
        self.awaited: set[bytes] = set()
        """The staged keys of staged bytes that some job has read."""
        self._ledger = ledger
        self._mountpoint = mountpoint
        self._daemon = os.getpid()
        self._in_shells: set[Handle] = set()

    def open(self, node: Node, flags: int, created: bool, pid: int, uid: int) -> Handle:
        process = self.jobs.identify(pid)
        handle = Handle(node, process)
        starts = created or flags & os.O_TRUNC
        access = flags & os.O_ACCMODE
        if access != os.O_WRONLY and not starts and process and process.facts.pid != self._daemon:
            handle.source = source_of(node)
            if process.facts.interactive and process.job.interactive:
                self._hold(handle, process, handle.source)
            else:
                self._read(process, handle.source)
        if access != os.O_RDONLY or starts:
            self._open_output(handle, uid)
            if starts:
                self._record(handle, anew=True)
        self.handles.setdefault(node, []).append(handle)
        return handle

    def _hold(self, handle: Handle, shell: Process, source: OpenedFile) -> None:
        """dash opens the `a` of a typed `sort < a` itself, and that must not count for later commands."""
        handle.held = ReadList(self._ledger)
        handle.held.add(source, shell.number)
        shell.job.holding.add(handle.held)
        self.jobs.note_read(shell.job)
        if source.staged_key:
            self.awaited.add(source.staged_key)

    def _open_output(self, handle: Handle, uid: int) -> None:
        process, node = handle.process, handle.node
        handle.writer = self._writer(process, uid)
        if node.extra.notes and not node.layers:
            # They describe bytes that a commit has taken since.
            node.extra.notes = b""
        has_record = node.extra.notes if node.layers else node.entry.origin
        handle.unrecorded = bool(node.size) and not has_record
        if process is not None and (process.job.interactive or process.facts.name in SHELLS):
            handle.shared().opened_at = process.job.reads.length
            if process.job.interactive:
                self._in_shells.add(handle)

    def _writer(self, process: Process | None, uid: int) -> WritingProcess:
        if process is None:
            return WritingProcess(None, uid)
        writer = self.writers.get(process)
        if writer is None or writer.uid != uid:
            writer = self.writers[process] = WritingProcess(process, uid)
        return writer

    def _read(self, process: Process, source: OpenedFile) -> None:
        job = process.job
        for handle in self._in_shells:
            typed_commands = handle.shared().typed_commands
            if handle.process and handle.process.job in job.above and job.reads not in typed_commands:
                typed_commands[job.reads] = job.reads.length
                job.reads.allow_repeats()
        if job.reads.add(source, process.number):
            self.jobs.note_read(job)
            if source.staged_key:
                self.awaited.add(source.staged_key)

    def before_first_write(self, handle: Handle) -> None:
        """By now the command that a shell opened the file for has started. This may wait for /proc."""
        if handle.sharing is not None and handle.process is not None:
            self.jobs.find_descendants(handle.process)
        writer = handle.writer
        if writer is not None and writer.process is not None and writer.looks < _LOOKS_AT_WRITES:
            self.jobs.look_again(writer.process)
            if writer.process.job.typed_in:
                self.jobs.find_stages(writer.process)
            writer.looks += 1
            self.jobs.clock += 1

    def write(self, handle: Handle) -> None:
        if handle.writer is None:
            return
        handle.written = True
        if handle.sharing is not None and handle.sharing.end_step_if_over():
            handle.stamp = None
        self._record(handle, anew=not handle.node.size)
        layers = handle.node.layers
        if layers and layers[-1].backing.id != handle.layer:
            handle.layer = layers[-1].backing.id
            self._tell_readers(handle)

    def truncate(self, node: Node, size: int, pid: int, uid: int) -> None:
        handle = Handle(node, self.jobs.identify(pid))
        self._open_output(handle, uid)
        self._in_shells.discard(handle)
        self._record(handle, anew=not size)

    def release(self, handle: Handle) -> None:
        node = handle.node
        others = self.handles[node]
        others.remove(handle)
        if not others:
            del self.handles[node]
        self._in_shells.discard(handle)
        if handle.held and handle.process and handle.source:
            handle.process.job.holding.discard(handle.held)
            if not handle.handed_on:
                self._read(handle.process, handle.source)
        # `grep absent a > out` writes nothing, and yet `out` was made from `a`.
        if handle.changed and node.layers and self._still_contributes(handle):
            self._record(handle, anew=False)
        if handle.written and others:
            self._tell_readers(handle)

    def _still_contributes(self, handle: Handle) -> bool:
        notes = handle.node.extra.notes
        if notes is handle.notes or not notes or handle.writer is None:
            return bool(notes)
        return any(part.run == handle.writer.run for part in decode_draft(notes).parts)

    def _tell_readers(self, handle: Handle) -> None:
        """Another job that holds the file open, as `tail -f` does, can read these bytes without an `open`."""
        job = handle.process.job if handle.process else None
        for other in self.handles.get(handle.node, ()):
            if other.source is not None and other.process is not None and other.process.job is not job:
                self._read(other.process, source_of(handle.node))

    def _record(self, handle: Handle, anew: bool) -> None:
        node, writer = handle.node, handle.writer
        assert writer is not None
        stamp = (self.jobs.clock, time.time_ns() // _SECOND * _SECOND, node.workspace.name)
        notes = node.extra.notes
        if anew:
            handle.before, handle.unrecorded = b"", False
        elif notes is not handle.notes or not handle.changed:
            handle.before = notes or _continuing(handle)
        elif stamp == handle.stamp:
            return
        ordinary = not handle.before and handle.sharing is None
        if ordinary and writer.fresh is not None and writer.fresh[0] == stamp:
            notes = writer.fresh[1]
        else:
            self.runs.describe(writer)
            draft = decode_draft(handle.before) if handle.before else Draft()
            notes = encode(with_part(draft, handle.part(writer, stamp[1]), self._ledger))
            if ordinary:
                writer.fresh = stamp, notes
        handle.changed, handle.stamp, handle.notes = True, stamp, notes
        node.own_extra().notes = notes
        node.workspace.stage(node)

    def _note_streams(self, process: Process) -> None:
        """A process can read and write files that another opened for it: see whose streams it holds."""
        inside = self._mountpoint + b"/"
        for number, link in enumerate(process.view.streams):
            if link.startswith(inside):
                location = link[len(inside) :]
                for handle in [h for same in self.handles.values() for h in same if h.process is not process]:
                    if not handle.lies_at(location):
                        continue
                    if number == 0 and handle.source is not None:
                        self._read(process, handle.source)
                        handle.handed_on |= (
                            handle.process is not None and handle.process.job is not process.job
                        )
                    elif number and handle.writer is not None:
                        self._pass_on(handle, handle.writer, process)

    def _pass_on(self, handle: Handle, writer: WritingProcess, receiver: Process) -> None:
        opener, job = handle.process, receiver.job
        if opener is None or receiver in opener.ancestors():
            return
        sharing = handle.shared()
        if job is not opener.job and opener.job not in job.above:
            sharing.receivers.add(job)
        is_step = (
            job.key < 0
            and job is not opener.job
            and receiver.parent is not None
            and receiver.parent.parent is None
        )
        if is_step and receiver.parent is not None and not handle.written:
            sharing.step = receiver.parent.facts.parent
        # dash opens a redirection itself, and then starts the command that writes to it.
        by_shell = receiver.parent is opener and opener.facts.name in _STARTERS
        if (is_step or by_shell) and receiver.number not in sharing.writers:
            alone = not sharing.writers and not handle.written
            handle.writer = self._writer(receiver if alone else opener, writer.uid)
            sharing.writers.append(receiver.number)
        handle.stamp = None

    def lists_in_use(self) -> set[ReadList]:
        lists = {reads for same in self.handles.values() for h in same if h.writer for reads, _ in h.lists()}
        for job in self.jobs.live.values():
            lists.update([job.reads, job.inherited, *job.relatives_lists()])
        return lists | {pipe.ended for pipe in self.jobs.pipes}

    def tick(self) -> None:
        """Call this without the lock: it reads /proc files that may have to wait for a request."""
        with self.lock:
            reads_streams = bool(self.jobs.pipes) and self.jobs.has_exits()
            shells = {job.typed_in for job in self.jobs.live.values() if job.typed_in}
        foregrounds = {
            facts.foreground for facts in map(procfs.facts, shells) if facts and facts.foreground > 0
        }
        streams = (
            [(procfs.stream(p, 0), procfs.stream(p, 1)) for p in procfs.everyone()] if reads_streams else None
        )
        with self.lock:
            self.jobs.forget_ended(streams, foregrounds)
            known = self.jobs.processes
            self.writers = {p: writer for p, writer in self.writers.items() if known.get(p.facts.pid) is p}


def _continuing(handle: Handle) -> bytes:
    """The notes with which a write that keeps a file's earlier bytes begins."""
    if handle.unrecorded:
        return encode(Draft(gaps=(Gap.UNRECORDED,)))
    origin = handle.node.entry.origin
    return encode(Draft(previous=origin)) if origin else b""
