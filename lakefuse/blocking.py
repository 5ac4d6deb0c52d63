"""Running synchronous code where it must not wait for the network.

There, a step that would wait raises `WouldBlock` with the work that unblocks it. The
caller does that work elsewhere and starts again. Code run this way reads all it needs before it
changes anything.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

T = TypeVar("T")

MAX_RESTARTS = 64
"""After this many, a tiny cache may be evicting what was fetched, so the step waits instead."""


class WouldBlock(Exception):
    def __init__(self, work: Callable[[], object]) -> None:
        self.work = work


class _Mode(threading.local):
    may_wait = True


_mode = _Mode()


def before_waiting(work: Callable[[], object]) -> None:
    """Call this ahead of a slow step. `work` does the step, and leaves its result in a cache."""
    if not _mode.may_wait:
        raise WouldBlock(work)


def whole_step() -> None:
    """In place of the work that would unblock a step: the step itself must run where it may wait."""


def on_a_thread() -> None:
    """Call this first in a step that waits. It starts again from the top, away from the mount's loop."""
    before_waiting(whole_step)


@contextmanager
def never_waiting() -> Iterator[None]:
    """Mark this thread as an event loop."""
    _mode.may_wait = False
    try:
        yield
    finally:
        _mode.may_wait = True


def run_locked(lock: AbstractContextManager[object], step: Callable[[], T]) -> T:
    """Run `step` under `lock`, letting go of the lock whenever the step has to wait."""
    if not _mode.may_wait:
        with lock:
            return step()
    for _ in range(MAX_RESTARTS):
        _mode.may_wait = False
        try:
            with lock:
                return step()
        except WouldBlock as blocked:
            work = blocked.work
        finally:
            _mode.may_wait = True
        if work is whole_step:
            break
        work()
    with lock:
        return step()
