"""Finding room on the state directory's disk: first what is unused, then the cache, then staged bytes."""

import gc
import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress

from lakefuse.errors import NoSpace, is_full_disk
from lakefuse.history.store import Store
from lakefuse.lake.uploads.early import EarlyUploads
from lakefuse.staging.area import StagingArea

_SHORT_BYTES = 1 << 30
"""Room is short below this much, or below a quarter of a small disk."""
_LEAST_OFFLOAD = 1 << 20
"""Each takes a journal entry, so a disk that something else keeps full must not cause one for each write."""


class Room:
    def __init__(self, store: Store, staging: StagingArea, uploads: EarlyUploads) -> None:
        self.offload: Callable[[int], bool] = lambda least: False
        """Moves at least that many staged bytes to the store, if it can. A lake with leases sets it."""
        self._store = store
        self._staging = staging
        self._files = staging.shared.files
        self._uploads = uploads
        self._lock = threading.Lock()
        self._successes = 0
        self._written_before = 0
        staging.shared.await_room = lambda: self.retry(staging.shared.database.require_room)

    def retry(self, attempt: Callable[[], object]) -> None:
        """For a step that found the disk full. It waits, so hold no lock."""
        is_last = False
        while True:
            self._staging.sweep()  # What was deleted or committed a moment ago still takes room.
            successes = self._successes
            try:
                attempt()
                return
            except (OSError, NoSpace) as error:
                # Its frames hold the backing file, which would outlast the file's removal in a cycle.
                error.__traceback__ = None
                if is_last or not is_full_disk(error):
                    raise
            with self._lock:
                is_last = successes == self._successes and not self._free_some(_LEAST_OFFLOAD)
            if is_last:
                gc.collect()  # A failed action's traceback may hold files that were deleted since.

    def keep_free(self) -> None:
        """Call it often. It acts before the disk is full, so that neither writers nor others find it so."""
        if self._files.written == self._written_before:
            return
        with self._lock:
            wanted = min(_SHORT_BYTES, shutil.disk_usage(self._files.directory).total // 4)
            if self._files.written - self._written_before >= wanted // 4:
                self._written_before = self._files.written
                self._staging.sweep()
                while shutil.disk_usage(self._files.directory).free < wanted:
                    if not self._free_some(max(wanted // 4, _LEAST_OFFLOAD)):
                        break

    def _free_some(self, least: int) -> bool:
        # The cache can be fetched again, so it makes way for the only copy.
        cache = self._store.local.cache
        cached = cache.size
        cache.shed()
        if cache.size < cached:
            is_freed = True
        elif self._shares_disk_with_store():
            self._uploads.pause()
            is_freed = self._uploads.tidy(everything=True)
        else:
            is_freed = self.offload(least)
        self._successes += is_freed
        return is_freed

    def _shares_disk_with_store(self) -> bool:
        """Then offloading frees nothing, and deleting a staged file would no longer give its room back."""
        url = self._store.storage.url
        with suppress(OSError):
            return url.startswith("/") and os.stat(url).st_dev == os.stat(self._files.directory).st_dev
        return False
