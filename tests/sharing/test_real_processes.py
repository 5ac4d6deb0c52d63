"""Shared changes with real mounts, forked children and a Dask cluster."""

import multiprocessing
import os
import subprocess
import sys

import pytest

import lakefuse
from tests.support.commands import lakefuse as run
from tests.support.commands import lakefuse_json
from tests.support.mounts import eventually
from tests.support.pipelines import dask_cluster
from tests.support.spellings import SPELLINGS, act
from tests.support.urls import WORK

pytestmark = pytest.mark.slow


def test_a_mount_shows_shared_changes_and_shares_its_own(work, mounts):
    repo = mounts().repo()
    branch = repo / "@work"
    assert os.listdir(branch) == []
    for text in ("first", "second, and longer"):
        (work / "d/f").write_text(text)
        eventually(lambda text=text: (branch / "d/f").exists() and (branch / "d/f").read_text() == text)
    for spelling in SPELLINGS:
        (branch / spelling).write_text("own")
        assert act(spelling, repo, "work", "share", spelling)["ok"]
    assert (work / SPELLINGS[-1]).read_text() == "own"
    (branch / "local").write_text("stays here")
    assert run("status", branch).stdout.splitlines()[:2] == [
        "added    command (shared)",
        "added    d/f (shared)",
    ]
    run("reset", branch)
    assert [one.shared for one in work.status()] == [True] * 4 and not (branch / "local").exists()
    run("reset", branch, "--shared")
    assert work.status() == [] and os.listdir(branch) == []


def test_provenance_rides_with_shared_changes_into_another_machines_commit(work, mounts):
    (work / "raw").write_text("1")
    work.commit("Load")
    script = f"import lakefuse; w = lakefuse.ref({WORK!r}); (w / 'clean').write_text((w / 'raw').read_text())"
    subprocess.run([sys.executable, "-c", script], check=True)
    branch = mounts() / "hr/@work"
    subprocess.run(["sh", "-c", "cat clean > report"], cwd=branch, check=True, process_group=0)
    run("share", branch)
    work.commit("Derive")
    inputs = lakefuse_json("provenance", branch / "report", "--recursive")["inputs"]
    assert {(one["path"], one["commit"] is None) for one in inputs} == {("clean", False), ("raw", False)}
    assert {one["path"] for one in lakefuse_json("impact", f"{WORK}/raw")["outputs"]} == {"clean", "report"}


def write_in_child(number):
    work = lakefuse.ref(WORK)
    (work / f"child-{number}").write_bytes((work / "parent").read_bytes()[number::4])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_children_write_and_leave_their_parents_lake_whole(work, noise, tmp_path):
    (work / "parent").write_bytes(data := noise(2_000_000))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(write_in_child, range(4))
    work.commit("Add")
    assert [(work / f"child-{number}").read_bytes() for number in range(4)] == [
        data[at::4] for at in range(4)
    ]


_LOAD = """
import os, sys, time, dask.dataframe, distributed, lakefuse, pandas
address, store, notes = sys.argv[1:]

def note_the_worker(frame, partition_info):
    if partition_info["number"] > 3 and os.environ["DASK_NAME"] == "doomed":
        open(notes, "w").close()
        time.sleep(600)
    return frame

frame = pandas.DataFrame({"id": range(12_000)})
main = lakefuse.ref("lakefuse://hr/@main", store=store)
with distributed.Client(address), main.transaction("Rebuild") as tx:
    parts = dask.dataframe.from_pandas(frame, npartitions=12).map_partitions(note_the_worker, meta=frame)
    parts.to_parquet(str(tx / "sales"), overwrite=True)
"""


def test_a_transaction_takes_a_dask_load_whole_though_a_worker_is_killed(minio_store, tmp_path):
    import pandas

    run("mkdir", "lakefuse://hr", "--store", minio_store.url)
    main, stuck = lakefuse.ref("lakefuse://hr/@main", store=minio_store.url), tmp_path / "stuck"
    (main / "sales/part.99.parquet").write_text("of an earlier load")
    before = main.commit("Load").commit
    with dask_cluster(tmp_path / "dask", minio_store.env) as cluster:
        workers = cluster.add_workers("doomed", "other")
        with subprocess.Popen([sys.executable, "-c", _LOAD, cluster.address, minio_store.url, stuck]) as load:
            try:
                eventually(lambda: stuck.exists() or load.poll() is not None, 120)
                assert stuck.exists() and (main.head, main.status()) == (before, [])
                workers["doomed"].kill()
                assert load.wait(120) == 0
            finally:
                load.kill()
    assert [one.message for one in main.log()][:2] == ["Rebuild", "Load"]
    frame = pandas.read_parquet("lakefuse://hr/@main/sales", storage_options={"store": minio_store.url})
    assert sorted(frame["id"]) == list(range(12_000))


def test_python_shares_a_mounts_changes_and_discards_them(work, mounts):
    mounted = lakefuse.ref(mounts().repo() / "@work")
    (mounted / "a").write_text("1")
    mounted.share()
    assert [(one.path, one.shared) for one in work.status()] == [("a", True)]
    mounted.reset()
    assert (mounted / "a").read_text() == "1"
    mounted.reset(shared=True)
    assert work.status() == []
