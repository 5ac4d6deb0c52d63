"""The daemon dies at each call that changes a disk, and the power may go with it."""

import itertools
import os
from contextlib import suppress

import pytest

from tests.support.mounts import Repo

pytestmark = pytest.mark.slow

# Background tasks run by the clock, which would shift the steps. A stop does the same tidying.
NO_BACKGROUND = ["lakefuse.lake.background.BackgroundTasks.every"]


@pytest.fixture(params=["kill", "power loss"])
def lake(request, faulty_mounts, tmp_path):
    """A mount, and a function that finishes its crash."""
    if request.param == "kill":
        mount = faulty_mounts(omitted=NO_BACKGROUND)
        return mount, mount.kill
    disk = request.getfixturevalue("disk")
    mount = faulty_mounts(store=disk / "store", state=disk / "state", omitted=NO_BACKGROUND)

    def cut_power():
        mount.kill()
        disk.cut_power()

    return mount, cut_power


def sync(*paths):
    for path in paths:
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)


def stage_a_round(repo, branch, files, number, noise):
    """A new file, an edit in place, a rename and a removal. `files` follows them."""
    root = repo / f"@{branch}"
    files[f"new/{number}"] = noise(9000)
    (root / f"new/{number}").write_bytes(files[f"new/{number}"])
    (root / f"new/{number - 1}").unlink()
    del files[f"new/{number - 1}"]
    with open(root / "edited", "r+b") as file:
        file.seek(number * 10)
        file.write(patch := noise(10))
    files["edited"] = files["edited"][: number * 10] + patch + files["edited"][number * 10 + 10 :]
    (root / f"moved-{number - 1}").rename(root / f"moved-{number}")
    files[f"moved-{number}"] = files.pop(f"moved-{number - 1}")
    sync(root / "edited", root / f"new/{number}")


def begin(mount, branch, noise):
    files = {"edited": noise(30_000), "new/0": b"old", "moved-0": b"moving"}
    repo = mount.repo()
    repo.commit_files(branch, files, "Begin")
    mount.remount()
    return repo, files


def times_recorded(repo, message):
    return [commit["message"] for commit in repo.query("main", "log")["commits"]].count(message)


def require_sound(mount, faulty_mounts, files):
    assert mount.call("fsck", "hr", read_data=True)["ok"]
    assert Repo(faulty_mounts(store=mount.store) / "hr").files() == files


def test_a_commit_lands_once_or_not_at_all(lake, faulty_mounts, noise):
    mount, crash = lake
    repo, files = begin(mount, "main", noise)
    outcomes = []
    for step in itertools.count(1):
        # The first commit of a mount takes more steps, and each round must take the same.
        files["first"] = noise(200)
        repo.commit_files("main", {"first": files["first"]})
        committed, message, acknowledged = dict(files), f"Round {step}", False
        stage_a_round(repo, "main", files, step, noise)
        staged = repo.status()
        mount.arm(step)
        with suppress(OSError):
            (repo / "@main/.lakefuse/commit").write_text(message)
            acknowledged = True
        died_at = mount.disarm()
        assert acknowledged == (died_at is None)
        crash()
        mount.start()

        landed = times_recorded(repo, message)
        outcomes.append(landed)
        assert landed >= acknowledged, died_at
        assert repo.files() == files, died_at
        assert repo.files("main~0") == (files if landed else committed), died_at
        assert repo.status() == ({} if landed else staged), died_at
        repo.commit("main", message, if_changed=True)
        assert times_recorded(repo, message) == 1, died_at
        if acknowledged:
            break
    assert outcomes.count(0) >= 8 and outcomes.count(1) >= 2 and outcomes == sorted(outcomes)
    require_sound(mount, faulty_mounts, files)


def test_a_merge_is_whole_or_absent_and_leaves_staged_changes_alone(lake, faulty_mounts, noise):
    mount, crash = lake
    repo, theirs = begin(mount, "work", noise)
    repo.merge("work")
    ours, outcomes = {}, []
    for step in itertools.count(1):
        before, message, acknowledged = dict(theirs), f"Merge {step}", False
        stage_a_round(repo, "work", theirs, step, noise)
        repo.commit("work")
        ours["ours"] = noise(20)
        repo.commit_files("main", ours)
        repo.write("main", staged := {"staged": noise(20)})
        sync(repo / "@main/staged")
        mount.arm(step)
        with suppress(OSError):
            repo.merge("work", message=message)
            acknowledged = True
        died_at = mount.disarm()
        crash()
        mount.start()

        landed = times_recorded(repo, message)
        outcomes.append(landed)
        assert landed >= acknowledged, died_at
        assert repo.files() == (theirs if landed else before) | ours | staged, died_at
        assert repo.status() == {"staged": "added"}, died_at
        repo.merge("work", message=message)
        assert times_recorded(repo, message) == 1, died_at
        repo.write("main", {"staged": None})
        if died_at is None:
            break
    assert acknowledged and outcomes.count(0) >= 4 and outcomes.count(1) >= 2
    require_sound(mount, faulty_mounts, theirs | ours)


@pytest.mark.parametrize("during", ["tidying", "recovery"])
def test_staged_changes_outlast_a_crash_in_the_daemons_own_work(lake, noise, during):
    mount, crash = lake
    repo, files = begin(mount, "main", noise)
    calls, step = [], 0
    for number in range(1, 80):
        step += 1
        stage_a_round(repo, "main", files, number, noise)
        repo.write("main", {"scratch": b"to be swept"})
        repo.write("main", {"scratch": None})
        sync(repo / "@main")
        staged = repo.status()
        if during == "tidying":
            mount.arm(step)
            mount.unmount()
        else:
            crash()
            mount.arm(step)
            started = not mount.try_start()[0]
        calls.append(mount.disarm())
        if during == "recovery" and started:
            mount.unmount()
        crash()
        mount.start()
        assert (repo.files(), repo.status()) == (files, staged), calls
        if calls[-1] is None:
            if "_store" in calls:
                break
            # The kernel releases files when it likes, which can shift the steps and skip one. Go again.
            step = 0
        repo.commit("main")
        mount.remount()  # Or each round would leave the next more to tidy.
    assert "_store" in calls and calls[-1] is None
