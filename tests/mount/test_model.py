"""The branch model on a real mount, with the kernel's caches in play."""

import itertools
from contextlib import ExitStack
from functools import partial

import pytest

from lakefuse import session
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from tests.support.disks import Disk
from tests.support.faults.faulty_mounts import FaultyMounts, launcher
from tests.support.models.branch_model import BranchModel, run_model
from tests.support.mounts import Mounts, require_fuse

__all__ = ["launcher"]


class MountedModel(BranchModel):
    def __init__(self, directory, mounts=Mounts, **plan):
        with ExitStack() as opened:
            self.mount = opened.enter_context(mounts(directory))(**plan)
            self.repo = self.mount.repo("r")
            elsewhere = Lake(Options(str(self.mount.store), state=directory / "elsewhere"))
            super().__init__(opened.enter_context(elsewhere), "r")
            self.opened = opened.pop_all()

    def teardown(self):
        with self.opened:
            super().teardown()

    def disk(self, ref):
        return Disk(self.repo / f"@{ref}")

    def call(self, operation, scope="", /, **arguments):
        return session.call(
            session.Place(session.Mounted(self.mount.path), "r", self.branch, scope.encode()),
            operation,
            arguments,
        )

    def restart(self, *, killed, empty_state):
        if killed:
            self.mount.kill()
        self.mount.remount(empty_state=empty_state)


@pytest.mark.slow
def test_a_branch_behaves_like_a_plain_directory(tmp_path):
    numbers = itertools.count()
    require_fuse()
    run_model(lambda: MountedModel(tmp_path / str(next(numbers))), examples=4, steps=25)


@pytest.mark.slow
def test_restarting_each_request_at_every_wait_point_changes_nothing(tmp_path, launcher):
    numbers, tally = itertools.count(), tmp_path / "restarts"
    require_fuse()
    mounts = partial(FaultyMounts, launcher=launcher)
    run_model(
        lambda: MountedModel(tmp_path / str(next(numbers)), mounts, restarts=str(tally)), examples=3, steps=20
    )
    assert tally.stat().st_size > 1000
