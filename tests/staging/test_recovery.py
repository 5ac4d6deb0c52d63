"""Backing files that do not match the log, as a death or a power loss leaves them."""

import os

import pytest

from lakefuse.caller import Caller
from lakefuse.lake import commits
from lakefuse.lake.lake import Lake
from lakefuse.lake.requests import CommitRequest
from tests.support.disks import Unmounted


@pytest.fixture
def edited(lake, workspace):
    """The backing file of `f`, which was committed as 0123456789 and now shows 01ab456789xyz."""
    disk = Unmounted(workspace)
    handle = disk.open("f", os.O_RDWR)
    disk.write(handle, 0, b"0123456789")
    commits.commit(lake, workspace, Caller.current(), CommitRequest(message="Add"))
    disk.write(handle, 2, b"ab")
    disk.write(handle, 10, b"xyz")
    lake.close()
    return handle[0].layers[0].backing.path


def grown_after_restart(lake):
    with Lake(lake.options) as again:
        disk = Unmounted(again.branch(again.store.repo("r"), "main"))
        disk.truncate("f", 15)
        return disk.scan()["f"].item.data


def test_a_write_that_was_never_answered_never_shows(lake, edited):
    with open(edited, "ab") as backing:
        backing.write(b"!!")
    assert grown_after_restart(lake) == b"01ab456789xyz\0\0"


@pytest.mark.parametrize(("left", "shown"), [(11, b"01ab456789x"), (3, b"01a3456789"), (0, b"0123456789")])
def test_unsynced_writes_may_go_but_committed_bytes_stay(left, shown, lake, edited, caplog):
    os.truncate(edited, left)
    assert grown_after_restart(lake) == shown.ljust(15, b"\0")
    assert "before f was synced" in caplog.text


def test_power_loss_just_after_a_commit_keeps_what_it_took_of_a_growing_file(lake, workspace, monkeypatch):
    disk = Unmounted(workspace)
    disk.write(handle := disk.open("f", os.O_RDWR), 0, b"0123456789")

    def append(step, *_):
        if step == "landing":
            disk.write(handle, 10, b"xyz")

    with monkeypatch.context() as patch:
        patch.setattr("lakefuse.staging.transitions.land", lambda workspace: None)
        patch.setattr("lakefuse.staging.transitions.follow", lambda workspace, head: None)
        commits.commit(lake, workspace, Caller.current(), CommitRequest(message="Add"), progress=append)
    lake.close()
    for layer in handle[0].layers:
        os.unlink(layer.backing.path)
    assert grown_after_restart(lake) == b"0123456789".ljust(15, b"\0")


def test_orphans_are_swept_and_strangers_left_alone(lake, edited):
    files = lake.state.path / "staging/files"
    for name in ("0" * 24, "notes.txt"):
        (files / name).write_text("1")
    assert grown_after_restart(lake) == b"01ab456789xyz\0\0"
    assert [(files / name).exists() for name in ("0" * 24, "notes.txt")] == [False, True]
