"""The watcher that records provenance."""

import logging
import os
import time
from collections.abc import Sequence
from typing import cast

from lakefuse.errors import NoSpace
from lakefuse.history.state import Recorded
from lakefuse.history.store import Store
from lakefuse.lineage.provenance.compiler import Compiler, Landing
from lakefuse.lineage.provenance.handles import Handle
from lakefuse.lineage.provenance.ledger import LANDINGS, Ledger, landing_key
from lakefuse.lineage.provenance.locating import Locator
from lakefuse.lineage.provenance.records import FORMAT, Manifest, Output, PutMeta, encode, put_blocks
from lakefuse.lineage.provenance.sweeping import Reach, Roots, Sweeper
from lakefuse.lineage.provenance.tracker import Tracker
from lakefuse.objects.model import Writer
from lakefuse.staging.area import StagingArea
from lakefuse.staging.nodes import Node
from lakefuse.staging.snapshot import StagedFile
from lakefuse.staging.watcher import Origins, Watcher
from lakefuse.staging.workspace import Workspace

log = logging.getLogger(__name__)

_WAIT_FOR_GIT = 5.0


class Recorder(Watcher):
    """`mode` is full, names or off. When it is off, what an earlier daemon recorded is still committed."""

    def __init__(self, store: Store, area: StagingArea, mountpoint: bytes, mode: str = "full") -> None:
        self._store = store
        self._area = area
        self._is_off = mode == "off"
        self._ledger = Ledger(area.shared.database)
        self._tracker = Tracker(self._ledger, mountpoint.rstrip(b"/"), names_only=mode == "names")
        self._lock = self._tracker.lock
        self._sweeper = Sweeper(self._ledger)
        self._recovered = False

    def opened(self, node: Node, flags: int, created: bool, pid: int, uid: int) -> object | None:
        if self._is_off:
            return node if node.extra.notes and (flags & (os.O_ACCMODE | os.O_TRUNC)) else None
        with self._lock:
            return self._tracker.open(node, flags, created, pid, uid)

    def wrote(self, token: object) -> None:
        if self._is_off:
            _forget(cast(Node, token))
            return
        with self._lock:
            self._tracker.write(cast(Handle, token))

    def released(self, token: object) -> None:
        if self._is_off:
            if not cast(Node, token).size:
                _forget(cast(Node, token))
            return
        with self._lock:
            self._tracker.release(cast(Handle, token))

    def truncated(self, node: Node, size: int, pid: int, uid: int) -> None:
        if self._is_off:
            _forget(node)
            return
        with self._lock:
            self._tracker.truncate(node, size, pid, uid)

    def tick(self) -> None:
        try:
            self._tracker.tick()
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
            for handle in (handle for same in tracker.handles.values() for handle in same):
                roots.notes.update([handle.before, handle.notes])
                roots.runs.update([handle.writer.run] if handle.writer else [])
        for workspace in list(self._area.branches.values()):
            with workspace.lock:
                roots.notes.update(node.extra.notes for node in workspace.staged_nodes())
        return roots

    def needed_commits(self) -> set[tuple[str, bytes]]:
        return Reach(self._ledger, self._roots()).commits

    def originate(self, workspace: Workspace, files: Sequence[StagedFile], writer: Writer) -> Origins:
        noted = [file for file in files if file.notes]
        if not noted:
            return Origins()
        compiler = self._compiler(Locator(self._store, self._ledger, self._area.branches, workspace, files))
        sheet, origins = compiler.write((file.notes for file in noted), workspace.base, writer.put_meta)
        for file in noted:
            file.origin = origins[file.notes]
        outputs = [
            Output(file.path, file.content, file.origin) for file in sorted(noted, key=lambda f: f.path)
        ]
        commits = tuple(compiler.input_commits())
        manifest = Manifest(FORMAT, put_blocks(writer.put_meta, outputs), commits, sheet)
        return Origins(writer.put_meta(encode(manifest)), commits)

    def committed(self, workspace: Workspace, files: Sequence[StagedFile], commit: Recorded) -> None:
        self._ledger.is_swept = False
        recovered: set[bytes] = set()
        if not self._recovered:
            # An earlier daemon's jobs may have read these files too.
            recovered = {key for key in Reach(self._ledger, self._roots()).keys if key.startswith(LANDINGS)}
        with self._lock:
            self._recovered = True
            self._tracker.awaited |= recovered
        for file in files if self._tracker.awaited else ():
            key = landing_key(file.layers, file.version)
            if key in self._tracker.awaited:
                self._ledger.put(key, encode(Landing(commit.id, file.path, file.content, file.origin)))

    def preview(self, files: Sequence[StagedFile], put_meta: PutMeta) -> list[Output]:
        """Staged files with the records that they have so far, for a query."""
        locator = Locator(self._store, self._ledger, self._area.branches)
        _, origins = self._compiler(locator).write(
            (file.notes for file in files if file.notes), b"", put_meta
        )
        return [Output(file.path, locator.identify(file), origins.get(file.notes, b"")) for file in files]

    def _compiler(self, locator: Locator) -> Compiler:
        deadline = time.monotonic() + _WAIT_FOR_GIT
        return Compiler(self._ledger, lambda run: self._tracker.runs.finished(run, deadline), locator)

    def close(self) -> None:
        with self._lock:
            self._tracker.jobs.close()
            self._tracker.runs.close()


def _forget(node: Node) -> None:
    """A record that misses a write would be wrong, where having none is only unhelpful."""
    if node.extra.notes:
        node.extra.notes = b""
        node.workspace.stage(node)
