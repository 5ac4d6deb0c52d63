"""A process that dies at each step of each change: at every write to the store, or to its staging log."""

import itertools
import os
import random
import shutil

import pytest

from lakefuse.gc import collection
from lakefuse.sharing import appending
from lakefuse.staging.database import Database
from lakefuse.storage.local import LocalStorage
from tests.support.lakes import OpenLake
from tests.support.sharing import begin, finish, put, status

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

LARGE = random.Random(1).randbytes(600_000)
COMMITTED = {"old": b"1"}
SHARED = {**COMMITTED, "d/shared": b"2", "d/large": LARGE}
OWN = {"d/own": b"3"}
NEW = {"new/small": b"4", "new/large": LARGE[::-1]}


def transact(repo):
    ref = begin(repo, "work").ref
    put(repo, ref, NEW)
    finish(repo, ref)


# Each with the files of the head, and of the branch as another machine sees it, once it has happened.
CHANGES = {
    "write": (lambda repo: put(repo, "work", NEW), COMMITTED, SHARED | NEW),
    "share": (lambda repo: repo.act("work", "share", "."), COMMITTED, SHARED | OWN),
    "commit": (lambda repo: repo.commit("work"), SHARED | OWN, SHARED | OWN),
    "reset": (
        lambda repo: repo.act("work", "reset", {"path": "d/large", "shared": True}),
        COMMITTED,
        {**COMMITTED, "d/shared": b"2"},
    ),
    "transaction": (transact, COMMITTED | NEW, SHARED | NEW),
    "gc": (lambda repo: repo.call("gc", grace="0"), COMMITTED, SHARED),
}


def machine(directory, name):
    return OpenLake(
        directory / name, directory / "store", False, {"mountpoint": directory / "unused"}
    ).start()


def dies(directory, step, change):
    """Whether a child that makes the change had that many steps to take."""
    if not (child := os.fork()):
        try:
            repo, count = machine(directory, "victim").repo(), itertools.count(1)

            def around(real):
                def call(*arguments):
                    if next(count) == step:
                        os._exit(9)
                    return real(*arguments)

                return call

            for owner, names in ((LocalStorage, "create put delete"), (Database, "write")):
                for name in names.split():
                    setattr(owner, name, around(getattr(owner, name)))
            change(repo)
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 9)
    return code == 9


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_happens_whole_or_not_at_all(name, tmp_path, monkeypatch):
    change, head_after, shown_after = CHANGES[name]
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(appending, "SUMMARY_WEIGHT", 2)
    for sync in ("os.fsync", "os.fdatasync"):
        monkeypatch.setattr(sync, lambda fd: None)  # The process dies, but not the machine.
    start = machine(tmp_path / "start", "victim")
    repo = start.repo()
    repo.commit_files("work", COMMITTED)
    put(repo, "work", {"d/shared": "2", "d/large": LARGE})
    repo.write("work", OWN)
    start.close()
    outcomes = set()
    for step in itertools.count(1):
        directory = shutil.copytree(tmp_path / "start", tmp_path / "run")
        died = dies(directory, step, change)
        victim, other = machine(directory, "victim"), machine(directory, "other")
        mine, theirs = victim.repo(), other.repo()
        seen = theirs.files("work~0"), theirs.files("work")
        assert seen == (head_after, shown_after) or (died and seen == (COMMITTED, SHARED))
        outcomes.add(seen[1] == shown_after)
        assert mine.files("work") == seen[1] | OWN
        own = {path for path, (_, shared) in status(mine, "work").items() if not shared}
        assert own == OWN.keys() - seen[1].keys()
        put(theirs, "work", {"later": "5"})
        theirs.call("gc", grace="0")
        mine.commit("work")
        theirs.head("work")
        assert theirs.files("work~0") == seen[1] | OWN | {"later": b"5"}
        assert len(theirs.query("work", "log")["commits"]) == 3 + (seen[0] != COMMITTED)
        assert theirs.call("fsck", read_data=True)["ok"]
        victim.close()
        other.close()
        shutil.rmtree(directory)
        if not died:
            break
    assert step > 2 and outcomes == ({True} if name == "gc" else {True, False})
