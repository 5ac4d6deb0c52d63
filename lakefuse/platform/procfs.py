"""What /proc says about a process, read so that the mount cannot deadlock.

`exec` holds a lock that `stat`, `cwd` and `fd` need while it flushes files to the mount, and `munmap`
holds one that `cmdline` needs. A request handler that waited for either would wait for itself, so
handlers read those files through `read_within`. `status` and `comm` take neither lock. Links are only
ever read, never followed: following one could send a request to the mount.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")

COMMAND_LIMIT = 128 * 1024
_FORKED_WITHOUT_EXEC = 0x40
_JOB_CONTROL = 1 << (signal.SIGTSTP - 1) | 1 << (signal.SIGTTOU - 1)
_TICK_NS = 1_000_000_000 // os.sysconf("SC_CLK_TCK")


class Facts(msgspec.Struct, frozen=True, gc=False):
    """A process's identity and its place among the others."""

    pid: int
    name: bytes
    parent: int
    group: int
    start: int = 0
    """Nanoseconds after boot, or 0 if that could not be read."""
    foreground: int = -1
    """The group that holds its terminal."""
    interactive: bool = False
    """It is a shell that runs typed commands, each in a group of its own."""
    forked: bool = False
    """It still runs its parent's program."""


class ProcessView(msgspec.Struct, frozen=True, gc=False):
    """What a process runs, where, and what its standard streams lead to. Empty where that is unknown."""

    argv: tuple[bytes, ...] = ()
    directory: bytes = b""
    streams: tuple[bytes, bytes, bytes] = (b"", b"", b"")
    appends: tuple[bool, bool, bool] = (False, False, False)
    forked: bool = False
    cut_short: bool = False
    environment: bytes = b""
    """As it was when the program started. It must never be stored."""


def _read(path: str, limit: int = 4096) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return os.read(descriptor, limit)
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def _link(path: bytes) -> bytes:
    try:
        return os.readlink(path)
    except OSError:
        return b""


def _field(text: bytes, name: bytes) -> list[bytes]:
    return text.partition(b"\n" + name + b":")[2].partition(b"\n")[0].split()


def process_of(thread: int) -> int:
    """The process that a thread belongs to, or 0. Never blocks."""
    found = _field(_read(f"/proc/{thread}/status"), b"Tgid")
    return int(found[0]) if found else 0


def name_of(pid: int) -> bytes:
    """Never blocks."""
    return _read(f"/proc/{pid}/comm")[:-1]


def is_asleep(pid: int) -> bool:
    return _field(_read(f"/proc/{pid}/status"), b"State")[:1] == [b"S"]


def group_of(pid: int) -> int:
    """The process group, or -1 if the process has gone. Never blocks."""
    try:
        return os.getpgid(pid)
    except OSError:
        return -1


def job_lives(key: int) -> bool:
    """`key` is a process group, or minus a pid. Never blocks."""
    try:
        os.kill(-key, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def facts(pid: int) -> Facts | None:
    # The name may hold any byte, brackets and spaces among them.
    head, _, tail = _read(f"/proc/{pid}/stat").rpartition(b") ")
    fields = tail.split()
    if not head or len(fields) < 31:
        return None
    group = int(fields[2])
    return Facts(
        pid=pid,
        name=head.partition(b"(")[2],
        parent=int(fields[1]),
        group=group,
        start=int(fields[19]) * _TICK_NS,
        foreground=int(fields[5]),
        interactive=group == pid and fields[4] != b"0" and int(fields[30]) & _JOB_CONTROL == _JOB_CONTROL,
        forked=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
    )


def plain_facts(pid: int) -> Facts | None:
    """As much of `facts` as can be had without blocking."""
    parent, group = _field(_read(f"/proc/{pid}/status"), b"PPid"), group_of(pid)
    return Facts(pid, name_of(pid), int(parent[0]), group) if parent and group >= 0 else None


def stream(pid: int, number: int) -> bytes:
    return _link(b"/proc/%d/fd/%d" % (pid, number))


def view(process: Facts) -> ProcessView:
    pid = process.pid
    line = _read(f"/proc/{pid}/cmdline", COMMAND_LIMIT)
    streams = (stream(pid, 0), stream(pid, 1), stream(pid, 2))
    return ProcessView(
        argv=tuple(line.removesuffix(b"\0").split(b"\0")) if line else (),
        directory=_link(b"/proc/%d/cwd" % pid),
        streams=streams,
        appends=(False, _appends(pid, 1, streams[1]), _appends(pid, 2, streams[2])),
        forked=process.forked,
        cut_short=len(line) == COMMAND_LIMIT,
        environment=_read(f"/proc/{pid}/environ", COMMAND_LIMIT),
    )


def _appends(pid: int, number: int, target: bytes) -> bool:
    if not target.startswith(b"/") or target.startswith(b"/dev/"):
        return False
    flags = _field(_read(f"/proc/{pid}/fdinfo/{number}"), b"flags")
    return bool(flags and int(flags[0], 8) & os.O_APPEND)


def children(pid: int) -> list[int]:
    """Those that its first thread started, oldest first."""
    return [int(child) for child in _read(f"/proc/{pid}/task/{pid}/children", 65536).split()]


def everyone() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def groups_of(pid: int) -> tuple[int, tuple[int, ...]] | None:
    """The gid with which a process opens files, and its supplementary groups. Never blocks."""
    status = _read(f"/proc/{pid}/status", 65536)
    gids = _field(status, b"Gid")
    return (int(gids[3]), tuple(map(int, _field(status, b"Groups")))) if gids else None


def since_boot() -> int:
    """Nanoseconds, on the clock of `Facts.start`."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def boot_id() -> bytes:
    return _read("/proc/sys/kernel/random/boot_id").strip()


def read_within(seconds: float, read: Callable[[], T], held: threading.Condition) -> T | None:
    """None if the answer is late, as it is when it depends on the asker. `held` is let go meanwhile."""
    answers: list[T] = []

    def answer() -> None:
        found = read()
        with held:
            answers.append(found)
            held.notify_all()

    threading.Thread(target=answer, name="read /proc", daemon=True).start()
    return answers[0] if held.wait_for(lambda: answers, seconds) else None
