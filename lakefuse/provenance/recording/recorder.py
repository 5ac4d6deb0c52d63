"""The watcher that records provenance."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from msgspec.structs import replace

from lakefuse.blocking import WouldBlock, run_locked
from lakefuse.errors import LakeError, NoSpace
from lakefuse.history.state import Recorded
from lakefuse.history.store import Store
from lakefuse.objects.model import Writer
from lakefuse.provenance.recording.compiler import CommittedAs, Compiler
from lakefuse.provenance.recording.drafts import decode_draft, with_gap
from lakefuse.provenance.recording.handles import Handle
from lakefuse.provenance.recording.ledger import COMMITTED_AS, Ledger, Read, load, staged_key
from lakefuse.provenance.recording.locating import ReadLocator
from lakefuse.provenance.recording.sweeping import Reachable, Roots, Sweeper
from lakefuse.provenance.recording.tracker import Tracker, needs_recheck
from lakefuse.provenance.records.model import (
    BLOCK_LENGTH,
    FORMAT,
    Gap,
    Input,
    Manifest,
    Output,
    PutMeta,
    Run,
    encode,
    put_blocks,
)
from lakefuse.staging.area import StagingArea
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.snapshot import StagedFile
from lakefuse.staging.turns import visit_staged
from lakefuse.staging.watcher import Origins, Watcher
from lakefuse.staging.workspace import Workspace

log = logging.getLogger(__name__)

S = TypeVar("S", int, Handle)

_WAIT_FOR_GIT = 5.0
_WRITES = os.O_ACCMODE | os.O_TRUNC
_LOG_PAUSE = 60.0


class Recorder(Watcher):
    """`mode` is full, names or off. When it is off, what an earlier daemon recorded is still committed.

    No fault in here may fail a request. It leaves a gap in the records that it could have touched.
    """

    def __init__(self, store: Store, area: StagingArea, mountpoint: bytes, mode: str = "full") -> None:
        self._store = store
        self._area = area
        self._is_off = mode == "off"
        self._ledger = Ledger(area.shared.database)
        self._mountpoint = mountpoint.rstrip(b"/")
        self._tracker = Tracker(self._ledger, self._mountpoint, mode == "names", self._exists)
        self._lock = self._tracker.lock
        self._sweeper = Sweeper(self._ledger)
        self._recovered = False
        self._quiet_until = 0.0
        self._compiled: dict[int, Compiler] = {}
        """What has been compiled of the long lists of jobs that still run."""
        self._prepared: set[int | Handle] = set()
        """Callers and files that a thread has read /proc for, so that their request can start again."""

    def before_request(self, pid: int) -> None:
        if not self._is_off and (pid in self._prepared or not self._tracker.jobs.is_settled(pid)):
            self._prepare(pid, pid, self._tracker.jobs.meet)

    def before_write(self, token: object) -> None:
        if isinstance(token, Handle) and token.process is not None and needs_recheck(token):
            self._prepare(token, token.process.facts.pid, self._tracker.before_first_write)

    def _prepare(self, subject: S, pid: int, step: Callable[[S], None]) -> None:
        def on_a_thread() -> None:
            self._prepare(subject, pid, step)
            self._prepared.add(subject)

        def attempt() -> None:
            if subject in self._prepared:
                self._prepared.remove(subject)
            else:
                step(subject)

        try:
            self._guarded(pid, attempt)
        except WouldBlock:
            raise WouldBlock(on_a_thread) from None

    def opened(self, node: Node, flags: int, created: bool, pid: int, uid: int) -> object | None:
        if self._is_off:
            if flags & os.O_ACCMODE != os.O_WRONLY and not created and not flags & os.O_TRUNC:
                with self._lock:
                    self._tracker.jobs.marks.note_unwatched_read(pid)
            return node if node.extra.notes and flags & _WRITES else None
        with self._lock:
            try:
                return self._tracker.open(node, flags, created, pid, uid)
            except Exception as error:
                self._log_fault(error)
                if flags & os.O_ACCMODE != os.O_WRONLY and not created:
                    self._tracker.jobs.note_fault(pid)
                if created or flags & os.O_TRUNC:
                    _mark_failed(node, anew=True)
                return node if flags & _WRITES else None

    def wrote(self, token: object) -> None:
        if self._is_off:
            _forget(cast(Node, token))
        elif isinstance(token, Handle):
            with self._lock:
                try:
                    self._tracker.write(token)
                except Exception as error:
                    self._log_fault(error)
                    _mark_failed(token.node)
        else:
            _mark_failed(cast(Node, token))

    def released(self, token: object) -> None:
        if self._is_off:
            if not cast(Node, token).size:
                _forget(cast(Node, token))
        elif isinstance(token, Handle):
            with self._lock:
                self._prepared.discard(token)
                try:
                    self._tracker.release(token)
                except Exception as error:
                    self._log_fault(error)
                    if token.changed and token.node.layers:
                        _mark_failed(token.node)

    def truncated(self, node: Node, size: int, pid: int, uid: int) -> None:
        if self._is_off:
            _forget(node)
            return
        with self._lock:
            try:
                self._tracker.truncate(node, size, pid, uid)
            except Exception as error:
                self._log_fault(error)
                _mark_failed(node, anew=not size)

    def made_directory(self, node: Node, pid: int) -> None:
        if self._is_off:
            return
        with self._lock:
            try:
                if process := self._tracker.jobs.identify(pid):
                    node.own_extra().notes = self._tracker.runs.step_id(process)
            except Exception as error:
                self._log_fault(error)

    def looked_up(self, node: Node, pid: int) -> None:
        self._guarded(pid, lambda: self._tracker.look_up(node, pid))

    def unlinking(self, node: Node, pid: int, *, is_moved: bool = False) -> None:
        self._guarded(pid, lambda: self._tracker.unlink(node, pid, is_moved))

    def _guarded(self, pid: int, step: Callable[[], None]) -> None:
        with self._lock:
            try:
                if not self._is_off:
                    step()
            except WouldBlock:
                raise
            except Exception as error:
                self._log_fault(error)
                self._tracker.jobs.note_fault(pid)

    def _log_fault(self, error: Exception) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _LOG_PAUSE
            if isinstance(error, LakeError):
                log.warning("provenance is incomplete: %s", error)
            else:
                log.error("provenance is incomplete", exc_info=error)

    def _exists(self, path: bytes) -> bool:
        """A daemon that is killed while it waits for its own mount never exits, so it looks from within."""
        if not path.startswith(self._mountpoint + b"/"):
            return os.path.lexists(path)
        repo, ref, below = (*path[len(self._mountpoint) + 1 :].split(b"/", 2), b"", b"")[:3]
        key = self._store.names.get(os.fsdecode(repo), ""), os.fsdecode(ref[1:])
        workspace = self._area.branches.get(key)
        if workspace is None or not workspace.is_current or not below:
            return False
        return run_locked(workspace.lock, lambda: workspace.peek(below)) is not None

    def tick(self) -> None:
        try:
            self._tracker.tick()
            if self._compiled:
                with self._lock:
                    in_use = {reads.id for reads in self._tracker.lists_in_use()}
                for ended in set(self._compiled) - in_use:
                    self._compiled.pop(ended, None)
            if self._sweeper.is_due():
                self.sweep()
        except NoSpace as error:
            log.debug("provenance could not tidy up: %s", error)

    def sweep(self) -> None:
        with self._lock:
            awaited = set(self._tracker.awaited)
        unwanted = self._sweeper.sweep(self._roots(), awaited)
        with self._lock:
            self._tracker.awaited -= unwanted

    def _roots(self) -> Roots:
        roots, tracker = Roots(), self._tracker
        with self._lock:
            for reads in tracker.lists_in_use():
                roots.lists.add(reads.id)
                roots.reads += reads.unsaved()
            roots.runs.update(writer.run for writer in tracker.writers.values())
            for handle in tracker.open_handles():
                roots.notes.update([handle.before, handle.notes])
                roots.runs.update([handle.writer.run] if handle.writer else [])
        for workspace in self._area.workspaces():
            visit_staged(workspace, lambda node: roots.notes.add(node.extra.notes if node.layers else b""))
        return roots

    def needed_commits(self) -> set[tuple[str, bytes]]:
        return Reachable(self._ledger, Roots(notes=self._roots().notes)).commits

    def jobs_around(self, pid: int) -> set[bytes]:
        """The job of a process and those above it, as records name them."""
        self.before_request(pid)
        with self._lock:
            process = self._tracker.jobs.identify(pid)
            return {job.id.to_bytes(8) for job in (process.job, *process.job.above)} if process else set()

    def inputs_of(self, supervisor: int) -> tuple[list[Input], set[str]] | None:
        """What the job below this living supervisor has read, and the gaps. None if nothing is recorded."""
        if self._is_off:
            return None
        with self._lock:
            job = self._tracker.jobs.live.get(-supervisor)
            if job is None:
                return [], set()
            unsaved, gaps = job.reads.unsaved(), {str(gap) for gap in job.reads.gaps}
            saved = job.reads.length - len(unsaved)
        reads = [*load(self._ledger, job.reads.id, 0, saved), *unsaved]
        sources = dict.fromkeys(read.source for read in reads if not read.source.lookup)
        compiler = self._compiler(self._locator())
        inputs = (replace(compiler.resolve(Read(one, 0)), derivation=None) for one in sources)
        return list(dict.fromkeys(inputs)), gaps

    def originate(self, workspace: Workspace, files: Sequence[StagedFile], writer: Writer) -> Origins:
        noted = [file for file in files if file.notes]
        if not noted:
            return Origins()
        locator = self._locator(workspace, files)
        all_notes = [file.notes for file in noted]
        try:
            compiler = self._compiler(locator, all_notes)
            directories = _directories(noted)
            run_table, origins = compiler.write(all_notes, workspace.base, directories, writer.put_meta)
        except (LakeError, OSError):
            raise
        except Exception as error:
            # The bytes matter more than their record.
            self._log_fault(error)
            compiler, failed = self._compiler(locator), with_gap(b"", Gap.FAULT)
            run_table, origins = compiler.write([failed], workspace.base, (), writer.put_meta)
            origins = dict.fromkeys(all_notes, origins[failed])
        for file in noted:
            file.origin = origins[file.notes]
        noted.sort(key=lambda file: file.path)
        outputs = [Output(file.path, file.content, file.origin) for file in noted]
        commits = tuple(compiler.input_commits())
        manifest = Manifest(FORMAT, put_blocks(writer.put_meta, outputs), commits, run_table)
        return Origins(writer.put_meta(encode(manifest)), commits)

    def committed(self, workspace: Workspace, files: Sequence[StagedFile], commit: Recorded) -> None:
        try:
            self._note_committed(files, commit)
        except Exception as error:
            # Whoever read these files will name them as uncommitted.
            self._log_fault(error)

    def _note_committed(self, files: Sequence[StagedFile], commit: Recorded) -> None:
        self._ledger.is_swept = False
        recovered: set[bytes] = set()
        if not self._recovered:
            # An earlier daemon's jobs may have read these files too.
            keys = Reachable(self._ledger, self._roots()).keys
            recovered = {key for key in keys if key.startswith(COMMITTED_AS)}
        with self._lock:
            self._recovered = True
            self._tracker.awaited |= recovered
        for file in files if self._tracker.awaited else ():
            key = staged_key(file.layers, file.version)
            if key in self._tracker.awaited:
                self._ledger.put(key, encode(CommittedAs(commit.id, file.path, file.content, file.origin)))

    def preview(self, files: Sequence[StagedFile], put_meta: PutMeta) -> list[Output]:
        """Staged files with the records that they have so far, for a query."""
        locator, all_notes = self._locator(None, files), [file.notes for file in files if file.notes]
        _, origins = self._compiler(locator, all_notes).write(all_notes, b"", _directories(files), put_meta)
        return [Output(file.path, locator.identify(file), origins.get(file.notes, b"")) for file in files]

    def _locator(self, committing: Workspace | None = None, files: Sequence[StagedFile] = ()) -> ReadLocator:
        return ReadLocator(self._store, self._ledger, self._area.branches, committing, files)

    def _compiler(self, locator: ReadLocator, all_notes: Sequence[bytes] = ()) -> Compiler:
        deadline = time.monotonic() + _WAIT_FOR_GIT

        def find_run(number: int) -> Run | None:
            return self._tracker.runs.finished(number, deadline)

        parts = (part for notes in set(all_notes) for part in decode_draft(notes).parts)
        spans = (span for part in parts for span in part.spans)
        longest = max(spans, key=lambda span: span.stop, default=None)
        fresh = Compiler(self._ledger, find_run, locator)
        if longest is None or longest.stop < BLOCK_LENGTH:
            return fresh
        # While it is in use it is not there for other threads, which start afresh.
        kept = self._compiled.pop(longest.list, fresh)
        compiler = kept.continued(longest, find_run, locator)
        self._compiled[longest.list] = kept
        return compiler

    def close(self) -> None:
        with self._lock:
            self._tracker.runs.close()


def _directories(files: Sequence[StagedFile]) -> tuple[tuple[bytes, bytes], ...]:
    """Those above the files that a recorded job made, each with that job and again with its step."""
    above: set[Directory] = set()
    for file in files:
        directory = file.node.parent
        while directory is not None and directory not in above:
            above.add(directory)
            directory = directory.parent
    made = ((one.path(), one.extra.notes) for one in above if one.extra.notes)
    return tuple(sorted({(path, maker) for path, step in made for maker in (step[:8], step)}))


def _mark_failed(node: Node, *, anew: bool = False) -> None:
    node.own_extra().notes = with_gap(b"" if anew else node.extra.notes, Gap.FAULT)
    node.workspace.stage(node)


def _forget(node: Node) -> None:
    """A record that misses a write would be wrong, where having none is only unhelpful."""
    if node.extra.notes:
        node.extra.notes = b""
        node.workspace.stage(node)
