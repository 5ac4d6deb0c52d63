"""Uploading a large file's chunks while it is being written, so that its commit has little left to do.

No journal entry names these packs until a commit borrows them. The staged bytes stay where they are, so
nothing is lost with a pack: the commit then reads and uploads those bytes as it would have anyway.
"""

import logging
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from weakref import WeakSet

from lakefuse.blocking import run_locked
from lakefuse.errors import LakeError
from lakefuse.history.repo import Repo
from lakefuse.objects.chunks import cut
from lakefuse.objects.model import Content
from lakefuse.objects.writer import EarlyWriter, PackWriter
from lakefuse.staging.cuts import Cuts
from lakefuse.staging.ignoring import ignored
from lakefuse.staging.layers import Layer
from lakefuse.staging.nodes import Node
from lakefuse.staging.snapshot import StagedFile

log = logging.getLogger(__name__)

_LEAST_READ = 1 << 20
_LARGEST_READ = 4 << 20
_PAUSE_AFTER_FAILURE = 30.0


class EarlyUploads:
    """One thread cuts all files, into one writer for each repo, so that equal chunks go up once."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "early-upload")
        self._waiting: set[Node] = set()
        self._lock = threading.Lock()
        """Held while one stretch of a file is cut and handed to its writer."""
        self._writers: dict[Repo, tuple[EarlyWriter, WeakSet[Cuts]]] = {}
        self._paused_until = 0.0

    def note_filled(self, node: Node) -> None:
        """A writer that goes through this file in order has got further. This never waits."""
        if node not in self._waiting and time.monotonic() >= self._paused_until:
            self._waiting.add(node)
            self._thread.submit(self._upload, node)

    def _upload(self, node: Node) -> None:
        self._waiting.discard(node)
        try:
            while time.monotonic() >= self._paused_until and self.upload_next(node):
                pass
        except Exception as error:
            self.pause()
            is_expected = isinstance(error, LakeError | OSError)
            log.warning("leaving uploads to the commit for now: %s", error, exc_info=not is_expected)

    def upload_next(self, node: Node) -> bool:
        """False if too little is waiting, or if the file is not to be uploaded."""
        workspace = node.workspace
        found = run_locked(workspace.lock, partial(_next_stretch, node))
        if found is None:
            return False
        layer, cuts, start, end = found
        data = layer.read(start, end)
        del found, layer  # A file that is deleted must leave the disk, however long the store takes.
        with self._lock:
            if workspace.repo not in self._writers:
                workspace.repo.require_writable()
                self._writers[workspace.repo] = EarlyWriter(workspace.repo.objects), WeakSet()
            writer, served = self._writers[workspace.repo]
            served.add(cuts)
            with workspace.lock:
                # Once a commit has sealed the layer, the rest is for that commit to cut.
                if not node.layers or node.layers[-1].cuts is not cuts or node.layers[-1].sealed:
                    return False
            chunks = [Content(writer.put_chunk(one), len(one)) for one in cut(data, is_last=False)]
            with workspace.lock:
                return all(map(cuts.add, chunks))

    def lend(self, repo: Repo, files: Iterable[StagedFile], writer: PackWriter) -> None:
        """Let the writer of these sealed files count on what has been uploaded."""
        if repo in self._writers and any(layer.cuts for file in files for layer in file.layers):
            with self._lock:
                if found := self._writers.get(repo):
                    writer.borrow_from(found[0])

    def pause(self, seconds: float = _PAUSE_AFTER_FAILURE) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def tidy(self, *, everything: bool = False) -> bool:
        """Delete a repo's unborrowed packs once no staged file has cuts. Returns whether there were any."""
        ending = []
        if self._writers:
            with self._lock:
                for repo, (writer, served) in list(self._writers.items()):
                    if everything or not served:
                        ending.append(writer)
                        del self._writers[repo]
        return sum(writer.discard() for writer in ending) > 0

    def close(self) -> None:
        self.pause(float("inf"))
        self._thread.shutdown(cancel_futures=True)
        self.tidy(everything=True)


def _next_stretch(node: Node) -> tuple[Layer, Cuts, int, int] | None:
    if not node.staged or not node.layers or node.layers[-1].sealed:
        return None
    if ignored(node.workspace)(node.path(), False):
        return None
    layer = node.layers[-1]
    cuts = layer.cuts = layer.cuts or Cuts(layer.floor)
    end = cuts.unchanged_until = min(layer.filled, cuts.end + _LARGEST_READ)
    return (layer.as_it_stands(), cuts, cuts.end, end) if end - cuts.end >= _LEAST_READ else None
