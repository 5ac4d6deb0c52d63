"""Staged bytes that only the store holds, while other machines collect."""

import errno
import gc
import os
import threading
from contextlib import suppress

import pytest

from lakefuse.errors import StoreError
from lakefuse.gc import leases
from lakefuse.lake import branches, commits
from lakefuse.lake.uploads import offloading
from tests.support.disks import Unmounted, size_of
from tests.support.machines import later, noise, shared_store

__all__ = ["later", "noise", "shared_store"]

SIZE = 600_000


def refuse(*_):
    raise StoreError("the store is down")


class Offloader:
    """A machine that does the work of its background tasks only when asked."""

    def __init__(self, store):
        self.store, self.machine = store, store.machine()
        lake = self.lake = self.machine.lake
        state = lake.state
        self.leases = leases.LeaseKeeper(
            lake.store, lake.staging, state.marker.id, state.leases, state.new_identity
        )
        self.disk = Unmounted(lake.branch(self.machine.repo(), "main"))

    def write(self, name, data, offset=0):
        self.disk.write(handle := self.disk.open(name, os.O_RDWR), offset, data)
        self.disk.close(handle)

    def offload(self):
        return offloading.Offloading(self.lake, self.leases, threading.Event()).run(1)

    def renew(self):
        self.leases.renew(self.lake.watcher)

    def reset(self, path):
        commits.reset(self.lake, self.disk.workspace, self.machine.caller, path.encode())

    def local_bytes(self):
        return size_of(self.lake.state.path / "staging/files")

    def commit(self, branch="main"):
        self.machine.run("commit", ref=branch, message="Add")
        return self.store.files(branch)


@pytest.fixture
def ours(shared_store):
    return Offloader(shared_store)


@pytest.fixture
def collect(shared_store, later):
    """On another machine, when every hold has ended. Returns the bytes freed."""

    def run():
        later(hours=2)
        freed = shared_store.machine().gc().bytes_freed
        later()
        return freed

    return run


@pytest.mark.parametrize("upload", ["its own", "one that it reused"])
def test_a_machine_that_sleeps_through_its_hold_loses_nothing(upload, ours, collect, noise, monkeypatch):
    data, freed, append = noise(SIZE), [], offloading.append_with_packs
    if upload == "one that it reused":
        ours.machine.abandon({"old": data})

    def append_and_sleep(*arguments):
        append(*arguments)
        freed.append(0 if freed else collect())

    monkeypatch.setattr(offloading, "append_with_packs", append_and_sleep)
    ours.write("a", data)
    assert ours.offload() and freed[0] >= SIZE and not ours.local_bytes()
    collect()
    assert ours.commit() == {"a": data}


def test_the_bytes_stay_here_if_the_lease_cannot_be_written(ours, collect, noise, monkeypatch):
    ours.write("a", data := noise(SIZE))
    monkeypatch.setattr(ours.leases, "_put", refuse)
    assert not ours.offload() and collect() >= SIZE
    assert ours.commit() == {"a": data}


def test_a_repo_that_refuses_its_lease_costs_no_other_repo_its_own(ours, collect, noise, monkeypatch):
    put, needs = ours.leases._put, leases.staged_needs
    monkeypatch.setattr(
        leases, "staged_needs", lambda *at: {"other": leases.Needs({bytes(32)}), **needs(*at)}
    )
    monkeypatch.setattr(
        ours.leases, "_put", lambda repo, lease: (refuse if repo == "other" else put)(repo, lease)
    )
    ours.write("a", data := noise(SIZE))
    assert ours.offload() and not ours.local_bytes()
    with pytest.raises(StoreError):
        ours.renew()
    collect()
    assert ours.commit() == {"a": data}


def test_the_lease_follows_files_that_move_to_a_new_branch_while_it_is_renewed(
    ours, collect, noise, monkeypatch
):
    ours.write("a", data := noise(SIZE))
    assert ours.offload()
    visit = leases.visit_staged

    def move_and_visit(*arguments):
        monkeypatch.setattr(leases, "visit_staged", visit)
        branches.branch_with_staged(ours.lake, ours.disk.workspace, ours.machine.caller, "moved")
        visit(*arguments)

    monkeypatch.setattr(leases, "visit_staged", move_and_visit)
    ours.renew()
    collect()
    assert ours.commit("moved") == {"a": data}


@pytest.mark.parametrize("ending", ["unlink", "rename", "reset"])
def test_an_open_file_outlives_its_name_and_is_freed_once_closed(ending, ours, collect, noise):
    ours.write("a", data := noise(SIZE))
    assert ours.offload()
    handle = ours.disk.open("a", os.O_RDONLY)
    if ending == "unlink":
        ours.disk.unlink("a")
    elif ending == "rename":
        ours.write("b", b"new")
        ours.disk.rename("b", "a", 0)
    else:
        ours.reset("a")
    ours.renew()
    collect()
    assert ours.disk.read(handle) == data
    ours.disk.close(handle)
    ours.renew()
    assert collect() >= SIZE


def test_an_edit_of_purged_content_keeps_no_other_file_on_the_disk(ours, shared_store, noise):
    theirs = shared_store.machine()
    theirs.commit("main", {"a": noise(SIZE)})
    ours.lake.show_changes(ours.machine.repo())
    ours.write("a", b"more", SIZE)
    ours.write("b", data := noise(SIZE))
    theirs.run("purge", ref="main", path=b"a", reason="Request 7")
    ours.lake.show_changes(ours.machine.repo())
    assert ours.offload()
    assert ours.disk.read(ours.disk.open("b", os.O_RDONLY)) == data
    assert not any(layer.held for layer in ours.disk.workspace.find(b"b").layers)


def test_ignored_files_and_their_patterns_stay_here(ours, shared_store, noise, monkeypatch):
    ours.write(".lakefuseignore", b"logs/")
    ours.disk.mkdir("logs")
    ours.write("logs/secret", secret := noise(SIZE))
    ours.write("a", noise(SIZE))
    assert ours.offload() and not shared_store.holding(secret)
    monkeypatch.setattr(ours.machine.storage, "get_range", refuse)
    ours.reset("a")
    assert ours.disk.scan().keys() == {".lakefuseignore", "logs", "logs/secret"}


@pytest.mark.parametrize("cure", ["offload", "unlink"])
def test_a_commit_that_failed_keeps_no_bytes_on_a_full_disk(cure, ours, noise, monkeypatch, request):
    def require_room():
        if ours.local_bytes():
            raise OSError(errno.ENOSPC, "full")

    gc.disable()  # A daemon can go for days without a full collection.
    request.addfinalizer(gc.enable)
    ours.write("a", noise(SIZE))
    with monkeypatch.context() as patch, suppress(StoreError):
        patch.setattr(ours.machine.storage, "put", refuse)
        ours.commit()
    if cure == "offload":
        assert ours.offload()
    else:
        ours.disk.unlink("a")
        ours.lake.room.retry(require_room)
    assert not ours.local_bytes()
