"""Large files: the daemon's memory, other requests during a long commit, and reading one column."""

import os
import statistics
import threading
import time
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet
from blake3 import blake3

from benchmarks.support.harness import Bench, Row, quiesce
from benchmarks.support.memory import peak_during
from benchmarks.support.workloads import SmallFiles

_COLUMNS = 16
_GROUP_ROWS = 1 << 20


def _write_random(path: Path, mebibytes: int) -> bytes:
    stream, digest = blake3(os.urandom(32)), blake3()
    with open(path, "wb") as file:
        for number in range(mebibytes):
            block = stream.digest(1 << 20, seek=number << 20)
            digest.update(block)
            file.write(block)
    return digest.digest()


def _digest(path: Path) -> bytes:
    digest = blake3()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.digest()


def _huge_file(bench: Bench) -> Row:
    with bench.mount(bench.minio.fresh_store(), "--cache-size", "1G") as mount:
        repo, digests = mount.repo(), []

        def work() -> None:
            digests.append(_write_random(repo / "@main/huge", bench.scaled(10 << 10)))
            repo.commit("main")

        peak = peak_during(mount.pid, work)
        assert digests == [_digest(repo / "@main~0/huge")]
    return Row.under("Memory while writing and committing 10 GiB", peak, 300 << 20, "B")


def _during_a_commit(bench: Bench) -> float:
    """Each probe opens a file and looks for a missing name, so the kernel's cache never answers alone."""
    small = SmallFiles(bench.scaled(2000))
    with bench.mount(bench.minio.fresh_store(), "--cache-size", "1G") as mount:
        repo = mount.repo()
        small.create(repo / "@main")
        repo.commit("main")
        _write_random(repo / "@main/large", bench.scaled(2 << 10))
        quiesce()
        committing = threading.Thread(target=repo.commit, args=["main"])
        committing.start()
        taken, names = [], list(small.files)
        while committing.is_alive() or len(taken) < 2:
            name = names[len(taken) % len(names)]
            started = time.perf_counter()
            assert (repo / f"@main~0/{name}").read_bytes() == small.files[name]
            assert not (repo / f"@main/{name}.absent").exists()
            taken.append(time.perf_counter() - started)
            time.sleep(0.005)
        assert not repo.status()
    return statistics.quantiles(taken, n=100, method="inclusive")[-1]


def _one_column(bench: Bench) -> Row:
    store, random = bench.minio.fresh_store(), numpy.random.default_rng(0)
    schema = pyarrow.schema([(f"c{number}", pyarrow.int64()) for number in range(_COLUMNS)])
    wanted = []
    with bench.mount(store) as mount:
        repo = mount.repo()
        with pyarrow.parquet.ParquetWriter(repo / "@main/t.parquet", schema, use_dictionary=False) as writer:
            for _ in range(8):
                group = random.integers(2**62, size=(_COLUMNS, bench.scaled(_GROUP_ROWS)))
                writer.write_table(pyarrow.table(list(group), schema=schema))
                wanted.append(group[5].copy())
        groups = writer.writer.metadata
        size = sum(
            groups.row_group(at).column(5).total_compressed_size for at in range(groups.num_row_groups)
        )
        repo.commit("main")
    with bench.mount(store) as mount:
        column = pyarrow.parquet.read_table(mount / "hr/@main/t.parquet", columns=["c5"])["c5"]
        assert (column.to_numpy() == numpy.concatenate(wanted)).all()
        time.sleep(1)  # What was read ahead counts too.
        fetched = mount.call("stats")["store"]["bytes_read"]
    return Row("Bytes fetched for one column of a 1 GiB Parquet file", fetched, "the column", size, 2, "B")


def run(bench: Bench) -> list[Row]:
    slowest = bench.median(lambda: _during_a_commit(bench))
    return [
        _one_column(bench),
        Row.under("`stat` and a small read during a 2 GiB commit, 99th percentile", slowest, 0.05),
        _huge_file(bench),
    ]
