import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from lakefuse.platform.processes import is_dying
from tests.support.mounts import eventually

pytestmark = pytest.mark.slow

IMPATIENT = {"lakefuse.mount.liveness.ANSWER_SECONDS": 0.3, "lakefuse.lake.state_directory._PATIENCE": 0.5}


@pytest.fixture(autouse=True)
def may_disconnect():
    if os.geteuid() and not os.path.ismount("/sys/fs/fuse/connections"):
        pytest.skip("only root can disconnect a mount on this machine")


def is_stuck_on_a_lock(pid):
    """Any thread may wait a moment for a lock in the kernel, so this looks twice."""

    def waiting():
        found = set()
        for path in Path(f"/proc/{pid}/task").glob("*/wchan"):
            with suppress(OSError):
                if re.search("fuse_reverse_inval_entry|rwsem", path.read_text()):
                    found.add(path)
        return found

    before = waiting()
    time.sleep(0.3)
    return before & waiting()


@pytest.mark.parametrize("cure", ["mount", "unmount"])
def test_a_daemon_killed_while_it_waits_for_a_directorys_lock(faulty_mounts, launcher, cure):
    mount = faulty_mounts(stalls=["lakefuse.staging.posix.remove"])
    repo = mount.repo()
    repo.commit_files("main", {"a": "1", "b": "1"})
    repo.commit_files("work", {"a": "2"})
    repo.write("main", {"staged": "kept"})
    assert (repo / "@main/a").read_text() == "1"
    # The kernel holds the directory's lock for this request, and the merge must drop a name there.
    remover = subprocess.Popen(["unlink", repo / "@main/b"], stderr=subprocess.PIPE, text=True)
    eventually(lambda: "stalled" in mount.log)
    with ThreadPoolExecutor() as pool:
        pool.submit(mount.call, "merge", "hr/@main", source="work")
        try:
            eventually(lambda: is_stuck_on_a_lock(mount.pid))
        finally:
            os.kill(mount.pid, signal.SIGKILL)
        # Linux 6.18 leaves the two waiting for each other. 7.3 frees both, and the mount is merely stale.
        eventually(lambda: is_dying(mount.pid) or remover.poll() is not None)
        mount.plan = {"constants": IMPATIENT}
        if cure == "unmount":
            launcher("unmount", mount.path, **mount.plan)
            assert os.listdir(mount) == []
        mount.start()
    assert "abort" in remover.communicate(timeout=60)[1]
    assert repo.files() == {"a": b"2", "b": b"1", "staged": b"kept"}


def test_a_daemon_that_lives_but_is_silent_is_only_cut_off_by_unmount(faulty_mounts, launcher):
    mount = faulty_mounts()
    mount.repo().write("main", {"a": "1"})
    pid, mount.plan = mount.pid, {"constants": IMPATIENT}
    os.kill(pid, signal.SIGSTOP)
    status, said = mount.try_start()
    assert status == 1 and "has not answered" in said
    assert "disconnected" in launcher("unmount", f"{mount}/", **mount.plan)[1]
    status, said = mount.try_start()
    assert status == 1 and f"whose daemon is process {pid}" in said

    os.kill(pid, signal.SIGCONT)
    eventually(lambda: "unmounted" in mount.log)
    mount.plan = {}
    assert mount.start().repo().files() == {"a": b"1"}


def test_a_stop_that_never_ends_is_cut_short(faulty_mounts):
    mount = faulty_mounts(
        stalls=["lakefuse.staging.posix.remove"], constants={"lakefuse.mount.daemon._LAST_SECONDS": 0.3}
    )
    mount.repo().write("main", {"a": "1"})
    with subprocess.Popen(["unlink", mount / "hr/@main/a"], stderr=subprocess.DEVNULL):
        eventually(lambda: "stalled" in mount.log)
        os.kill(mount.pid, signal.SIGTERM)
    assert "exiting with work unfinished" in mount.log
    assert mount.start().repo().files() == {"a": b"1"}


def test_unmount_ends_a_daemon_whose_mount_was_copied(faulty_mounts, tmp_path):
    if os.geteuid():
        pytest.skip("only root can make a bind mount")
    mount, copy = faulty_mounts(), tmp_path / "copy"
    copy.mkdir()
    subprocess.run(["mount", "--bind", mount.path, copy], check=True)
    try:
        mount.unmount()
        assert "unmounted" in mount.log
    finally:
        subprocess.run(["umount", "--lazy", copy], check=True)


def test_a_daemon_that_was_detached_leaves_its_successor_mounted(faulty_mounts):
    old, new = faulty_mounts(), faulty_mounts()
    new.unmount()
    old.repo().write("main", {"a": "1"})
    with open(old / "hr/@main/a"):
        subprocess.run(["fusermount3", "-uz", old.path], check=True)
        new.path = old.path
        new.start()
        os.kill(old.pid, signal.SIGTERM)
        eventually(lambda: "unmounted" in old.log)
        assert os.listdir(new) == ["hr"]
