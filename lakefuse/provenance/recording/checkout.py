"""The git commit that a command ran in, found in the background and with the caller's rights."""

import logging
import os
import pwd
import queue
import shutil
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lakefuse.errors import as_lake_error

log = logging.getLogger(__name__)

_TIMEOUT = 20.0

Exists = Callable[[bytes], bool]


@dataclass(frozen=True)
class Rights:
    uid: int
    gid: int
    groups: tuple[int, ...]


@dataclass(frozen=True)
class CodeVersion:
    commit: str
    dirty: bool | None
    """Whether a tracked file differs from the commit. None if git could not tell."""


def code_version(
    directories: Sequence[bytes], rights: Rights, exists: Exists = os.path.lexists
) -> CodeVersion | None:
    """From the first of the directories that lies in a checkout which this user can read."""
    if os.geteuid() not in (0, rights.uid):
        return None
    for directory in directories:
        head = (
            _git(directory, rights, b"rev-parse", b"--verify", b"HEAD")
            if _may_be_checkout(directory, exists)
            else None
        )
        if head:
            return CodeVersion(head.decode().strip(), _is_dirty(directory, rights))
    return None


def _may_be_checkout(directory: bytes, exists: Exists) -> bool:
    """Saves starting git for most jobs. Only git's own answer is ever recorded."""
    while directory.startswith(b"/"):
        if exists(os.path.join(directory, b".git")):
            return True
        directory = os.path.dirname(directory) if directory.strip(b"/") else b""
    return False


def _is_dirty(directory: bytes, rights: Rights) -> bool | None:
    # A checkout's configuration can name programs for `git status` to run. A mount runs none of them.
    names = _git(directory, rights, b"config", b"--list", b"--name-only", b"-z")
    if names is None or b"=" in names:
        return None
    blanks = [name + b"=" for name in names.split(b"\0") if name.startswith(b"filter.")]
    options = [word for blank in [b"core.fsmonitor=", *blanks] for word in (b"-c", blank)]
    status = (b"status", b"--porcelain", b"--untracked-files=no", b"--ignore-submodules=dirty")
    changes = _git(directory, rights, *options, *status)
    return None if changes is None else bool(changes)


def _git(directory: bytes, rights: Rights, *arguments: bytes) -> bytes | None:
    git = shutil.which("git")
    if git is None:
        return None
    try:
        home = pwd.getpwuid(rights.uid).pw_dir
    except KeyError:
        home = "/"
    drop = os.geteuid() == 0 and rights.uid != 0
    try:
        # `-C`, not `cwd`: a child that entered the mount before its exec would stall the daemon.
        done = subprocess.run(
            [git, "--no-optional-locks", "-C", directory, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
            env={"HOME": home, "PATH": os.defpath, "GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"},
            start_new_session=True,
            user=rights.uid if drop else None,
            group=rights.gid if drop else None,
            extra_groups=rights.groups if drop else None,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


class GitQuery:
    """One question for git, shared by the processes of a job that run in one directory."""

    def __init__(self, directories: Sequence[bytes], rights: Rights) -> None:
        self.directories = directories
        self.rights = rights
        self.version: CodeVersion | None = None
        self.answered = threading.Event()


class GitReader:
    """Answers queries one after another on a thread, and reports each to `on_answer`."""

    def __init__(self, on_answer: Callable[[GitQuery], None], exists: Exists) -> None:
        self._on_answer = on_answer
        self._exists = exists
        self._waiting: queue.SimpleQueue[GitQuery | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def ask(self, query: GitQuery) -> None:
        self._waiting.put(query)
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="code version", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._waiting.put(None)

    def _serve(self) -> None:
        while query := self._waiting.get():
            try:
                try:
                    query.version = code_version(query.directories, query.rights, self._exists)
                finally:
                    self._on_answer(query)
            except Exception as error:
                log.warning("a job's code version was not recorded: %s", as_lake_error(error))
