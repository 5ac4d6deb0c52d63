"""How a step of the file system holds a workspace's lock, and what it does when it has to wait."""

import errno
from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

from lakefuse.blocking import before_waiting, run_locked
from lakefuse.errors import FileError
from lakefuse.staging.nodes import Node
from lakefuse.staging.workspace import Workspace

T = TypeVar("T")

_LOCK_PATIENCE = 0.002


def run(step: Callable[[], T]) -> T:
    """Run a step on this thread as the mount's loop would, so that it fetches with no lock held."""
    return run_locked(nullcontext(), step)


def require_current(node: Node) -> None:
    """Call it under the workspace's lock. On `ESTALE` the whole path is looked up again."""
    if node.stale:
        raise FileError(errno.ESTALE)


class Reading:
    """Holds a workspace's lock. If an action has it for long, the step waits away from the loop."""

    __slots__ = ("workspace",)

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def __enter__(self) -> Workspace:
        lock = self.workspace.lock
        if not lock.acquire(True, _LOCK_PATIENCE):
            before_waiting(self._await_lock)
            lock.acquire()
        return self.workspace

    def _await_lock(self) -> None:
        with self.workspace.lock:
            pass

    def __exit__(self, failure: object, *_: object) -> None:
        self.workspace.lock.release()


class Changing(Reading):
    """Also logs the change, before the caller hears that it succeeded."""

    __slots__ = ()

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self.workspace.save()
        finally:
            self.workspace.lock.release()
