import errno
import os

import pytest

from lakefuse.lake import commits
from tests.support.disks import Unmounted
from tests.support.faults.faulty_mounts import fails_with, small_disk
from tests.support.machines import Machine
from tests.support.mounts import Repo, eventually

pytestmark = pytest.mark.slow

IGNORING = {".lakefuseignore": b"big\n.lakefuseignore\n"}
"""Or the daemon would make room at a moment of its own choosing, by moving that file to the store."""


def fill_through(repo, noise):
    """Append to the ignored file `big` until the mount refuses. Returns the bytes that it accepted."""
    accepted = b""
    repo.write("main", IGNORING)
    with open(repo / "@main/big", "wb", buffering=0) as file, fails_with(errno.ENOSPC):
        while True:
            block = noise(1 << 17)
            accepted += block[: file.write(block)]
    return accepted


def test_writes_get_enospc_and_go_on_as_soon_as_a_file_is_deleted(disk, faulty_mounts, noise):
    mount = faulty_mounts(state=disk / "state")
    repo = mount.repo()
    repo.commit_files("main", committed := {"committed": noise(3 << 20)})
    accepted = fill_through(repo, noise)
    assert len(accepted) > 10 << 20
    assert repo.files() == committed | IGNORING | {"big": accepted}
    # The cache makes way for the only copy. What was just read counts until the disk has refused it.
    eventually(lambda: mount.call("stats")["cache"]["bytes"] < 1 << 20)

    (repo / "@main/big").unlink()
    repo.write("main", later := {"later": noise(5 << 20)})
    repo.commit("main")
    assert Repo(faulty_mounts() / "hr").files() == committed | later


@pytest.mark.parametrize("room", [0, 16 << 10])
def test_fsck_needs_no_room(disk, tmp_path, noise, room):
    machine = Machine(str(tmp_path / "store"), disk / "state")
    with machine.lake:
        for _ in range(4):
            machine.commit("main", {noise(40).hex(): noise(10) for _ in range(100)})
        (disk / "spare").write_bytes(bytes(room))
        disk.fill()
        (disk / "spare").unlink()
        found = machine.fsck()
    assert (found.ok, found.commits) == (True, 5)


def test_a_commit_is_a_way_out_of_a_full_disk(disk, faulty_mounts, noise):
    repo = faulty_mounts(state=disk / "state").repo()
    accepted = fill_through(repo, noise)
    disk.fill()
    repo.write("main", dict.fromkeys(IGNORING))
    repo.commit("main")
    repo.write("main", later := {"later": noise(5 << 20)})
    assert repo.files() == {"big": accepted} | later


@pytest.mark.parametrize("action", ["commit", "reset"])
def test_the_ways_out_work_however_many_files_are_staged(tmp_path, noise, action):
    with small_disk(tmp_path, 80) as disk:
        machine = Machine(str(tmp_path / "store"), disk / "state")
        with machine.lake as lake:
            branch = Unmounted(lake.branch(machine.repo(), "main"))
            for number in range(9000):
                branch.close(branch.open(f"{number:0255}", os.O_RDWR))
                if number % 1000 == 0:
                    lake.staging.shared.database.fold()
            branch.write(big := branch.open("big", os.O_RDWR), 0, noise(2 << 20))
            branch.close(big)
            lake.staging.shared.database.fold()
            disk.fill()
            if action == "commit":
                machine.run("commit", ref="main", message="All")
            else:
                commits.reset(lake, branch.workspace, machine.caller, b"")
            lake.staging.sweep()
            assert not os.listdir(disk / "state/staging/files")
            assert not machine.run("status", ref="main").changes


@pytest.mark.parametrize("ending", ["unmount", "kill"])
def test_a_lake_mounts_on_a_full_disk_so_that_files_can_be_deleted(disk, faulty_mounts, noise, ending):
    mount = faulty_mounts(state=disk / "state")
    repo = mount.repo()
    repo.write("main", files := {f"small-{number}": noise(100) for number in range(300)})
    files |= IGNORING | {"big": fill_through(repo, noise)}
    disk.fill()
    for number in range(3):
        getattr(mount, ending)()
        disk.fill()
        mount.start()
        assert repo.files() == files
        repo.write("main", {f"small-{number}": None})
        del files[f"small-{number}"]

    repo.write("main", {"big": None})
    repo.write("main", later := {"big": noise(1 << 20)})
    mount.kill()
    assert mount.start().repo().files() == files | later


def test_names_that_are_refused_leave_no_trace(disk, faulty_mounts):
    mount = faulty_mounts(state=disk / "state")
    repo = mount.repo()
    repo.write("main", {"~cut": "long"})
    ballast, made = disk.fill(), []
    with fails_with(errno.ENOSPC):
        while True:
            (repo / "@main" / (name := f"{len(made):0250}")).symlink_to("x" * 3000)
            made.append(name)
    os.truncate(repo / "@main/~cut", 0)
    (repo / "@main/~cut").unlink()
    assert sorted(os.listdir(repo / "@main")) == made
    (repo / "@main" / made.pop()).unlink()

    ballast.unlink()
    (repo / "@main/z").mkdir()
    eventually(lambda: repo.status())
    mount.kill()
    mount.start()
    assert sorted(os.listdir(repo / "@main")) == [*made, "z"]


def test_a_full_store_refuses_the_commit_and_keeps_what_is_staged(disk, faulty_mounts, noise):
    mount = faulty_mounts(store=disk / "store")
    repo = mount.repo()
    repo.write("main", files := {"a": noise(1 << 20)})
    head, ballast = repo.head(), disk.fill()
    with fails_with(errno.ENOSPC):
        repo.commit("main")
    assert f"the disk that holds {disk / 'store'} is full" in repo.query("main", "result")["message"]
    with fails_with(errno.ENOSPC):
        (repo / "@work").mkdir()
    mount.remount()
    assert (repo.head(), repo.files()) == (head, files)

    ballast.unlink()
    repo.commit("main")
    assert Repo(faulty_mounts(store=disk / "store") / "hr").files() == files
