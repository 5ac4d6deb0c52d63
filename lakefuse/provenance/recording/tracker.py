"""Turns opens and writes into read lists and drafts. All of it runs inside requests, so it is kept short."""

import os
import threading
import time
from contextlib import suppress

from lakefuse.blocking import WouldBlock
from lakefuse.objects.writer import ScratchWriter
from lakefuse.platform import procfs
from lakefuse.provenance.code.checkout import Exists
from lakefuse.provenance.code.programs import SHELLS
from lakefuse.provenance.recording import lookups
from lakefuse.provenance.recording.commands import Describer
from lakefuse.provenance.recording.compiler import CommittedAs
from lakefuse.provenance.recording.drafts import Draft, as_moved, decode_draft, with_part
from lakefuse.provenance.recording.handles import Handle, source_of
from lakefuse.provenance.recording.jobs import Jobs
from lakefuse.provenance.recording.ledger import Ledger, OpenedFile, Read, ReadList
from lakefuse.provenance.recording.process_tree import Process, numbers
from lakefuse.provenance.recording.runs import Runs, WritingProcess
from lakefuse.provenance.recording.scopes import process_chain, scopes_of
from lakefuse.provenance.records.model import Gap, Lookup, RewrittenPath, encode
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.snapshot import StagedFile

_SECOND = 1_000_000_000
_RECHECKS_AT_WRITES = 4
_MOST_REMEMBERED = 200_000
_HASHED_IN_A_REQUEST = 1 << 20
_STARTERS = SHELLS | {b"timeout", b"time", b"xargs", b"setsid"}
"""Programs that leave the writing to the commands that they start."""


def needs_recheck(handle: Handle) -> bool:
    """Whether `before_first_write` has anything to do."""
    is_new_writer = handle.writer is not None and handle.writer.rechecks < _RECHECKS_AT_WRITES
    return not handle.written and (is_new_writer or handle.sharing is not None)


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
        if process and not access and not starts and (again := self._read_before(process, node)):
            handle.source = again
        elif access != os.O_WRONLY and not starts and process and process.facts.pid != self._daemon:
            handle.source = source_of(node)
            if process.facts.interactive and process.job.interactive:
                self._hold(handle, process, handle.source)
            elif process.program in SHELLS and not process.facts.forked:
                self._read_for_now(handle, process, handle.source)
            else:
                self._read(process, handle.source)
                if process.scopes and len(process.opened) < _MOST_REMEMBERED:
                    process.opened[node.id] = handle.source, process.scopes
            if module := lookups.python_source(node):
                self._read(process, source_of(module))
        if access != os.O_RDONLY or starts:
            if process and not created:
                handle.replaces = self._is_read_by_job(node, process, is_lost=bool(starts))
            self._open_output(handle, uid)
            if starts:
                self._record(handle, anew=True)
        self.handles.setdefault(node, []).append(handle)
        return handle

    def _read_before(self, process: Process, node: Node) -> OpenedFile | None:
        """A short cut for a second pass over committed files, as in training, which adds nothing."""
        known, workspace = process.opened.get(node.id), node.workspace
        if known is None or known[1] is not process.scopes or self._in_shells or workspace.has_staged:
            return None
        source = known[0]
        is_same = source.content is node.entry.data and source.commit == workspace.base and not source.unsure
        return source if is_same and source.ref == workspace.name and not node.layers else None

    def _hold(self, handle: Handle, shell: Process, source: OpenedFile) -> None:
        """dash opens the `a` of a typed `sort < a` itself, and that must not count for later commands."""
        handle.held = ReadList(self._ledger)
        handle.held.add(Read(source, shell.number, scopes_of(shell)))
        shell.job.holding.add(handle.held)
        self.jobs.note_read(shell.job)
        if source.staged_key:
            self.awaited.add(source.staged_key)

    def _read_for_now(self, handle: Handle, shell: Process, source: OpenedFile) -> None:
        """The same in a script. Until it is closed, it reaches every command that the shell starts."""
        handle.redirection = -next(numbers)
        shell.redirections.add(handle.redirection)
        scopes = (handle.redirection if scope == -shell.scope else scope for scope in scopes_of(shell))
        self._read(shell, source, tuple(scopes))

    def look_up(self, node: Node, pid: int) -> None:
        process = self.jobs.identify(pid)
        if process is not None and process.facts.pid != self._daemon:
            written = {h.node for h in self.open_handles() if h.changed and h.is_of(process.job)}
            if lookup := lookups.attributed(process, node, lookups.lookup_of(node, written)):
                self._add_lookup(process, lookup)

    def _add_lookup(self, process: Process, lookup: Lookup) -> None:
        self._read(process, OpenedFile(lookup.repo, lookup.ref, None, lookup.path, None, b"", lookup=lookup))

    def unlink(self, node: Node, pid: int, is_moved: bool) -> None:
        process = self.jobs.identify(pid)
        if process is None:
            return
        if self._is_read_by_job(node, process, is_lost=not is_moved) or process.job.reads.has_listed:
            self._note_rewrite(node, process)
        if is_moved and node.layers and node.extra.notes:
            by = tuple(member.number for member in process_chain(process))
            node.extra.notes = as_moved(node.extra.notes, by)

    def _is_read_by_job(self, node: Node, process: Process, *, is_lost: bool) -> bool:
        """Staged bytes that another job has read get a content id before they are lost, if they are few."""
        if isinstance(node, Directory) or isinstance(node.entry.data, bytes):
            return False
        source = source_of(node)
        if source in process.job.reads:
            return True
        if is_lost and source.staged_key in self.awaited and node.size <= _HASHED_IN_A_REQUEST:
            with suppress(WouldBlock):
                content = StagedFile.of(node, b"").write(ScratchWriter(node.workspace.repo.objects))
                self._ledger.put(source.staged_key, encode(CommittedAs(None, source.path, content)))
        return source.path in process.job.reads.paths

    def _note_rewrite(self, node: Node, process: Process) -> None:
        process.job.reads.add_rewrite(RewrittenPath(node.workspace.repo_id, node.path(), scopes_of(process)))

    def open_handles(self) -> list[Handle]:
        return [handle for same in self.handles.values() for handle in same]

    def _open_output(self, handle: Handle, uid: int) -> None:
        process, node = handle.process, handle.node
        handle.writer = self._writer(process, uid)
        if node.extra.notes and not node.layers:
            # They describe bytes that a commit has taken since.
            node.extra.notes = b""
        has_record = node.extra.notes if node.layers else node.entry.origin
        handle.unrecorded = bool(node.size) and not has_record
        if process is not None and (process.job.interactive or process.program in SHELLS):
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

    def _read(self, process: Process, source: OpenedFile, scopes: tuple[int, ...] | None = None) -> None:
        job = process.job
        for handle in self._in_shells:
            typed_commands = handle.shared().typed_commands
            if handle.process and handle.process.job in job.above and job.reads not in typed_commands:
                typed_commands[job.reads] = job.reads.length
                job.reads.allow_repeats()
        if not job.reads.add(Read(source, process.number, scopes or scopes_of(process))):
            return
        if source.lookup:
            self.jobs.clock += 1
        else:
            self.jobs.note_read(job)
            if source.staged_key:
                self.awaited.add(source.staged_key)

    def before_first_write(self, handle: Handle) -> None:
        """By now the command that a shell opened the file for has started. This may wait for /proc."""
        if handle.sharing is not None and handle.process is not None:
            self.jobs.find_descendants(handle.process)
        writer = handle.writer
        if writer is not None and writer.process is not None and writer.rechecks < _RECHECKS_AT_WRITES:
            self.jobs.recheck(writer.process)
            if writer.process.job.typed_in:
                self.jobs.find_stages(writer.process)
            writer.rechecks += 1
            self.jobs.clock += 1

    def write(self, handle: Handle) -> None:
        if handle.writer is None:
            return
        handle.written = True
        if handle.sharing is not None and handle.sharing.end_step_if_over():
            handle.stamp = None
        command = handle.writer.process
        if command is not handle.process and command and procfs.group_of(command.facts.pid) < 0:
            # As in `{ cat a; echo end; } > out`, the shell that opened it goes on writing.
            handle.writer, handle.stamp = self._writer(handle.process, handle.writer.uid), None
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
        if (handle.held or handle.redirection) and handle.process and handle.source:
            handle.process.job.holding -= {handle.held}
            handle.process.redirections.discard(handle.redirection)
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
        if writer.process is not None:
            writer.process.has_written = True
            if handle.replaces and not handle.changed:
                self._note_rewrite(node, writer.process)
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
        for lookup in lookups.expanded_for(process):
            self._add_lookup(process, lookup)
        inside = self._mountpoint + b"/"
        for number, link in enumerate(process.view.streams):
            if link.startswith(inside):
                location = link[len(inside) :]
                for handle in [h for h in self.open_handles() if h.process is not process]:
                    if not handle.lies_at(location):
                        continue
                    if number == 0 and handle.source is not None:
                        self._read(process, handle.source)
                        handle.handed_on |= bool(handle.redirection) or not handle.is_of(process.job)
                    elif number and handle.writer is not None:
                        self._pass_on(handle, handle.writer, process)

    def _pass_on(self, handle: Handle, writer: WritingProcess, receiver: Process) -> None:
        opener, job = handle.process, receiver.job
        if opener is None or receiver in opener.ancestors():
            return
        sharing = handle.shared()
        if job is not opener.job and opener.job not in job.above:
            sharing.receivers.add(job)
        above = receiver.parent
        is_step = job.key < 0 and job is not opener.job and above is not None and above.parent is None
        if is_step and above is not None and not handle.written:
            sharing.step = above.facts.parent
        # dash opens a redirection itself, and then starts the command that writes to it.
        by_shell = receiver.parent is opener and opener.program in _STARTERS
        # A `lakefuse run` only hands it on to its command, whichever of the two is met first.
        if is_step and writer.process is not None and writer.process.facts.pid == sharing.step:
            sharing.writers.clear()
        by_shell &= receiver.facts.pid != sharing.step
        if (is_step or by_shell) and receiver.number not in sharing.writers:
            alone = not sharing.writers and not handle.written
            handle.writer = self._writer(receiver if alone else opener, writer.uid)
            sharing.writers.append(receiver.number)
        handle.stamp = None

    def lists_in_use(self) -> set[ReadList]:
        lists = {reads for h in self.open_handles() if h.writer for reads, _ in h.lists()}
        for job in self.jobs.live.values():
            lists.update([job.reads, job.inherited, *job.relatives_lists()])
        return lists | {pipe.ended for pipe in self.jobs.pipes}

    def tick(self) -> None:
        """Call this without the lock: it reads /proc files that may have to wait for a request."""
        with self.lock:
            reads_streams = bool(self.jobs.pipes) and self.jobs.has_exits()
            shells = {job.typed_in for job in self.jobs.live.values() if job.typed_in}
        foregrounds = {one.foreground for one in map(procfs.facts, shells) if one and one.foreground > 0}
        streams = None
        if reads_streams:
            streams = [(procfs.stream(pid, 0), procfs.stream(pid, 1)) for pid in procfs.everyone()]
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
