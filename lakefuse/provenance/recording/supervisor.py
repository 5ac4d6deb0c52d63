"""`lakefuse run`: a process that marks all its descendants as one job.

It tells no daemon anything. Every mount recognises it by its process name, and it adopts orphans, so
that they stay its descendants. It outlives the command for as long as any of them runs.

This file is also run as a script, so it imports little.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from lakefuse.platform import linux

NAME = b"lakefuse-job"
_FORWARDED = {signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}


def command(argv: Sequence[str]) -> list[str]:
    """The command line that runs `argv` as one job, and ends as it ends."""
    return [*linux.script(__name__), *argv]


def _supervise(argv: Sequence[str], report: int, mask: set[int]) -> None:
    linux.adopt_orphans()
    linux.name_process(NAME)
    child = os.fork()
    if child == 0:
        become(argv, mask)
    os.write(report, b"%12d" % child)
    # Whoever reads the command's output must not wait for this process too, nor must an unmount.
    os.closerange(0, report)
    os.closerange(report + 1, os.sysconf("SC_OPEN_MAX"))
    os.chdir("/")
    with contextlib.suppress(ChildProcessError):
        while True:
            ended, status = os.wait()
            if ended == child:
                with contextlib.suppress(BrokenPipeError):
                    os.write(report, b"%12d" % os.waitstatus_to_exitcode(status))
                    os.kill(os.getppid(), signal.SIGCHLD)


def become(argv: Sequence[str], mask: set[int]) -> NoReturn:
    linux.name_process(b"lakefuse")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        os.execvp(argv[0], list(argv))
    except OSError as error:
        os.write(2, os.fsencode(f"error: cannot run {argv[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def run(argv: Sequence[str]) -> int:
    """Returns the command's exit status, or minus the signal that ended it."""
    awaited: set[int] = {*_FORWARDED, *_FROM_KEYBOARD, signal.SIGCHLD}
    mask = {int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, awaited)}
    listen, report = os.pipe()
    if os.fork() == 0:
        try:
            _supervise(argv, report, mask)
        finally:
            os._exit(0)
    os.close(report)
    child = int(os.read(listen, 12))
    os.set_blocking(listen, False)
    while True:
        with contextlib.suppress(BlockingIOError):
            return int(os.read(listen, 12) or -signal.SIGKILL)
        number, is_from_a_process = linux.await_signal(awaited)
        # What the terminal sends has reached the command already.
        if number != signal.SIGCHLD and is_from_a_process:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)


def end_like(status: int) -> NoReturn:
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def main() -> None:
    end_like(run(sys.argv[1:]))
