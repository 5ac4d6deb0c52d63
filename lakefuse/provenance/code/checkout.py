"""The git commit that a command ran in, found with the caller's rights.

The daemon meets a process some time after it has loaded its code. So it also finds when the checkout last
changed, which tells whether what it sees is what the process saw.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lakefuse.provenance.records.outside import Rights, nanoseconds, run_as

_SECOND = 1_000_000_000
_REFLOG_ENTRIES = b"100"

Exists = Callable[[bytes], bool]


@dataclass(frozen=True)
class CodeVersion:
    commit: str | None
    dirty: bool | None
    """Whether a tracked file differs from the commit, or the script is untracked. None if it is unknown."""
    uncertain: bool = False
    """The checkout changed after the process started, so `commit` is only the likeliest."""


@dataclass(frozen=True)
class Checkout:
    now: CodeVersion
    changed_ns: int | None
    """The last change to a tracked file, if that could be found."""
    moved_ns: int
    reflog: tuple[tuple[int, str], ...]
    """Where HEAD went and in which second, newest first."""

    def version_at(self, started_ns: int) -> CodeVersion:
        second, reflog = started_ns // _SECOND, self.reflog
        if self.moved_ns > started_ns or (reflog and reflog[0][0] > second):
            earlier = reflog[1:] if reflog and reflog[0][0] >= second else reflog
            return CodeVersion(next((commit for time, commit in earlier if time <= second), None), None, True)
        if self.changed_ns is None or self.changed_ns > started_ns:
            return CodeVersion(self.now.commit, None, True)
        return self.now


def find_checkout(
    directories: Sequence[bytes], rights: Rights, exists: Exists, script: bytes = b""
) -> Checkout | None:
    """The first of the directories that lies in a checkout which this user can read."""
    for directory in filter(partial(_may_be_checkout, exists=exists), directories):
        found = _git(directory, rights, b"rev-parse", b"--show-toplevel", b"--verify", b"HEAD")
        if found:
            top, _, head = found.removesuffix(b"\n").rpartition(b"\n")
            dirty = _is_dirty(top, rights)
            if script and _git(top, rights, b"ls-files", b"--error-unmatch", b"--", script) is None:
                dirty = True
            # The times come last, so that they cover a change made while git was looking.
            return Checkout(CodeVersion(head.decode(), dirty), *_times(top, rights))
    return None


def _may_be_checkout(directory: bytes, exists: Exists) -> bool:
    """Saves starting git for most jobs. Only git's own answer is ever recorded."""
    while directory.startswith(b"/"):
        if exists(os.path.join(directory, b".git")):
            return True
        directory = os.path.dirname(directory) if directory.strip(b"/") else b""
    return False


def _is_dirty(top: bytes, rights: Rights) -> bool | None:
    # A checkout's configuration can name programs for `git status` to run. A mount runs none of them.
    names = _git(top, rights, b"config", b"--list", b"--name-only", b"-z")
    if names is None or b"=" in names:
        return None
    blanks = [name + b"=" for name in names.split(b"\0") if name.startswith(b"filter.")]
    options = [word for blank in blanks for word in (b"-c", blank)]
    status = (b"status", b"--porcelain", b"--untracked-files=no", b"--ignore-submodules=dirty")
    changes = _git(top, rights, *options, *status)
    return None if changes is None else bool(changes)


def _times(top: bytes, rights: Rights) -> tuple[int | None, int, tuple[tuple[int, str], ...]]:
    def last_change(names: list[bytes]) -> int | None:
        paths = b"".join(os.path.join(top, name) + b"\0" for name in names if name)
        times = run_as(rights, "xargs", b"-0r", b"stat", b"-c", b"%.9Z", feed=paths).stdout.split()
        return max(map(nanoseconds, times), default=None if paths else 0)

    git = partial(_git, top, rights)
    form = (b"--no-show-signature", b"--date=unix", b"--format=%gd %H")
    log = git(b"log", b"--walk-reflogs", b"-n", _REFLOG_ENTRIES, *form) or b""
    reflog = tuple((int(time), commit.decode()) for time, commit in re.findall(rb"@\{(\d+)\} (\w+)", log))
    branch = (git(b"symbolic-ref", b"-q", b"HEAD") or b"HEAD").strip()
    pointers = [word for name in (b"HEAD", branch, b"reftable/tables.list") for word in (b"--git-path", name)]
    moved = last_change((git(b"rev-parse", *pointers) or b"").split(b"\n"))
    return last_change((git(b"ls-files", b"-z") or b"").split(b"\0")), moved or 0, reflog


def _git(directory: bytes, rights: Rights, *arguments: bytes) -> bytes | None:
    options = (b"--no-optional-locks", b"--literal-pathspecs", b"-c", b"core.fsmonitor=", b"-C", directory)
    done = run_as(rights, "git", *options, *arguments)
    return None if done.returncode else done.stdout
