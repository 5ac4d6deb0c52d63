"""Importing 100,000 objects from MinIO, against listing them."""

import os
import statistics
from collections import deque
from pathlib import Path

from benchmarks.support.harness import Bench, Row, quiesce, seconds
from tests.support import servers

_PER_DIRECTORY = 1000


def key_of(number: int) -> str:
    return f"{number // _PER_DIRECTORY}/part-{number}.csv"


def fill(server: servers.Server, data: Path, count: int, prefix: str = "") -> servers.Store:
    """MinIO keeps a small object in one file that omits its name, so links spare 100,000 uploads."""
    source = server.fresh_store()
    source.open().put(prefix + key_of(0), b"id\n1\n")
    root = data / source.url.removeprefix("s3://") / prefix
    for number in range(1, count):
        place = root / key_of(number)
        place.mkdir(parents=True)
        os.link(root / "0/part-0.csv/xl.meta", place / "xl.meta")
        if not number % 10_000:
            # File systems limit the links to one file.
            first = root / "0/part-0.csv/xl.meta"
            content = first.read_bytes()
            first.unlink()
            first.write_bytes(content)
    return source


def run(bench: Bench) -> list[Row]:
    count = bench.scaled(100_000)
    with bench.scratch() as directory, servers.minio(directory) as server:
        source = fill(server, directory / "data", count)
        storage = source.open()
        assert sum(1 for _ in storage.list()) == count
        quiesce()
        listing = bench.median(lambda: seconds(lambda: deque(storage.list(), 0)))
        first, again = [], []
        for _ in range(bench.rounds):
            with bench.mount(server.fresh_store()) as mount:
                repo = mount.repo()

                def bring(expected: str) -> None:
                    assert mount.call("import", "hr/@main/raw", url=source.url)[expected] == count

                first.append(seconds(lambda: bring("added")))
                repo.commit("main")
                again.append(seconds(lambda: bring("unchanged")))
                assert (repo / "@main/raw/0/part-1.csv").read_bytes() == b"id\n1\n"
    return [
        Row(f"Import {count:,} objects", statistics.median(first), "listing them", listing, 1.5),
        Row(f"Import {count:,} objects again", statistics.median(again), "listing them", listing, None),
    ]
