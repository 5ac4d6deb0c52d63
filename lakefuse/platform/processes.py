"""Who a process is, whether it lives, and what this one may use. With no /proc, less is known."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import subprocess

_OWN_ENVIRONMENT = dict(os.environb)


def _status(pid: int) -> dict[bytes, list[bytes]]:
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().split(b"\n")
    except OSError:
        return {}
    return {name: value.split() for name, _, value in (line.partition(b":") for line in lines)}


def supplementary_groups(pid: int, uid: int) -> list[int] | None:
    """None if that is unknown, or if the pid has passed to another user's process."""
    status = _status(pid)
    if b"%d" % uid not in status.get(b"Uid", ()) or b"Groups" not in status:
        return None
    return [int(gid) for gid in status[b"Groups"]]


def starting_environment(pid: int) -> dict[bytes, bytes] | None:
    """A process's variables as it got them. None if they are hidden from this one, or were overwritten."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")[:-1]]
    except OSError:
        return _OWN_ENVIRONMENT if pid == os.getpid() else None
    # A program that sets its own title, as Ray's workers do, writes it over them and pads it.
    if not all(equals for _, equals, _ in entries):
        return None
    return {name: value for name, _, value in reversed(entries)}


def is_dying(pid: int) -> bool:
    """Whether a process was killed, and only a thread that is stuck in the kernel keeps its files open."""
    status = _status(pid)
    return b"Z" in status.get(b"State", ()) and status[b"Threads"] != [b"1"]


def usable_processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def machine() -> str:
    """The same for all processes that see the same pids. Empty if that is unknown."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def birth(pid: int) -> int:
    """When a process started, in clock ticks, or 0 if it has ended or is hidden."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return 0
    return 0 if state == b"Z" else int(fields[18])


def has_exited(child: "subprocess.Popen[bytes]") -> bool:
    """Where it can, this leaves the child unreaped, so that its id cannot pass to another process."""
    if hasattr(os, "waitid"):
        return os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    return child.poll() is not None
