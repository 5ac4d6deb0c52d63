import os

import pytest

from tests.support.mounts import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def mount(disk, faulty_mounts):
    return faulty_mounts(store=disk / "store", state=disk / "state")


def reboot(mount, disk):
    mount.kill()
    disk.cut_power()
    mount.start()


def write(path, data, *, sync, mode="wb"):
    with open(path, mode, buffering=0) as file:
        file.write(data)
        if sync:
            os.fsync(file.fileno())


def test_what_was_synced_survives(mount, disk, repo, noise):
    base, synced, unsynced = noise(200_000), noise(300_000), noise(300_000)
    repo.commit_files("main", {"log": base})
    (repo / "@main/a/b").mkdir(parents=True)
    write(repo / "@main/a/b/synced", synced, sync=True)
    write(repo / "@main/log", synced, sync=True, mode="ab")
    write(repo / "@main/log", unsynced, sync=False, mode="ab")
    write(repo / "@main/unsynced", unsynced, sync=False)
    write(repo / "@main/last", b"last", sync=True)
    reboot(mount, disk)

    found = repo.files()
    assert (found["a/b/synced"], found["last"]) == (synced, b"last")
    assert found["log"].startswith(base + synced)
    assert unsynced.startswith(found["unsynced"])
    # This also shows that the cut is real. A `sync` by any other program would have saved the bytes.
    assert found["unsynced"] == unsynced or "power was lost before unsynced was synced" in mount.log
    repo.commit("main")
    assert repo.files("main~0") == found


def test_a_commit_needs_no_fsync(mount, disk, repo, noise):
    files = {f"part-{number}": noise(100_000) for number in range(5)}
    commit = repo.commit_files("main", files)
    reboot(mount, disk)
    assert (repo.head(), repo.files(), repo.status()) == (commit, files, {})


@pytest.mark.parametrize("how", ["rename", "truncate"])
def test_a_file_that_is_replaced_without_fsync_is_the_old_or_the_new(mount, disk, repo, noise, how):
    """ext4 does this for the many programs that never call fsync."""
    old, new, path = noise(5000), noise(6000), repo / "@main/report"
    write(path, old, sync=True)
    (backing,) = (mount.state / "staging/files").iterdir()
    if how == "rename":
        write(repo / "@main/report.tmp", new, sync=False)
        (repo / "@main/report.tmp").rename(path)
    else:
        write(path, new, sync=False)
    eventually(lambda: not backing.exists())
    reboot(mount, disk)
    assert path.read_bytes() in (old, new)
