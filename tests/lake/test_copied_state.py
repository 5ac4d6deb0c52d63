"""A state directory that was copied, as by cloning a virtual machine, must not end the original's lease."""

import json
import os
import shutil

import pytest

from lakefuse.gc import collection
from tests.support.mounts import eventually

DATA = os.urandom(200_000)


def identity(lake):
    return json.loads((lake.state / "state.json").read_text())["id"]


def copy_of(original, lakes, *, exact):
    """An exact copy has its original's inode numbers, as a disk's image does."""
    twin = lakes(running=True)
    twin.close()
    own = json.loads((twin.state / "state.json").read_text())["inodes"]
    shutil.copytree(original.state, twin.state, dirs_exist_ok=True)
    if exact:
        marker = json.loads((twin.state / "state.json").read_text())
        (twin.state / "state.json").write_text(json.dumps({**marker, "inodes": own}))
    return twin.start()


def collect(lakes):
    third = lakes().repo()
    third.call("delete_branch", "@x", force=True)
    third.call("gc", grace="0")


def append(lake):
    with (lake / "hr/@x/f").open("ab") as file:
        file.write(b"more")


def read_without_cache(lake):
    lake.close()
    shutil.rmtree(lake.state / "cache")
    return (lake.start() / "hr/@x/f").read_bytes()


@pytest.fixture
def original(lakes):
    made = lakes(running=True)
    (made.repo() / "@x").mkdir()
    made.repo().commit_files("x", {"f": DATA})
    return made


@pytest.mark.parametrize("exact", [False, True])
def test_what_the_original_stages_survives_the_copys_commit(original, lakes, monkeypatch, exact):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    original.close()
    before, twin = identity(original), copy_of(original, lakes, exact=exact)
    append(original.start())
    original.close()
    twin.repo().write("x", {"g": "1"})
    twin.reopen().repo().commit("x", "Add g")
    twin.close()
    collect(lakes)
    assert read_without_cache(original) == DATA + b"more"
    assert identity(original) == before != identity(twin)


def test_a_copy_does_not_end_the_lease_that_it_inherited(original, lakes, monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    append(original)
    original.close()
    twin = copy_of(original, lakes, exact=False)
    twin.repo().act("x", "reset", ".")
    twin.close()
    collect(lakes)
    assert read_without_cache(original) == DATA + b"more"


def test_a_running_original_renews_a_lease_that_its_exact_clone_ended(original, lakes):
    append(original)
    original.close()
    twin = copy_of(original, lakes, exact=True)
    twin.repo().act("x", "reset", ".")
    twin.close()
    original.start()
    eventually(lambda: list(original.store.glob("repos/*/leases/*")))
    next(original.store.glob("repos/*/leases/*")).unlink()
    lakes().repo().call("delete_branch", "@x", force=True)
    eventually(lambda: list(original.store.glob("repos/*/leases/*")))


def test_an_exact_clone_that_collects_honours_the_originals_lease(original, lakes, monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    original.close()
    twin = copy_of(original, lakes, exact=True)
    append(original.start())
    original.close()
    twin.repo().call("delete_branch", "@x", force=True)
    twin.repo().call("gc", grace="0")
    assert read_without_cache(original) == DATA + b"more"
