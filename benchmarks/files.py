"""Reading and writing files on MinIO, beside rclone and s3fs, with the disk and pyfuse3 as the limits."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.support import peers
from benchmarks.support.harness import Bench, Row, seconds
from benchmarks.support.latency import delayed
from benchmarks.support.workloads import LargeFile, SmallFiles

CREATE = "Create 2,000 files of 4 KiB"
UPLOAD = "The same, until they are in the bucket"
READ_COLD = "Read them, cold"
READ_WARM = "Read them, warm"
LIST = "`ls -lR` of them, cold"
WRITE_LARGE = "Write 256 MiB and `fsync`"
LARGE_WARM = "Read 256 MiB, warm"
_FAR = ", 20 ms away"
_READ_FAR = f"Read 400 of them, cold{_FAR}"
"""The peers would take minutes over all 2,000."""

TARGETS = {
    CREATE: 1.5, UPLOAD: 5, READ_COLD: 5, READ_WARM: 2.5, LIST: 5, WRITE_LARGE: 1, LARGE_WARM: 3,
    _READ_FAR: 5, LIST + _FAR: 5,
}  # fmt: skip
"""How many times as fast as the best peer."""

_PEERS = ("rclone", "s3fs")
_LAZY = "rclone, not uploading"
_EMPTY = "empty pyfuse3"

Timings = Iterator[tuple[str, float]]


def _on_a_store(bench: Bench, start: Callable, small: SmallFiles, large: LargeFile) -> Timings:
    store = bench.minio.fresh_store()
    with start(bench, store) as mounted:
        yield CREATE, (created := small.create(mounted.path))
        yield UPLOAD, created + seconds(lambda: mounted.upload(len(small.files)))
        yield WRITE_LARGE, large.write(mounted.path)
        mounted.upload(len(small.files) + 1)
    with start(bench, store) as mounted:
        yield READ_COLD, small.read(mounted.path)
        yield READ_WARM, small.read(mounted.path)
    with start(bench, store) as mounted:
        yield LIST, small.list(mounted.path)
    with start(bench, store) as mounted:
        large.read(mounted.path)
        yield LARGE_WARM, large.read(mounted.path)
    with delayed(store) as far:
        some = partial(small.read, count=len(small.files) // 5)
        for work, measure in ((_READ_FAR, some), (LIST + _FAR, small.list)):
            with start(bench, far) as mounted:
                yield work, measure(mounted.path)


def _as_a_limit(bench: Bench, start: Callable, small: SmallFiles, large: LargeFile) -> Timings:
    with start(bench, None) as mounted:
        yield CREATE, small.create(mounted.path)
        yield WRITE_LARGE, large.write(mounted.path)
        for work, files in ((READ_WARM, small), (LARGE_WARM, large)):
            files.read(mounted.path, verify=False)
            yield work, files.read(mounted.path, verify=False)


def _without_uploads(bench: Bench, small: SmallFiles) -> Timings:
    """Uploads slow rclone's writes down, so this gives it its best for that row."""
    with peers.rclone(bench, bench.minio.fresh_store(), write_back="1h") as mounted:
        yield CREATE, small.create(mounted.path)


def medians(rounds: int, systems: dict[str, Callable[[], Timings]]) -> dict[str, dict[str, float]]:
    """By work, then system. Systems take turns, so that a slow minute of the machine falls on all of them."""
    taken: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for name, measure in systems.items():
            for work, value in measure():
                taken[work][name].append(value)
    return {
        work: {name: statistics.median(all) for name, all in each.items()} for work, each in taken.items()
    }


def beside_peers(work: str, found: dict[str, float], peer_names: tuple[str, ...], times: float) -> Row:
    best = min((name for name in peer_names if name in found), key=found.__getitem__)
    others = {name: value for name, value in found.items() if name not in ("lakefuse", best)}
    return Row(work, found["lakefuse"], best, found[best], 1 / times, others=others)


def run(bench: Bench) -> list[Row]:
    small, large = SmallFiles(bench.scaled(2000)), LargeFile(bench.scaled(256))
    systems = {
        name: partial(_on_a_store, bench, getattr(peers, name), small, large)
        for name in ("lakefuse", *_PEERS)
    }
    systems[_LAZY] = partial(_without_uploads, bench, small)
    systems["ext4"] = partial(_as_a_limit, bench, peers.ext4, small, large)
    systems[_EMPTY] = partial(_as_a_limit, bench, peers.nothing, small, large)
    found = medians(bench.rounds, systems)
    return [beside_peers(work, found[work], (*_PEERS, _LAZY), times) for work, times in TARGETS.items()]
