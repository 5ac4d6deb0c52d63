"""Lakes that are open in the test's own process, for whatever concerns neither the kernel nor the command.

`lakes`, `lake` and `lake_repo` stand in for `mounts`, `mount` and `repo`. A failure is a `LakeError`, with
the `errno` that a mount would give.
"""

import errno
import json
import logging
import os
from dataclasses import dataclass

import pytest

from lakefuse import session
from lakefuse.errors import LakeError
from lakefuse.lake.lake import Lake
from lakefuse.lake.opening import open_lake
from lakefuse.lake.options import Options
from lakefuse.session.in_process import InProcess
from tests.support.mounts import Repo


@dataclass(frozen=True)
class LakePath:
    """The part of `pathlib.Path` that tests use. `place` is for `session.call` and `lakefuse.Ref`."""

    lake: "OpenLake"
    below: str

    def __truediv__(self, below):
        return LakePath(self.lake, f"{self.below}/{below}".strip("/"))

    @property
    def place(self):
        return self.lake.session.place(self.below)

    @property
    def name(self):
        return os.path.basename(self.below)

    @property
    def parent(self):
        return LakePath(self.lake, os.path.dirname(self.below))

    def __getattr__(self, method):
        """Any other method of `Files`, such as `stat`, `exists`, `open`, `read_bytes` or `set_xattr`."""
        found = getattr(self.lake.files, method)
        return lambda *arguments, **keywords: found(self.below, *arguments, **keywords)

    def read_text(self):
        return self.read_bytes().decode()

    def write_text(self, text):
        self.write_bytes(text.encode())

    def mkdir(self, mode=0o755, parents=False, exist_ok=False):
        if not (exist_ok and self.exists()):
            self.lake.files.mkdir(self.below, mode, parents=parents)

    def unlink(self):
        self.remove()

    rmdir = unlink

    def rename(self, new):
        self.lake.files.rename(self.below, new.below)

    def chmod(self, mode):
        self.set_attributes(mode=mode)

    def symlink_to(self, target):
        self.lake.files.symlink(target, self.below)

    def names(self):
        return [info.name for info in self.list()]

    def walk(self):
        """Everything below it, as each path from here with its `Info`."""
        for info in self.list():
            yield info.name, info
            if info.kind == "directory":
                yield from ((f"{info.name}/{path}", one) for path, one in (self / info.name).walk())


class LakeRepo(Repo):
    def act(self, ref, action, value):
        """Returns the new commit's id."""
        data = value if isinstance(value, str) else json.dumps(value)
        (self / f"@{ref}").set_xattr(f"user.lakefuse.{action}", data.encode())
        return self.query(ref, "result")["commit"]

    def attempt(self, ref, action, value):
        """The action's result, whether or not it is refused. `errno` in it is a name such as "EBUSY"."""
        try:
            self.act(ref, action, value)
            number = None
        except LakeError as error:
            number = errno.errorcode[error.errno]
        result = self.query(ref, "result")
        assert result["ok"] == (number is None)
        return {**result, "errno": number}

    def call(self, operation, path="", **arguments):
        """As in `repo.call("log", "@main/a.csv")`."""
        return session.call((self / path).place, operation, arguments)

    def configure(self, settings):
        return self.call("config", settings=settings)

    def blame(self, ref, path):
        return self.call("blame", f"@{ref}/{path}")

    def files(self, ref="main"):
        root = self / f"@{ref}"
        return {path: (root / path).read_bytes() for path, info in root.walk() if info.kind == "file"}


class OpenLake:
    """`opened` is the `Lake` itself, and `files` its file layer."""

    def __init__(self, directory, store, running, options, caller=None):
        self.store, self.state = store, directory / "state"
        self._running, self.options, self._caller = running, options, caller
        self.opened = None

    def start(self):
        options = Options(str(self.store), state=self.state, **self.options)
        self.opened = open_lake(options) if self._running else Lake(options)
        self.session = InProcess(self.opened, self._caller)
        self.files = self.session.files
        return self

    def close(self):
        opened, self.opened = self.opened, None
        if opened is not None:
            opened.close()

    def reopen(self, *, empty_state=False):
        self.close()
        if empty_state:
            self.state = self.state.with_name(self.state.name + "+")
        return self.start()

    def as_user(self, caller):
        """The same open lake, for a caller such as `Caller.named("ann", ["sales"])`."""
        other = OpenLake(self.state.parent, self.store, self._running, self.options, caller)
        other.opened, other.session = self.opened, InProcess(self.opened, caller)
        other.files = other.session.files
        return other

    def __truediv__(self, below):
        return LakePath(self, str(below))

    def call(self, operation, path="", **arguments):
        return session.call((self / path).place, operation, arguments)

    def repo(self, name="hr"):
        (self / name).mkdir(exist_ok=True)
        return LakeRepo(self / name)


@pytest.fixture
def lakes(tmp_path, caplog):
    """`lakes(store=..., **options)` is one more machine, by default on the store that `mounts` uses.

    It does nothing unasked, so `head` is what shows it another's commits. With `running=True` it has
    background tasks and records provenance, as a mount does. A logged error fails the test.
    """
    made = []

    def open_one(*, store=None, running=False, **options):
        address = getattr(store, "url", store) or tmp_path / "store"
        made.append(OpenLake(tmp_path / f"lake-{len(made)}", address, running, options))
        return made[-1].start()

    yield open_one
    for one in made:
        one.close()
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not errors, errors


@pytest.fixture
def lake(lakes):
    return lakes()


@pytest.fixture
def lake_repo(lake):
    return lake.repo()
