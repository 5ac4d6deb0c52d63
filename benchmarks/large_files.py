"""Large files, random reads, appends and a shuffled epoch on MinIO, beside s3fs. Every read is cold."""

from collections.abc import Callable
from functools import partial

from benchmarks.files import Timings, beside_peers, medians
from benchmarks.support import peers
from benchmarks.support.harness import Bench, Row, quiesce, seconds
from benchmarks.support.latency import delayed
from benchmarks.support.workloads import LargeFile, SmallFiles, append_lines, read_large

WRITE = "Write four files of 128 MiB, until they are in the bucket"
READ = "Read them, one after another"
READ_TOGETHER = "Read them, four at once"
READ_FAR = "Read them, 20 ms away"
READ_AT_RANDOM = "2,000 random reads of 4 KiB in one of them"
APPEND = "20,000 appends of 100 bytes"
EPOCH = "2,000 files of 100 KB in random order, four threads, 20 ms away"
TARGETS = {WRITE: 2, READ: 1, READ_TOGETHER: 1.1, READ_FAR: 1, READ_AT_RANDOM: 1, APPEND: 1.25, EPOCH: 25}


def _on_a_store(bench: Bench, start: Callable, large: list[LargeFile], samples: SmallFiles) -> Timings:
    store = bench.minio.fresh_store()
    with start(bench, store) as mounted:
        quiesce()
        written = sum(one.write(mounted.path, sync=False) for one in large)
        yield WRITE, written + seconds(lambda: mounted.upload(len(large)))
        yield APPEND, append_lines(mounted.path / "log", bench.scaled(20_000))
    with delayed(store) as far:
        for work, place, measure in (
            (READ, store, partial(read_large, large)),
            (READ_TOGETHER, store, partial(read_large, large, threads=4)),
            (READ_FAR, far, partial(read_large, large)),
            (READ_AT_RANDOM, store, partial(large[0].read_at_random, count=bench.scaled(2000))),
        ):
            with start(bench, place) as mounted:
                yield work, measure(mounted.path)
    store = bench.minio.fresh_store()
    with start(bench, store) as mounted:
        samples.create(mounted.path)
        mounted.upload(len(samples.files))
    with delayed(store) as far, start(bench, far) as mounted:
        yield EPOCH, samples.read_shuffled(mounted.path, threads=4)


def run(bench: Bench) -> list[Row]:
    large = [LargeFile(bench.scaled(128), f"{number}.bin") for number in range(4)]
    samples = SmallFiles(bench.scaled(2000), 100_000)
    systems = {
        name: partial(_on_a_store, bench, getattr(peers, name), large, samples)
        for name in ("lakefuse", "s3fs")
    }
    found = medians(bench.rounds, systems)
    return [beside_peers(work, found[work], ("s3fs",), times) for work, times in TARGETS.items()]
