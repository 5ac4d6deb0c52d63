"""Staged bytes leave the disk once nothing needs them, with no help from Python's cycle collector."""

import gc
import os
from contextlib import suppress

import pytest

from lakefuse.caller import Caller
from lakefuse.errors import NothingToCommit
from lakefuse.lake import branches, commits
from lakefuse.lake.requests import CommitRequest
from lakefuse.staging import snapshot
from tests.support.disks import Unmounted


def commit(lake, workspace, scope=b""):
    commits.commit(lake, workspace, Caller.current(), CommitRequest(message="Add"), scope)


def reset(lake, workspace):
    commits.reset(lake, workspace, Caller.current(), b"")


def move_aside(lake, workspace):
    branches.branch_with_staged(lake, workspace, Caller.current(), "aside")
    commit(lake, lake.branch(workspace.repo, "aside"))


def write(disk):
    handle = disk.open("d/f", os.O_RDWR | os.O_TRUNC)
    disk.write(handle, 0, bytes(range(256)) * 4000)
    disk.close(handle)


def rewrite_the_same(lake, workspace):
    commit(lake, workspace)
    write(Unmounted(workspace))
    assert not snapshot.take(workspace).changes()
    with suppress(NothingToCommit):
        commit(lake, workspace)
    reset(lake, workspace)


ENDINGS = {
    "commit": commit,
    "partial commit": lambda lake, workspace: commit(lake, workspace, b"d/f"),
    "reset": reset,
    "move aside": move_aside,
    "rewrite the same": rewrite_the_same,
    "unlink": lambda lake, workspace: Unmounted(workspace).unlink("d/f"),
    "drop": lambda lake, workspace: lake.drop(workspace),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_backing_file_is_left(ending, lake, workspace):
    disk = Unmounted(workspace)
    disk.mkdir("d")
    gc.disable()
    try:
        write(disk)
        ENDINGS[ending](lake, workspace)
        lake.staging.sweep()
        assert os.listdir(lake.staging.shared.files.directory) == []
    finally:
        gc.enable()
