"""Whether a mount's daemon answers, seen from outside."""

import enum
import errno
import os
import select
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from lakefuse import session
from lakefuse.errors import LakeError

ANSWER_SECONDS = 10


class Health(enum.Enum):
    ANSWERS = "answers"
    STALE = "stale"
    SILENT = "silent"


class Probe(NamedTuple):
    health: Health
    pid: int | None = None
    """What the daemon says that its process is. Root may not ask another user's private mount."""


def probe(path: Path) -> Probe:
    """A child asks, because no signal frees a process whose request a hung daemon has taken."""
    readable, writable = os.pipe()
    if not (child := os.fork()):
        _ask(path, writable)
    os.close(writable)
    with open(readable) as pipe:
        if not select.select([pipe], [], [], ANSWER_SECONDS)[0]:
            os.kill(child, signal.SIGKILL)
            return Probe(Health.SILENT)
        said = pipe.read()
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    if said == Health.STALE.value:
        return Probe(Health.STALE)
    return Probe(Health.ANSWERS, int(said) if said.isdecimal() else None)


def _ask(path: Path, pipe: int) -> NoReturn:
    try:
        # If this process hangs, it must not keep the command's output open.
        os.closerange(0, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        with suppress(LakeError):
            os.write(pipe, b"%d" % session.call(session.Place(session.Mounted(path)), "daemon")["pid"])
            os._exit(0)
        os.statvfs(path)  # Unlike stat, this is never answered from the kernel's cache.
    except OSError as error:
        if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
            os.write(pipe, Health.STALE.value.encode())
    finally:
        os._exit(0)
