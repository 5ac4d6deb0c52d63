"""Getting a mount point ready, and unmounting it."""

import importlib.util
import os
import select
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from lakefuse import session
from lakefuse.errors import MountError
from lakefuse.mount.liveness import ANSWER_SECONDS, Health, probe
from lakefuse.names import MAX_LINKS
from lakefuse.platform import linux
from lakefuse.platform.mounts import DEVICE, lake_at, may_serve
from lakefuse.platform.processes import is_dying

_BUSY_PATIENCE = 1.0
_EXIT_PATIENCE = 90


def require_fuse() -> None:
    if importlib.util.find_spec("pyfuse3") is None:
        raise MountError(
            "mounting needs Linux and pyfuse3, which is not installed",
            hint="use lakefuse:// paths, which need no mount; or on Linux, `pip install .` in the checkout",
        )
    try:
        os.close(os.open(DEVICE, os.O_RDWR))
    except PermissionError:
        raise MountError(
            f"you have no permission to open {DEVICE}",
            hint=f"as root: chmod 666 {DEVICE}; in a container, add --device {DEVICE} --cap-add SYS_ADMIN",
        ) from None
    except OSError:
        raise MountError(
            f"this machine has no {DEVICE}",
            hint=f"run `modprobe fuse`, or start the container with --device {DEVICE} --cap-add SYS_ADMIN; "
            "lakefuse:// paths and `lakefuse get` work without FUSE",
        ) from None
    _require_fusermount()


def _require_fusermount() -> str:
    if (program := shutil.which("fusermount3") or shutil.which("fusermount3", path=os.defpath)) is None:
        raise MountError("fusermount3 is not installed", hint="install the package fuse3")
    return program


def _is_lake(path: Path) -> bool:
    place = session.find_mount(path)
    return place is not None and place.mountpoint == path


def resolve(given: str) -> Path:
    """Like `realpath`, but it does not look into a lake that is mounted there, which may hang."""
    path = Path(given).absolute()
    for _ in range(MAX_LINKS):
        path = Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))
        if _is_lake(path) or not os.path.islink(path):
            break
        path = path.parent / path.readlink()
    return path


def prepare(path: Path, last_daemon: int | None) -> os.stat_result:
    """Check that a lake can be mounted here, and clear what a daemon that died left behind."""
    while _is_lake(path):
        health = probe(path).health
        if health is Health.ANSWERS:
            raise MountError(
                f"{path} is busy: a lake is already mounted there", hint="`lakefuse unmount` it first"
            )
        if health is Health.SILENT and not (last_daemon and is_dying(last_daemon)):
            raise MountError(
                f"{path} is busy: the lake that is mounted there has not answered for {ANSWER_SECONDS} s",
                hint="`lakefuse unmount` disconnects it, and keeps its staged changes",
            )
        _clear(path, health)
    if session.find_mount(path) is not None:
        raise MountError(f"{path} lies inside a mounted lake", hint="choose another mount point")
    try:
        names, covered = os.listdir(path), os.stat(path)
    except FileNotFoundError:
        raise MountError(f"the mount point {path} does not exist", hint="create it with mkdir") from None
    except OSError as error:
        raise MountError(
            f"cannot mount on {path}: {error.strerror}", hint="give an empty directory"
        ) from None
    if names:
        raise MountError(
            f"the mount point {path} is not empty: it holds {min(names)!r}", hint="give an empty directory"
        )
    if not os.access(path, os.W_OK) and os.geteuid() != 0:
        raise MountError(f"you may not write to the mount point {path}", hint="give a directory of your own")
    return covered


def _clear(path: Path, health: Health) -> None:
    if health is Health.SILENT:
        lake_at(path).abort()
    if _is_lake(path):
        _fusermount(path, "-uz")


def unmount(path: Path) -> Health:
    """Return once the daemon has saved everything and exited, or was found dead or silent."""
    if not _is_lake(path):
        place = session.find_mount(path)
        hint = f"give {place.mountpoint}" if place else "`findmnt -t fuse.lakefuse` lists them"
        raise MountError(f"no lake is mounted at {path}", hint=hint)
    health, pid = probe(path)
    if health is not Health.ANSWERS:
        _clear(path, health)
    elif pid is None or not may_serve(pid, lake_at(path)):
        _fusermount(path, "-u")
    else:
        _unmount_and_wait(path, pid)
    return health


def _unmount_and_wait(path: Path, pid: int) -> None:
    daemon = linux.open_process(pid)
    try:
        _fusermount(path, "-u")
        # A copy of the mount, such as every container started since has, would keep the daemon serving.
        if not select.select([daemon], [], [], _BUSY_PATIENCE)[0]:
            with suppress(ProcessLookupError):
                linux.signal_process(daemon, signal.SIGTERM)
        if not select.select([daemon], [], [], _EXIT_PATIENCE)[0]:
            raise MountError(
                f"{path} is unmounted, but its daemon has not exited after {_EXIT_PATIENCE} s",
                hint=f"`kill -9 {pid}` ends it, and loses no staged change",
            )
    finally:
        os.close(daemon)


def _fusermount(path: Path, flags: str) -> None:
    program = _require_fusermount()
    deadline = time.monotonic() + _BUSY_PATIENCE
    while True:
        done = subprocess.run(
            [program, flags, "--", path], capture_output=True, env={"LC_ALL": "C"}, errors="replace"
        )
        if not done.returncode:
            return
        if "busy" not in done.stderr.rpartition(":")[2]:
            hint = "only root and whoever mounted it may"
            if not os.path.exists("/etc/mtab"):
                hint = "as root, run `ln -s ../proc/self/mounts /etc/mtab`"
            raise MountError(f"cannot unmount {path}: {done.stderr.strip()}", hint=hint)
        if time.monotonic() > deadline:
            raise MountError(
                f"{path} is busy: a program has a file open, or its directory, there",
                hint="close it or cd away; `fuser -vm` on the mount point names it",
            )
        time.sleep(0.05)
