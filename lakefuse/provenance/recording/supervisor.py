"""`lakefuse run`: a process that marks all its descendants as one job.

Every mount recognises it by its process name, and it adopts orphans, so
that they stay its descendants. It outlives the command for as long as any of them runs.

This file is also run as a script, so it imports little.
"""

import contextlib
import marshal
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from lakefuse.platform import linux

NAME = b"lakefuse-job"
STEP_NAME = b"lakefuse-step"
FLAG = "--lakefuse-instructions"
_FORWARDED = {signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}


Reads = Sequence[tuple[str, bytes, str]]
"""Each has a kind (file, listing, link or tree), a path, and where it counts as read:
"above job", "above step" or "beside step"."""


def command(
    argv: Sequence[str], instructions: str = "", reads: int = -1, *, as_json: bool = False
) -> list[str]:
    """The command line that runs `argv` as one job, after the `Reads` in the file open as `reads`."""
    return [*linux.script(__name__), FLAG, instructions, str(reads), "json" * as_json, *argv]


def read(kind: str, path: bytes) -> None:
    """An open is enough for the mount to record it. What has gone is no longer an input."""
    with contextlib.suppress(OSError):
        if kind == "link":
            os.readlink(path)
        elif not os.path.isdir(path):
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        elif kind == "listing":
            os.listdir(path)
        elif kind == "tree":
            for directory, _, names in os.walk(path):
                for name in names:
                    read("file", os.path.join(directory, name))


def _read_all(reads: Reads, where: str) -> None:
    for kind, path, _ in (one for one in reads if one[2] == where):
        read(kind, path)


def _stand_in_for_the_job(reads: Reads) -> None:
    """Read what a step's script had read, and stay above the step as the script did. Returns in the child."""
    linux.name_process(STEP_NAME)
    _read_all(reads, "above step")
    if any(where == "beside step" for *_, where in reads):
        if (reader := os.fork()) == 0:
            _read_all(reads, "beside step")
            os._exit(0)
        os.waitpid(reader, 0)
    if child := os.fork():
        end_like(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _supervise(argv: Sequence[str], reads: Reads, report: int, mask: set[int]) -> None:
    linux.adopt_orphans()
    linux.name_process(NAME)
    _read_all(reads, "above job")
    child = os.fork()
    if child == 0:
        if any(where != "above job" for *_, where in reads):
            _stand_in_for_the_job(reads)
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


def run(argv: Sequence[str], reads: Reads = ()) -> int:
    """Returns the command's exit status, or minus the signal that ended it."""
    awaited: set[int] = {*_FORWARDED, *_FROM_KEYBOARD, signal.SIGCHLD}
    mask = {int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, awaited)}
    listen, report = os.pipe()
    if os.fork() == 0:
        try:
            _supervise(argv, reads, report, mask)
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


def end_like(status: int, as_json: bool = False) -> NoReturn:
    if as_json:
        os.write(1, b'{"exit_code": %d}\n' % (status if status >= 0 else 128 - status))
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def main() -> None:
    _, _, descriptor, as_json, *argv = sys.argv[1:]
    reads = ()
    if int(descriptor) >= 0:
        with open(int(descriptor), "rb") as file:
            reads = marshal.load(file)
    end_like(run(argv, reads), bool(as_json))
