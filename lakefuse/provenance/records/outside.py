"""Hashes of scripts and declared inputs, wherever they lie. Their text is never kept: it may hold secrets.

Child processes do the reading. They can have a user's rights, and can wait for the daemon's own mount.
"""

import hashlib
import os
import pwd
import shutil
import socket
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from lakefuse.caller import Caller
from lakefuse.provenance.records.model import OutsideFile, Run

_TIMEOUT = 20.0


@dataclass(frozen=True)
class Rights:
    uid: int
    gid: int
    groups: tuple[int, ...]

    @staticmethod
    def of(caller: Caller) -> "Rights":
        return Rights(caller.uid, caller.gid, tuple(caller.groups))


def run_as(
    rights: Rights, program: str, *arguments: bytes, feed: bytes = b"", timeout: float | None = _TIMEOUT
) -> "subprocess.CompletedProcess[bytes]":
    """Its status is -1 if it could not be run with those rights, or took too long."""
    failed = subprocess.CompletedProcess[bytes]([], -1, b"", b"")
    found = shutil.which(program)
    if found is None or os.geteuid() not in (0, rights.uid):
        return failed
    try:
        home = pwd.getpwuid(rights.uid).pw_dir
    except KeyError:
        home = "/"
    drop = os.geteuid() == 0 and rights.uid != 0
    try:
        # No `cwd`: a child that entered the mount before its exec would stall the daemon.
        return subprocess.run(
            [found, *arguments],
            input=feed,
            capture_output=True,
            timeout=timeout,
            env={"HOME": home, "PATH": os.defpath, "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"},
            start_new_session=True,
            user=rights.uid if drop else None,
            group=rights.gid if drop else None,
            extra_groups=rights.groups if drop else None,
        )
    except (OSError, subprocess.TimeoutExpired):
        return failed


def nanoseconds(seconds: bytes) -> int:
    return int(Decimal(seconds.decode()) * 1_000_000_000)


class Stamp(NamedTuple):
    """What is known of a file or a directory without reading its bytes."""

    listing: str
    """A hash of the names, sizes and modification times of the files."""
    changed_ns: int
    is_file: bool


def stamps(paths: Iterable[bytes], rights: Rights) -> dict[bytes, Stamp]:
    """For those of these absolute paths that the user can see, and that hold a file."""
    wanted = dict.fromkeys(path for path in paths if path.startswith(b"/"))
    if not wanted:
        return {}
    form = rb"%H\0%P\0%s %T@\0%C@\0"
    fields = run_as(rights, "find", b"-L", *wanted, b"-type", b"f", b"-printf", form).stdout.split(b"\0")
    files = defaultdict(list)
    for path, name, size_and_time, changed in zip(*(fields[at::4] for at in range(4)), strict=False):
        files[path].append((name, size_and_time, nanoseconds(changed)))
    return {
        path: Stamp(
            hashlib.sha256(b"\0".join(b"%s\0%s" % file[:2] for file in sorted(found))).hexdigest(),
            max(file[2] for file in found),
            is_file=not found[0][0],
        )
        for path, found in files.items()
    }


@lru_cache(maxsize=256)
def hash_of(path: bytes, stamp: Stamp, rights: Rights) -> str:
    """Empty if it cannot be read. A directory may hold terabytes, so its listing stands for it."""
    if not stamp.is_file:
        return f"listing:{stamp.listing}"
    done = run_as(rights, "sha256sum", b"--zero", path, timeout=None)
    return "" if done.returncode else f"sha256:{done.stdout[:64].decode()}"


class OutsideChanges:
    """For one query. It knows only this machine's files, and of those only what the caller can read."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._host = socket.gethostname()
        self._stamp = cache(lambda path: stamps([path], Rights.of(caller)).get(path))

    def __call__(self, run: Run) -> list[tuple[OutsideFile, Literal["modified", "removed"]]]:
        changes: list[tuple[OutsideFile, Literal["modified", "removed"]]] = []
        for file in run.outside if run.host == self._host else ():
            stamp: Stamp | None = self._stamp(file.path)
            if stamp is None:
                # A script that has gone was most likely a temporary one, or has been moved.
                if run.step and file.path in run.step.declared and not os.path.lexists(file.path):
                    changes.append((file, "removed"))
            elif stamp.changed_ns != file.changed_ns or not stamp.is_file or not file.hash:
                now = hash_of(file.path, stamp, Rights.of(self._caller))
                if now and now != file.hash:
                    changes.append((file, "modified"))
        return changes
