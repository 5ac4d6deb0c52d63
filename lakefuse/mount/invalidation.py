"""Telling the kernel that what it has cached is out of date."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyfuse3

from lakefuse.staging.workspace import Kernel

_PATIENCE = 5.0


class Invalidator(Kernel):
    """Dropping a name takes its directory's lock in the kernel, so names go through a thread."""

    def __init__(self) -> None:
        self._names: queue.SimpleQueue[tuple[int, bytes] | int | threading.Event] = queue.SimpleQueue()
        self._put_aside: dict[int, list[bytes]] = {}
        self._lock = threading.Lock()
        self._is_open = True
        threading.Thread(target=self._run, name="invalidate", daemon=True).start()

    def node_changed(self, node_id: int) -> None:
        # The kernel says ENOENT for an inode that it has just forgotten.
        with self._lock, suppress(OSError):
            if self._is_open:
                pyfuse3.invalidate_inode(node_id, attr_only=True)

    def content_changed(self, node_id: int) -> None:
        self._names.put(node_id)  # Dropping pages waits for the reads of them that are under way.

    def name_changed(self, directory_id: int, name: bytes) -> None:
        with self._lock:
            if directory_id in self._put_aside:
                self._put_aside[directory_id].append(name)
            else:
                self._names.put((directory_id, name))

    def _run(self) -> None:
        while True:
            item = self._names.get()
            if isinstance(item, threading.Event):
                item.set()
            elif self._is_open:
                with suppress(OSError):
                    if isinstance(item, int):
                        pyfuse3.invalidate_inode(item)
                    else:
                        pyfuse3.invalidate_entry(*item)

    def settle(self) -> None:
        """Wait until the kernel has heard of every change so far."""
        done = threading.Event()
        self._names.put(done)
        done.wait(_PATIENCE)

    @contextmanager
    def locked_by_kernel(self, inode: int) -> Iterator[None]:
        """While the kernel holds this inode's lock for a request, its names wait and the others go ahead."""
        with self._lock:
            self._put_aside[inode] = []
        try:
            yield
        finally:
            with self._lock:
                for name in self._put_aside.pop(inode, ()):
                    self._names.put((inode, name))

    def close(self) -> None:
        """Call it while requests are still answered: the name under way may be waiting for one."""
        with self._lock:
            self._is_open = False
        self.settle()
