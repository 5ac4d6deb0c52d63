"""What recording provenance adds to work on small files.

The machine's speed drifts by more than that within seconds, so two mounts take turns, 200 files at a time.
"""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.files import CREATE, READ_COLD, READ_WARM, UPLOAD
from benchmarks.support import peers
from benchmarks.support.harness import Bench, Row, seconds
from benchmarks.support.workloads import SmallFiles

_MODES = ("full", "off")
_PART = 200


def _round(bench: Bench, small: SmallFiles) -> Counter[tuple[str, str]]:
    stores, taken = {mode: bench.minio.fresh_store() for mode in _MODES}, Counter()

    @contextmanager
    def both() -> Iterator[dict[str, peers.Mounted]]:
        with ExitStack() as running:
            yield {
                mode: running.enter_context(peers.lakefuse(bench, store, "--provenance", mode))
                for mode, store in stores.items()
            }

    def in_turns(work: str, measure: Callable, mounts: dict[str, peers.Mounted]) -> None:
        for number, part in enumerate(small.parts(_PART)):
            for mode in _MODES if number % 2 else reversed(_MODES):
                taken[work, mode] += measure(part, mounts[mode].path)

    with both() as mounts:
        in_turns(CREATE, SmallFiles.create, mounts)
        for mode, mounted in mounts.items():
            taken[UPLOAD, mode] = taken[CREATE, mode] + seconds(partial(mounted.upload, len(small.files)))
    with both() as mounts:
        in_turns(READ_COLD, SmallFiles.read, mounts)
        in_turns(READ_WARM, SmallFiles.read, mounts)
    return taken


def run(bench: Bench) -> list[Row]:
    small = SmallFiles(bench.scaled(2000))
    rounds = [_round(bench, small) for _ in range(bench.rounds * 3)]

    def median(work: str, mode: str) -> float:
        return statistics.median(taken[work, mode] for taken in rounds)

    return [
        Row(work, median(work, "full"), "provenance off", median(work, "off"), 1.15)
        for work in (CREATE, UPLOAD, READ_COLD, READ_WARM)
    ]
