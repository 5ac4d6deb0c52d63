"""What a mount of many repos asks of the store while nobody uses it, and how soon it sees a commit."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.support.harness import Bench, Row, requests_made, seconds
from lakefuse.history.following import IN_USE_SECONDS
from tests.support.mounts import Mount, eventually
from tests.support.pipelines import Lake


def _rate(mount: Mount, period: float) -> float:
    before, started = requests_made(mount), time.monotonic()
    time.sleep(period)
    return round((requests_made(mount) - before) / (time.monotonic() - started), 2)


def run(bench: Bench) -> list[Row]:
    store, count = bench.minio.fresh_store(), bench.scaled(300)
    with (
        bench.mount(store) as writer, bench.mount(store) as reader, bench.mount(store) as host,
        bench.scratch() as directory, Lake(host, directory / "pipelines") as pipelines,
    ):  # fmt: skip
        repos = [writer.repo(f"r{number}") for number in range(count)]
        for repo in repos[:3]:
            repo.commit_files("main", {"a": "1"})
        pipelines.apply("sizes", "wc -c $LAKEFUSE_IN/r0/a > $LAKEFUSE_OUT/size", {"r0": "r0"})
        pipelines.start_worker()
        for repo in repos:
            os.listdir(reader / repo.path.name / "@main")
        # The kernel's cache answers for an open directory, so looking there is no use of the repo.
        watched = [os.open(reader / repo.path.name / "@main", os.O_PATH) for repo in repos[:3]]
        for directory_fd in watched:
            os.stat("a", dir_fd=directory_fd)
        time.sleep(IN_USE_SECONDS + 10)
        with ThreadPoolExecutor() as pool:
            rates = list(pool.map(lambda mount: _rate(mount, 5 if bench.quick else 30), (reader, host)))
        delays = []
        for repo, directory_fd in zip(repos, watched, strict=False):
            repo.commit_files("main", {"a": "22"})
            delays.append(
                seconds(lambda fd=directory_fd: eventually(lambda: os.stat("a", dir_fd=fd).st_size == 2))
            )
            os.close(directory_fd)
    return [
        Row.under(f"Requests a second from an idle mount of {count} repos", rates[0], 2, ""),
        Row.under("Requests a second from an idle worker and its mount", rates[1], 2, ""),
        Row.under("Until that idle mount shows another's commit, the worst of three", max(delays), 2),
    ]
