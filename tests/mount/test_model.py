"""The branch model on a real mount, with the kernel's caches in play."""

import itertools

from lakefuse import client
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from tests.support.branch_model import BranchModel, run_model
from tests.support.disks import Disk


class MountedModel(BranchModel):
    def __init__(self, mount, elsewhere, repo_name):
        self.mount = mount
        self.repo = mount.repo(repo_name)
        super().__init__(elsewhere, repo_name)

    def disk(self, ref):
        return Disk(self.repo / f"@{ref}")

    def call(self, operation, scope="", /, **arguments):
        place = client.Place(self.mount.path, self.repo_name, self.branch, scope.encode())
        return client.call(place, operation, arguments)

    def restart(self, *, killed, empty_state):
        if killed:
            self.mount.kill()
        self.mount.remount(empty_state=empty_state)


def test_a_branch_behaves_like_a_plain_directory(mount, tmp_path):
    names = (f"r{number}" for number in itertools.count())
    with Lake(Options(str(mount.store), state=tmp_path / "elsewhere")) as elsewhere:
        run_model(lambda: MountedModel(mount, elsewhere, next(names)), examples=6, steps=20)
