"""Each job commits exactly once, whatever happens to workers."""

import os
import random
import signal
import time

import pytest

from lakefuse.errors import LakeError
from tests.support.commands import lakefuse, sh
from tests.support.mounts import eventually
from tests.support.pipelines import Lake, gate, is_running
from tests.support.programs import CHECKOUT, require

pytestmark = pytest.mark.slow

COPY = 'cat "$LAKEFUSE_IN"/*/n > "$LAKEFUSE_OUT/n"'
HELD = f'echo $$ >> "$NOTES"; {gate("go")}; {COPY}'


def test_a_killed_worker_leaves_nothing_running_and_the_next_takes_over(lake):
    lake.mount.repo("source").commit_files("main", {"n": "1"})
    lake.apply("held", HELD, {"a": "source"})
    for count, how in enumerate([signal.SIGKILL, signal.SIGTERM], 1):
        worker = lake.start_worker()
        eventually(lambda count=count: len(lake.notes()) == count, 60)
        worker.send_signal(how)
        assert worker.wait(60) == (0 if how == signal.SIGTERM else -how)
        eventually(lambda: not is_running(lake.notes()[-1]))
        with pytest.raises(LakeError, match="no worker is running"):
            lake.flush("source/@main", timeout=0)
    lake.open_gate("go")
    lake.run("source/@main")
    assert lake.history("held") == [{"n": "1"}]
    assert list((lake.mount.state / "runs").iterdir()) == []
    assert not [path for path in lake.mount.store.glob("**/*/*") if path.parent.name in ("claims", "workers")]


def test_a_worker_that_was_taken_for_dead_does_not_commit_again(lake, mounts):
    lake.mount.repo("source").commit_files("main", {"n": "1"})
    lake.apply("held", HELD, {"a": "source"})
    frozen = lake.start_worker(mount=mounts())
    eventually(lake.notes, 60)
    frozen.send_signal(signal.SIGSTOP)
    # Its other threads go on until the one that is in a call to the mount has returned.
    os.waitid(os.P_PID, frozen.pid, os.WSTOPPED)
    for lease in (lake.mount.store / "workers").iterdir():
        lease.write_text('{"expires_ns": 1}')
    lake.open_gate("go")
    lake.run("source/@main")
    frozen.send_signal(signal.SIGCONT)
    lake.mount.repo("source").commit_files("main", {"n": "2"})
    eventually(lambda: lake.states("held") == ["done", "done"], 60)
    assert lake.history("held") == [{"n": "1"}, {"n": "2"}]
    assert len(lake.notes()) == 3


def test_workers_on_two_mounts_share_a_diamond_while_they_are_killed(mounts, minio_store, tmp_path):
    here, there = mounts(store=minio_store), mounts(store=minio_store)
    chance = random.Random(7)
    with Lake(here, tmp_path / "pipelines") as lake:
        source = here.repo("source")
        source.commit_files("main", {"n": "0\n"})
        lake.apply("side", COPY, {"a": "source"})
        lake.apply("join", COPY, {"a": "source", "b": "side"})
        lake.start_worker(mount=there)
        victim = lake.start_worker()
        for number in range(1, 10):
            source.commit_files("main", {"n": f"{number}\n"})
            if number % 3 == 0:
                time.sleep(chance.uniform(0, 0.3))
                victim.kill()
                victim.wait()
                victim = lake.start_worker()
        lake.flush("source/@main")
        assert lake.history("side") == [{"n": f"{number}\n"} for number in range(10)]
        assert lake.history("join") == [{"n": f"{number}\n" * 2} for number in range(10)]


def test_a_job_outlives_its_mount_and_a_collection(lake):
    source = lake.mount.repo("source")
    source.commit_files("main", {"first": "1", "second": "2"})
    wait = f'if [ -e "$LAKEFUSE_IN/a/second" ]; then echo >> "$NOTES"; {gate("go")}; fi'
    lake.apply(
        "held", f'{wait}; cp "$LAKEFUSE_IN"/a/* "$LAKEFUSE_OUT"', {"a": {"repo": "source", "glob": "/*"}}
    )
    worker = lake.start_worker("--processes", "1")
    eventually(lake.notes, 60)
    lake.mount.kill()
    assert worker.wait(60) == 1
    lake.mount.start()

    lake.start_worker("--processes", "1")
    eventually(lambda: len(lake.notes()) == 2, 60)
    lakefuse("gc", lake.mount / "held", "--grace", "0")
    lake.open_gate("go")
    lake.flush("source/@main")
    lakefuse("gc", lake.mount / "held", "--grace", "0")
    lakefuse("fsck", lake.mount / "held", "--read-data")
    lake.mount.kill()
    lake.mount.remount(empty_state=True)
    source.commit_files("main", {"third": "3"})
    assert lake.outputs(lake.run("source/@main"))["held"] == {"first": "1", "second": "2", "third": "3"}
    assert lake.states("held") == ["done", "done"]


def test_deleting_a_pipeline_stops_its_job(lake):
    lake.mount.repo("source").commit_files("main", {"n": "1"})
    lake.apply("held", HELD, {"a": "source"})
    lake.start_worker()
    (shell,) = eventually(lake.notes, 60)
    lake.mount.call("pipeline_delete", name="held")
    eventually(lambda: not is_running(shell))
    assert lake.history("held") == []


def test_the_systemd_unit_is_valid(tmp_path):
    require("systemd-analyze")
    checked = sh(
        f"cp {CHECKOUT}/systemd/*@.service . && systemd-analyze verify ./lakefuse-worker@.service",
        cwd=tmp_path,
    )
    assert checked.stdout + checked.stderr == ""
