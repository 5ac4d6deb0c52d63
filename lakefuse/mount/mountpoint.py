"""Getting a mount point ready, and unmounting it."""

import errno
import os
import select
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from lakefuse import client
from lakefuse.errors import MountError

DEVICE = "/dev/fuse"

_BUSY_PATIENCE = 1.0


def require_fuse() -> None:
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
            "`lakefuse get` copies data out without FUSE",
        ) from None


def _is_lake(path: Path) -> bool:
    place = client.find_mount(path)
    return place is not None and place.mountpoint == path


def _is_stale(path: Path) -> bool:
    try:
        os.statvfs(path)  # Unlike stat, this is never answered from the kernel's cache.
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False


def prepare(path: Path) -> os.stat_result:
    """Check that a lake can be mounted here, and clear what a daemon that died left behind."""
    while _is_lake(path) and _is_stale(path):
        _fusermount(path, "-uz")
    if _is_lake(path):
        raise MountError(
            f"{path} is busy: a lake is already mounted there", hint="`lakefuse unmount` it first"
        )
    if client.find_mount(path) is not None:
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
    return covered


def unmount(path: Path) -> None:
    """Return once the daemon has saved everything and exited."""
    if not _is_lake(path):
        raise MountError(f"no lake is mounted at {path}", hint="`findmnt -t fuse.lakefuse` lists them")
    if _is_stale(path):
        _fusermount(path, "-uz")
        return
    daemon = None
    # Root may unmount another user's private mount, but not ask it anything.
    with suppress(MountError, OSError):
        daemon = os.pidfd_open(client.call(client.Place(path), "daemon")["pid"])
    try:
        _fusermount(path, "-u")
        if daemon is not None:
            select.select([daemon], [], [])
    finally:
        if daemon is not None:
            os.close(daemon)


def _fusermount(path: Path, flags: str) -> None:
    program = shutil.which("fusermount3")
    if program is None:
        raise MountError("fusermount3 is not installed", hint="install the package fuse3")
    deadline = time.monotonic() + _BUSY_PATIENCE
    while True:
        done = subprocess.run(
            [program, flags, "--", path], capture_output=True, env={"LC_ALL": "C"}, errors="replace"
        )
        if not done.returncode:
            return
        if "busy" not in done.stderr.rpartition(":")[2]:
            raise MountError(f"cannot unmount {path}: {done.stderr.strip()}")
        if time.monotonic() > deadline:
            raise MountError(
                f"{path} is busy: a program has a file open, or its directory, there",
                hint="close it or cd away; `fuser -vm` on the mount point names it",
            )
        time.sleep(0.05)
