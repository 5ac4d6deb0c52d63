"""Pipelines: the delay from a commit to its downstream commit, reuse of runs, and scaling out on Dask."""

import statistics
import sys

from benchmarks.support.harness import Bench, Row, seconds
from tests.support.pipelines import Lake, dask_cluster

COPY = 'echo >> "$NOTES"; cp "$LAKEFUSE_IN"/a/* "$LAKEFUSE_OUT"'
EACH = {"a": {"repo": "source", "glob": "/*"}}


def run(bench: Bench) -> list[Row]:
    return [*_overhead(bench), *_reuse(bench), _scaling(bench)]


def _overhead(bench: Bench) -> list[Row]:
    """The time runs from the start of the commit until a flush has the downstream commit."""
    store, rows = bench.minio.fresh_store(), []
    with (
        bench.mount(store) as mount,
        bench.mount(store) as other,
        bench.scratch() as scratch,
        Lake(mount, scratch / "pipelines") as lake,
    ):
        source = mount.repo("source")
        source.commit_files("main", {"n": ""})
        lake.apply("copy", COPY, {"a": "source"})

        def once(text: str) -> float:
            source.write("main", {"n": text})
            return seconds(lambda: (source.commit("main"), lake.flush("source/@main")))

        for where, served in (("the same mount", mount), ("another mount", other)):
            worker = lake.start_worker(mount=served)
            once(where)
            delay = statistics.median(once(str(number)) for number in range(3 * bench.rounds))
            rows.append(Row.under(f"From a commit to its downstream commit, worker on {where}", delay, 1))
            worker.terminate()
            worker.wait()
    return rows


def _reuse(bench: Bench) -> list[Row]:
    count = bench.scaled(1000)
    with (
        bench.mount(bench.minio.fresh_store()) as mount,
        bench.scratch() as scratch,
        Lake(mount, scratch / "pipelines") as lake,
    ):
        source = mount.repo("source")
        source.commit_files("main", {f"{number}.csv": str(number) for number in range(count)})
        lake.apply("copy", COPY, EACH)
        lake.start_worker()
        lake.flush("source/@main", timeout=900)
        source.write("main", {"0.csv": "changed"})
        delay = seconds(lambda: (source.commit("main"), lake.flush("source/@main")))
        runs = len(lake.notes()) - count
        if runs < 1 or (mount / "copy/@main/0.csv").read_text() != "changed":
            raise AssertionError("the changed match did not run")
    return [
        Row.under(f"Runs after one of {count:,} matches changes", runs, 1, ""),
        Row.under(f"From a commit to its downstream commit, one of {count:,} matches changed", delay, 1),
    ]


def _scaling(bench: Bench) -> Row:
    store = bench.minio.fresh_store()
    burn = f"{sys.executable} -c 'for _ in range({bench.scaled(100_000_000)}): pass'"
    with (
        bench.mount(store) as mount,
        bench.scratch() as scratch,
        Lake(mount, scratch / "pipelines") as lake,
        dask_cluster(scratch / "dask", {**store.env, **lake.env}) as cluster,
    ):
        source = mount.repo("source")

        def job(text: str) -> float:
            source.write("main", {str(number): f"{text} {len(lake.notes())}" for number in range(8)})
            return seconds(lambda: (source.commit("main"), lake.flush("source/@main", timeout=900)))

        def warm_median() -> float:
            job("idle")  # Each Dask worker mounts the store at its first run.
            return bench.median(lambda: job("burn"))

        lake.apply("burn", f'{COPY}; if grep -q burn "$LAKEFUSE_IN"/a/*; then {burn}; fi', EACH)
        cluster.add_workers("one")
        lake.start_worker("--scheduler", cluster.address)
        one = warm_median()
        cluster.add_workers("two")
        return Row("A CPU-bound job on two Dask workers", warm_median(), "one Dask worker", one, 1 / 1.6)
