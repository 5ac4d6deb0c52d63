"""Moving staged bytes to the store, so that more can be staged than the local disk holds.

The files stay staged, but rest on stored content, as those of `import --copy` do. Each step makes the next
one safe: a journal entry adds the packs and holds the content for an hour, a lease keeps it from then on,
the staging log names it, and only once that log is synced are the local files deleted.
"""

import gc
import logging
import os
import stat
import threading
import time
from contextlib import suppress

from lakefuse.caller import Caller
from lakefuse.errors import Busy, ContentCollected, Corrupt, LakeError
from lakefuse.gc.holds import hold
from lakefuse.gc.leases import LeaseKeeper
from lakefuse.history.publish import append_with_packs
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import with_writer
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_TREE, Entry, Tree
from lakefuse.objects.writer import PackWriter
from lakefuse.staging import ignoring, settling, snapshot
from lakefuse.staging.snapshot import StagedFile
from lakefuse.staging.workspace import Workspace

log = logging.getLogger(__name__)

_BATCH_BYTES = 1 << 30
"""A writer may be waiting, so no more files are taken once they come to this much."""
_ACTION_PATIENCE = 60.0
"""A commit under way is about to free room. But the writer may be one of its checks."""
_READER_PATIENCE = 10.0
"""A query, such as `status`, may still be reading the local files."""
_READER_PAUSE = 0.02
_TURNS_BEFORE_COLLECTING = 5
"""By then it is likelier that a failed request's traceback holds them, in a reference cycle."""


def _local_bytes(file: StagedFile) -> int:
    """The patterns stay here, since `status` and `reset` read them while the store is down."""
    return 0 if file.path == ignoring.FILE_NAME else sum(layer.held for layer in file.layers)


def _tree_of(files: list[StagedFile], writer: PackWriter) -> Tree:
    """Of all their contents, since every mount would read a list in the journal."""
    entries = (Entry(file.content.id.hex().encode(), stat.S_IFREG, file.content) for file in files)
    return trees.update(writer, EMPTY_TREE, {entry.name: entry for entry in entries})


class Offloading:
    def __init__(self, lake: Lake, leases: LeaseKeeper, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._lake = lake
        self._leases = leases

    def run(self, least: int) -> bool:
        """Offload the first branch that has `least` bytes to give. Returns whether room may have come."""
        for workspace in list(self._lake.staging.branches.values()):
            if not workspace.root.staged or self._stopping.is_set():
                continue
            if not workspace.acting.acquire(timeout=0.1):
                if workspace.acting.acquire(timeout=_ACTION_PATIENCE):
                    workspace.acting.release()
                    time.sleep(0.1)  # An action keeps its files until it has returned.
                    self._lake.staging.sweep()
                    return True
                continue
            try:
                paths = self._offload(workspace, least)
            except (LakeError, OSError) as error:
                log.warning("could not move staged bytes of %s to the store: %s", workspace.name, error)
                continue
            finally:
                workspace.acting.release()
            if paths:
                self._await_deletion(paths)
                return True
        return False

    def _offload(self, workspace: Workspace, least: int) -> list[str]:
        """Returns the local files that are no longer needed."""
        lake = self._lake
        repo = lake.store.repo_by_id(workspace.repo_id)
        repo.require_writable()
        if lake.branch(repo, workspace.name) is not workspace or workspace.refusal is not None:
            return []
        # Counted before sealing, which gives each file that is being written one more layer.
        if sum(map(_local_bytes, snapshot.take(workspace).files)) < least:
            return []
        files = [*filter(_local_bytes, snapshot.take(workspace, seal=True).files)]
        moved = with_writer(repo, lambda writer: self._move(workspace, files, least, writer))
        return [layer.backing.path for file in moved for layer in file.layers]

    def _move(
        self, workspace: Workspace, files: list[StagedFile], least: int, writer: PackWriter
    ) -> list[StagedFile]:
        """Returns those that now rest on the store."""
        repo, stored, size = workspace.repo, list[StagedFile](), 0
        writer.fills_cache, writer.on_progress = False, self._check_stopping
        self._lake.uploads.lend(repo, files, writer)
        for file in files:
            # An edit of content that is gone stays here, and must not keep the other files here too.
            with suppress(ContentCollected, Corrupt):
                file.content = file.write(writer, writer.has_chunk)
                stored.append(file)
                size += _local_bytes(file)
            if size >= _BATCH_BYTES:
                break
        if size < least:
            return []
        tree = _tree_of(stored, writer)
        append_with_packs(repo, Caller.current().committer, writer, lambda _: [hold(tree)])
        with self._leases.covering(self._lake.watcher, repo.id, tree):
            # This machine may have slept through the hold. Only a collection from here on sees the lease.
            repo.refresh()
            writer.require_packs()
            settling.rest_on_store(workspace, stored)
        return stored

    def _check_stopping(self, _: int) -> None:
        if self._stopping.is_set():
            raise Busy("the lake is being closed")

    def _await_deletion(self, paths: list[str]) -> None:
        for turn in range(1 + int(_READER_PATIENCE / _READER_PAUSE)):
            with suppress(LakeError):
                self._lake.staging.sweep()
            paths = [path for path in paths if os.path.exists(path)]
            if not paths or self._stopping.wait(_READER_PAUSE):
                return
            if turn == _TURNS_BEFORE_COLLECTING:
                gc.collect()
