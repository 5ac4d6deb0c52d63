"""Whether a mount's daemon answers, seen from outside, and cutting off one that does not."""

import ctypes
import enum
import errno
import os
import re
import select
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from lakefuse import session
from lakefuse.errors import LakeError, MountError

DEVICE = "/dev/fuse"
ANSWER_SECONDS = 10

_MNT_FORCE = 1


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
            os.write(pipe, b"%d" % session.call(session.Place(path), "daemon")["pid"])
            os._exit(0)
        os.statvfs(path)  # Unlike stat, this is never answered from the kernel's cache.
    except OSError as error:
        if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
            os.write(pipe, Health.STALE.value.encode())
    finally:
        os._exit(0)


class Connection(NamedTuple):
    """The kernel's side of a mount."""

    path: Path
    number: int
    owner: int

    @staticmethod
    def at(path: Path) -> "Connection":
        handle = os.open(path, os.O_PATH)  # This sends the daemon no request.
        try:
            (mount_id,) = re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{handle}").read_text())
        finally:
            os.close(handle)
        table = Path("/proc/self/mountinfo").read_text(errors="replace")
        found = re.search(rf"^{mount_id} \d+ 0:(\d+) .*,user_id=(\d+)\S*$", table, re.MULTILINE)
        if found is None:
            raise MountError(f"the lake at {path} has just been unmounted")
        return Connection(path, int(found[1]), int(found[2]))

    def abort(self) -> None:
        """Fail every request, waiting or still to come. That also frees a killed daemon's last thread."""
        with suppress(OSError), open(f"/sys/fs/fuse/connections/{self.number}/abort", "wb", 0) as switch:
            switch.write(b"1")
            return
        # Containers seldom have that directory. A forced unmount aborts first, even where it is then refused.
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.umount2(os.fsencode(self.path), _MNT_FORCE) and ctypes.get_errno() != errno.EBUSY:
            raise MountError(
                f"the daemon of {self.path} does not answer, and you may not disconnect it",
                hint="as root, run `umount -f` on the mount point",
            )

    def may_be_served_by(self, pid: int) -> bool:
        """A daemon in another PID namespace gives a number that means a stranger here."""
        devices = []
        with suppress(OSError):
            for fd in os.scandir(f"/proc/{pid}/fd") if os.stat(f"/proc/{pid}").st_uid == self.owner else ():
                with suppress(OSError):
                    devices.append(os.readlink(fd))
        return DEVICE in devices


def is_dying(pid: int) -> bool:
    """Whether a process was killed, and only a thread that is stuck in the kernel keeps its files open."""
    try:
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    except OSError:
        return False
    return "\nState:\tZ" in status and "\nThreads:\t1\n" not in status
