"""More is staged than the state directory's disk holds."""

import errno
import hashlib
import os
import subprocess

import pytest

from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.writer import ScratchWriter
from tests.support.faults.faulty_mounts import fails_with, small_disk
from tests.support.machines import Machine, later
from tests.support.mounts import Repo

__all__ = ["later"]

pytestmark = pytest.mark.slow

MIB = 1 << 20


def collect_elsewhere(tmp_path):
    machine = Machine(str(tmp_path / "store"), tmp_path / "collector")
    with machine.lake:
        assert machine.fsck().ok
        return machine.gc().bytes_freed


@pytest.mark.parametrize(("count", "ending"), [(1, "kill"), (200, "kill"), (5, "power loss")])
def test_it_survives_a_crash_and_a_collection(count, ending, disk, faulty_mounts, noise, tmp_path, later):
    mount = faulty_mounts(state=disk / "state")
    repo = mount.repo()
    repo.write("main", files := {f"{number}.bin": noise(50 * MIB // count) for number in range(count)})
    for name in files if ending == "power loss" else ():
        with open(repo / "@main" / name, "rb") as file:
            os.fsync(file.fileno())
    mount.kill()
    if ending == "power loss":
        disk.cut_power()
    later(days=30)  # Only the lease keeps it now.
    collect_elsewhere(tmp_path)
    later()
    mount.start()
    assert repo.files() == files
    assert len(repo.status()) == count


@pytest.mark.parametrize("count", [1, 200])
def test_it_goes_into_one_commit_with_the_usual_ids(count, disk, faulty_mounts, noise, tmp_path):
    mount = faulty_mounts(state=disk / "state")
    repo = mount.repo()
    repo.write("main", files := {f"{number}.bin": noise(50 * MIB // count) for number in range(count)})
    with open(repo / "@main/0.bin", "r+b") as file:
        file.write(b"header")
    files["0.bin"] = b"header" + files["0.bin"][6:]
    repo.commit("main")
    assert not repo.status() and not os.listdir(repo / "@main~1")
    assert mount.call("stats")["store"]["bytes_written"] < 60 * MIB
    assert Repo(faulty_mounts() / "hr").files() == files
    expected = write_bytes(ScratchWriter(None), files["0.bin"]).content_id
    assert os.getxattr(repo / "@main/0.bin", "user.lakefuse.content_id").decode().strip() == expected


def test_provenance_follows_files_that_have_left_the_disk(disk, faulty_mounts, noise):
    mount = faulty_mounts(state=disk / "state")
    repo = mount.repo()
    repo.write("main", {"in": (data := noise(2 * MIB))})
    subprocess.run("sha256sum in > out", shell=True, cwd=repo / "@main", check=True, start_new_session=True)
    repo.write("main", {"filler": noise(30 * MIB)})
    commit = repo.commit("main")
    assert (repo / "@main/out").read_text().startswith(hashlib.sha256(data).hexdigest())
    inputs = mount.call("provenance", "hr/@main/out")["inputs"]
    assert [(one["path"], one["commit"]) for one in inputs] == [("in", commit)]


def test_what_is_reset_is_freed_by_a_later_collection(disk, faulty_mounts, noise, tmp_path, later):
    mount = faulty_mounts(state=disk / "state")
    mount.repo().write("main", {"big": noise(30 * MIB)})
    mount.repo().act("main", "reset", ".")
    mount.unmount()
    later(hours=2)
    assert collect_elsewhere(tmp_path) > 10 * MIB


def test_writes_get_enospc_when_the_store_is_full_too(disk, faulty_mounts, noise, tmp_path):
    (tmp_path / "far").mkdir()
    with small_disk(tmp_path / "far", 24) as far:
        mount = faulty_mounts(state=disk / "state", store=far / "store")
        repo, accepted = mount.repo(), bytearray()
        with open(repo / "@main/big", "wb", buffering=0) as file, fails_with(errno.ENOSPC):
            while True:
                accepted += (block := noise(1 << 17))[: file.write(block)]
        assert repo.files() == {"big": accepted}
        mount.unmount()


def test_a_store_on_the_same_disk_is_not_filled_with_staged_bytes(disk, faulty_mounts, noise):
    repo = faulty_mounts(state=disk / "state", store=disk / "store").repo()
    with fails_with(errno.ENOSPC):
        repo.write("main", {"big": noise(30 * MIB)})
    repo.write("main", {"big": None})
    repo.write("main", files := {"next": noise(10 * MIB)})
    assert repo.files() == files
