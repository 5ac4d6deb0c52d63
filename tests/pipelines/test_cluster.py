"""A real Dask scheduler and two Dask workers over MinIO."""

import os

import pytest

from tests.support.commands import lakefuse, lakefuse_json
from tests.support.mounts import eventually
from tests.support.pipelines import Lake, dask_cluster, gate

pytestmark = pytest.mark.slow

SIZE = 2 << 20


def test_a_job_survives_a_killed_dask_worker_and_no_data_meets_the_coordinator(mounts, minio_store, tmp_path):
    feeder, coordinator = mounts(store=minio_store), mounts(store=minio_store)
    files = {f"{number}.bin": os.urandom(SIZE) for number in range(4)}
    feeder.repo("source").commit_files("main", files)
    feeder.repo("extra").commit_files("main", {"tail": "!"})
    command = f"""
        echo "$DASK_NAME $LAKEFUSE_MOUNT" >> "$NOTES"; {gate("go")}
        cat "$LAKEFUSE_IN"/a/* {coordinator}/extra/@main/tail > "$LAKEFUSE_OUT/$(ls "$LAKEFUSE_IN/a")"
    """
    with (
        Lake(coordinator, tmp_path / "pipelines") as lake,
        dask_cluster(tmp_path / "dask", {**minio_store.env, **lake.env}) as cluster,
    ):
        workers = cluster.add_workers("one", "two")
        lake.apply("copy", command, {"a": {"repo": "source", "glob": "/*"}})
        leader = lake.start_worker("--scheduler", cluster.address)
        eventually(lambda: len(lake.notes()) == 2, 120)
        places = dict(note.split() for note in lake.notes())
        assert len({places["one"], places["two"], str(coordinator)}) == 3
        workers["one"].kill()
        lake.open_gate("go")
        (made,) = lake.flush("source/@main", timeout=120)["commits"]

        moved = lakefuse_json("stats", coordinator)["store"]
        assert moved["bytes_read"] + moved["bytes_written"] < SIZE // 4
        assert feeder.repo("copy").files(made["commit"]) == {
            name: data + b"!" for name, data in files.items()
        }
        assert lake.states("copy") == ["done"]
        assert len(feeder.call("log", "copy/@main")["commits"]) == 2
        inputs = feeder.call("provenance", f"copy/@{made['commit']}/2.bin")["inputs"]
        assert {(one["repo"], one["path"]) for one in inputs} == {("source", "2.bin"), ("extra", "tail")}
        eventually(lambda: len(cluster.mounts_left()) == 1, 60)

        lake.apply("stuck", "echo begun; sleep 600", {"a": "extra"}, timeout="2s")
        (failed,) = lake.flush("extra/@main")["failed"]
        assert failed["exit_code"] == 124 and failed["log"].startswith("begun\n")

        lake.apply("orphan", "sleep 600", {"a": "extra"})
        eventually(lambda: lake.states("orphan") == ["running"], 60)
        cluster.processes[0].kill()
        assert leader.wait(120) == 1 and "error: the Dask scheduler has gone" in lake.worker_log
        assert "Traceback" not in lake.worker_log and lake.states("orphan") == ["queued"]
    assert cluster.mounts_left() == []


def test_a_bad_scheduler_address_is_an_error(mount):
    refused = lakefuse("worker", mount, "--scheduler", "nonsense://127.0.0.1:1", check=False)
    assert refused.returncode == 1 and "cannot reach a Dask scheduler" in refused.stderr
