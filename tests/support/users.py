"""Real unprivileged users, by number, so that the machine's accounts stay as they are. It takes root.

    def test_it(public_mounts, users):
        mount = public_mounts("--allow-other")
        alice = users(groups=[SALES])
        assert "Permission denied" in alice.sh(f"cat {mount}/hr/@main/a", check=False).stderr

pytest's `tmp_path` is private, so whatever a user must reach goes in `public`.
"""

import itertools
import json
import os
import shutil
import stat
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import commands
from tests.support.mounts import Mounts
from tests.support.programs import CHECKOUT, unavailable

FIRST_UID = 61001


@dataclass(frozen=True)
class User:
    """Its primary group has the number of its uid. Commands start in its home."""

    uid: int
    groups: tuple[int, ...]
    home: Path
    programs: Path
    """A directory with a `python` and a `lakefuse` that anyone can run."""

    def run(self, *command, check=True, env=None, **options):
        variables = {
            "HOME": str(self.home),
            "PATH": f"{self.programs}:/usr/local/bin:/usr/bin:/bin",
            "LC_ALL": "C.UTF-8",
            "XDG_DATA_HOME": str(self.home / "data"),
            "XDG_STATE_HOME": str(self.home / "state"),
            **(env or {}),
        }
        identity = {"user": self.uid, "group": self.uid, "extra_groups": list(self.groups)}
        options = {"cwd": self.home, "process_group": 0, "umask": 0o022, **identity, **options}
        return commands._run([commands._text(word) for word in command], check, variables, options)

    def sh(self, script, **options):
        return self.run("bash", "-euo", "pipefail", "-c", script, **options)

    def python(self, code, **options):
        return self.run(self.programs / "python", "-c", code, **options)

    def lakefuse(self, *arguments, **options):
        return self.run(self.programs / "lakefuse", *arguments, **options)

    def lakefuse_json(self, *arguments, **options):
        return json.loads(self.lakefuse(*arguments, "--json", **options).stdout)


class Users:
    """`users(groups=[...])` is one more user, with a home of its own."""

    def __init__(self, directory, programs):
        self._directory = directory
        self._programs = programs
        self._uids = itertools.count(FIRST_UID)

    def __call__(self, groups=()):
        uid = next(self._uids)
        home = self._directory / f"home-{uid}"
        home.mkdir()
        home.chmod(0o755)
        os.chown(home, uid, uid)
        return User(uid, tuple(groups), home, self._programs)


@contextmanager
def public_directory():
    if os.geteuid() != 0:
        unavailable("only root can run a command as another user")
    with tempfile.TemporaryDirectory(prefix="lakefuse-public-", dir="/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def _reachable(path, directory, leave_out=()):
    """`path`, or a copy of it in `directory` if it lies below a private one, such as root's home."""
    path = Path(path).resolve()
    if all(step.stat().st_mode & stat.S_IXOTH for step in (path, *path.parents)):
        return path
    copy = Path(tempfile.mkdtemp(dir=directory))
    copy.chmod(0o755)
    ignore = shutil.ignore_patterns(*leave_out)
    return shutil.copytree(path, copy / path.name, symlinks=True, ignore=ignore, copy_function=_link_or_copy)


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def install_programs(directory):
    unused = ("site-packages", "test", "include", "share", "*.a", "*.opt-?.pyc", "idlelib")
    base = _reachable(sys.base_prefix, directory, unused)
    packages = _reachable(Path(pytest.__file__).parents[1], directory)
    source = _reachable(CHECKOUT / "lakefuse", directory).parent
    # A virtual environment, so that a daemon's children find the packages too.
    version = f"python{sysconfig.get_python_version()}"
    home = directory / "venv"
    (home / "lib" / version / "site-packages").mkdir(parents=True)
    (home / "lib" / version / "site-packages" / "lakefuse.pth").write_text(f"{source}\n{packages}\n")
    (home / "pyvenv.cfg").write_text(f"home = {base}/bin\n")
    (home / "bin").mkdir()
    (home / "bin" / version).symlink_to(base / "bin" / version)
    start = f'#!/bin/sh\nLD_LIBRARY_PATH="{base}/lib" exec "{home}/bin/{version}"'
    for name, arguments in (("python", ""), ("lakefuse", "-P -m lakefuse")):
        (home / "bin" / name).write_text(f'{start} {arguments} "$@"\n')
        (home / "bin" / name).chmod(0o755)
    return home / "bin"


@pytest.fixture(scope="session")
def public_programs():
    with public_directory() as directory:
        yield install_programs(directory)


@pytest.fixture
def public():
    """A scratch directory that every user can enter."""
    with public_directory() as directory:
        yield directory


@pytest.fixture
def users(public, public_programs):
    return Users(public, public_programs)


@pytest.fixture
def public_mounts(public):
    """Like `mounts`, at a place that other users can reach."""
    with Mounts(public) as made:
        yield made
