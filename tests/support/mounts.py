"""Real mounts for tests. Each is unmounted whatever happens, and fails its test if it logged an error."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from lakefuse import session
from tests.support.commands import BIN, lakefuse
from tests.support.programs import require, unavailable

_WATCHDOG_SECONDS = 280
"""A signal cannot free a process that waits for a hung daemon. Killing the daemon does."""


def require_fuse():
    require("fusermount3")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        unavailable("/dev/fuse is absent, or this user may not open it")


def eventually(condition, seconds=20):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class Repo:
    """A repo in a mount. `repo / "@main/a.csv"` is a path. Actions go through the control files."""

    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, below):
        return self.path / below

    def act(self, ref, action, value):
        """Returns the new commit's id. A refusal is an OSError, and `query(ref, "result")` explains it."""
        with open(self / f"@{ref}/.lakefuse/{action}", "wb", buffering=0) as control:
            control.write((value if isinstance(value, str) else json.dumps(value)).encode())
        return self.query(ref, "result")["commit"]

    def query(self, ref, name):
        return json.loads((self / f"@{ref}/.lakefuse/{name}.json").read_bytes())

    def write(self, branch, files):
        """Stage `{path: text, bytes, or None to remove}`, making the branch from main if it is new."""
        (self / f"@{branch}").mkdir(exist_ok=True)
        for name, content in files.items():
            path = self / f"@{branch}" / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, branch, message="Change", **fields):
        return self.act(branch, "commit", {"message": message, **fields})

    def commit_files(self, branch, files, message="Change", **fields):
        self.write(branch, files)
        return self.commit(branch, message, **fields)

    def merge(self, source, into="main", **fields):
        return self.act(into, "merge", {"source": source, **fields})

    def head(self, ref="main"):
        return self.query(ref, "head")["head"]

    def status(self, ref="main"):
        return {change["path"]: change["change"] for change in self.query(ref, "status")["changes"]}

    def blame(self, ref, path):
        return json.loads(os.getxattr(self / f"@{ref}" / path, "user.lakefuse.blame.json"))

    def files(self, ref="main"):
        root = self / f"@{ref}"
        found = (Path(parent, name) for parent, _, names in os.walk(root) for name in names)
        return {str(path.relative_to(root)): path.read_bytes() for path in found if not path.is_symlink()}


class Mount:
    def __init__(self, directory, store, flags, env, programs=BIN):
        self.path = directory / "mnt"
        self.state = directory / "state"
        self.store = store
        self.flags = flags
        self.env = env
        self.programs = programs
        self.pid = None
        self.expects_errors = False
        self._logs = {self.state / "log"}
        self.path.mkdir(parents=True)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, below):
        return self.path / below

    def start(self):
        arguments = self.store, self.path, "--state", self.state, *self.flags
        lakefuse("mount", *arguments, env=self.env, programs=self.programs)
        self.pid = self.call("daemon")["pid"]
        return self

    def call(self, operation, path="", **arguments):
        """Run an operation as the command line would, without starting a process."""
        return session.call(session.locate(self.path / path), operation, arguments)

    def repo(self, name="hr"):
        (self / name).mkdir(exist_ok=True)
        return Repo(self / name)

    def unmount(self):
        lakefuse("unmount", self.path)
        self.pid = None

    def kill(self):
        """End the daemon as `kill -9` does, leaving a stale mount point."""
        pid, self.pid = self.pid, None
        if pid is not None:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            eventually(lambda: not _is_running(pid))

    def remount(self, *, empty_state=False):
        if self.pid is not None:
            self.unmount()
        if empty_state:
            self.state = self.state.with_name(f"state-{len(self._logs)}")
            self._logs.add(self.state / "log")
        return self.start()

    @property
    def log(self):
        return "".join(path.read_text(errors="replace") for path in sorted(self._logs) if path.exists())

    def destroy(self):
        self.kill()
        detach(self.path)


def detach(mountpoint):
    subprocess.run(["fusermount3", "-uzq", mountpoint], timeout=30, capture_output=True)


def _is_running(pid):
    """Its files are closed only when its last thread has gone, and nothing may ever reap it."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
    return not ("State:\tZ" in status and "Threads:\t1\n" in status)


class Mounts:
    """`mounts(*flags, store=..., env=...)` starts one more mount, by default of the same local store."""

    def __init__(self, directory):
        require_fuse()
        self.directory = directory
        self.all = []
        self._watchdog = threading.Timer(_WATCHDOG_SECONDS, lambda: [mount.kill() for mount in self.all])

    def __call__(self, *flags, store=None, env=None, programs=BIN):
        address = getattr(store, "url", store) or self.directory / "store"
        variables = {**getattr(store, "env", {}), **(env or {})}
        self.all.append(Mount(self.directory / f"m{len(self.all)}", address, flags, variables, programs))
        return self.all[-1].start()

    def __enter__(self):
        self._watchdog.start()
        return self

    def __exit__(self, *_):
        self._watchdog.cancel()
        for mount in self.all:
            mount.destroy()
        for mount in self.all:
            assert mount.expects_errors or not ("Traceback" in mount.log or " ERROR " in mount.log), mount.log


@pytest.fixture
def mounts(tmp_path):
    with Mounts(tmp_path) as made:
        yield made


@pytest.fixture
def mount(mounts):
    return mounts()


@pytest.fixture
def repo(mount):
    return mount.repo()
