"""What recording provenance adds to work on small files."""

from functools import partial

from benchmarks import peers
from benchmarks.files import medians, on_a_store
from benchmarks.harness import Bench, Row
from benchmarks.workloads import SmallFiles

_OFF = "provenance off"


def run(bench: Bench) -> list[Row]:
    small = SmallFiles(bench.scaled(2000))
    starts = {"lakefuse": peers.lakefuse, _OFF: lambda *both: peers.lakefuse(*both, "--provenance", "off")}
    systems = {name: partial(on_a_store, bench, start, small, None) for name, start in starts.items()}
    # The differences are small, so they take more rounds.
    found = medians(bench.rounds * 3, systems)
    return [Row(work, each["lakefuse"], _OFF, each[_OFF], 1.15) for work, each in found.items()]
