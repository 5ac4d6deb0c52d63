"""Running handlers: on the loop where memory can answer, on a thread where not, and never fatally."""

import errno
import functools
import logging
import select
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import pyfuse3
import trio

from lakefuse.blocking import MAX_RESTARTS, WouldBlock, whole_step
from lakefuse.errors import FileError, LakeError, as_lake_error
from lakefuse.fs.action_log import DENIALS
from lakefuse.pipelines import failed_reads
from lakefuse.staging.nodes import Node

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_REQUESTS = 1024
"""That may wait at once. Each has a thread, so that those stuck on the store starve no other."""

_SPIN_SECONDS = 100e-6
_LINGER_MS = 5
_TURN_SECONDS = 0.05


class _Threads:
    limiter = trio.CapacityLimiter(MAX_REQUESTS)
    busy = 0
    """Requests that wait. Trio has something to do for each, except while its step is in `working`."""
    working: set[object] = set()


def reading_handler(subject: Callable[[Any, int], object]) -> Callable[[Callable[..., object]], Any]:
    """A handler whose EIO pipelines must learn of. `subject` finds the node from its first two arguments."""
    return functools.partial(handler, subject=subject)


def handler(step: Callable[..., T], subject: Callable[[Any, int], object] | None = None) -> Any:
    """Make a FUSE handler of a plain function. Any exception but `FUSEError` would end the mount."""

    @functools.wraps(step)
    async def guarded(*arguments: Any) -> T:
        try:
            try:
                return step(*arguments)
            except WouldBlock as blocked:
                work = blocked.work
            return await _after_waiting(work, functools.partial(step, *arguments))
        except pyfuse3.FUSEError:
            raise
        except Exception as error:
            failure = _report(error)
            if subject is not None and failure.errno == errno.EIO:
                with suppress(Exception):
                    if isinstance(node := subject(*arguments[:2]), Node):
                        failed_reads.note(node, failure)
            if failure.errno in DENIALS:
                with suppress(Exception):
                    arguments[0].log_refusal(step.__name__, arguments[1:], failure)
            raise pyfuse3.FUSEError(failure.errno) from None

    return guarded


def _work(work: Callable[[], object], step: object) -> None:
    _Threads.working.add(step)
    try:
        work()
    finally:
        _Threads.working.remove(step)


async def _after_waiting(work: Callable[[], object], step: Callable[[], T]) -> T:
    _Threads.busy += 1
    try:
        for _ in range(MAX_RESTARTS):
            if work is whole_step:
                break
            await trio.to_thread.run_sync(_work, work, step, limiter=_Threads.limiter)
            try:
                return step()
            except WouldBlock as blocked:
                work = blocked.work
        return await trio.to_thread.run_sync(step, limiter=_Threads.limiter)
    finally:
        _Threads.busy -= 1


def _report(error: Exception) -> LakeError:
    if isinstance(error, OSError) and error.errno == errno.EFBIG:
        return FileError(errno.EFBIG)
    failure = as_lake_error(error)
    # The caller gets only a number, and these two say nothing of the cause.
    if failure.errno in (errno.EIO, errno.ENOSPC) and failure.code != LakeError.code:
        _warn(str(failure), int(time.monotonic()) // 10)
    return failure


@functools.lru_cache(maxsize=64)
def _warn(message: str, period: int) -> None:
    log.warning("%s", message)


class _Spinner:
    """A program's next request often comes sooner than a processor that went to sleep would wake."""

    def __init__(self, poll: Callable[[int], object]) -> None:
        self._poll = poll
        self._credit = 1.0

    def spin(self) -> bool:
        """Whether a request came. Where few do, as on a busy machine, it only tries now and then."""
        if self._credit <= 0:
            self._credit += 1 / 8
            return False
        until = time.monotonic() + _SPIN_SECONDS
        while not self._poll(0):
            if time.monotonic() > until:
                self._credit -= 3
                return False
        self._credit = min(self._credit + 1, 16)
        return True


def take_requests_directly(device: int) -> None:
    """Spare each request a turn of trio's loop, which costs more than answering most of them.

    pyfuse3 has no hook for this, so it wraps a private function. Without that one, only speed is lost.
    """
    through_trio: Callable[[], Awaitable[bool]] | None = getattr(pyfuse3, "_wait_fuse_readable", None)
    if through_trio is None:
        return
    poller = select.poll()
    poller.register(device, select.POLLIN)
    spinner, standing_by = _Spinner(poller.poll), 0
    turn_due = 0.0

    async def wait_for_request() -> bool:
        nonlocal standing_by, turn_due
        # With nobody standing by, trio must start a task. And only trio notices that a thread has finished.
        may_skip = standing_by and _Threads.busy == len(_Threads.working) and time.monotonic() < turn_due
        if may_skip and (poller.poll(0) if _Threads.busy else spinner.spin() or poller.poll(_LINGER_MS)):
            return True
        standing_by += 1
        try:
            # The request that woke this task may have been taken since, and the read that follows blocks.
            while (running := await through_trio()) and not poller.poll(0):
                pass
        finally:
            standing_by -= 1
        turn_due = time.monotonic() + _TURN_SECONDS
        return running

    vars(pyfuse3)["_wait_fuse_readable"] = wait_for_request
