"""Table comparison, against the join that a DuckDB user would write by hand."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

from lakefuse import tables

_COLUMNS = ("name", "age", "department", "salary", "hired", "email", "score")
_IN_A_PROCESS = """
import json, re, sys, msgspec
from lakefuse import tables
summary = tables.compare(*sys.argv[1:], limit=100).summary
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([msgspec.structs.astuple(summary)[3:], int(peak) * 1024]))
"""


@dataclass(frozen=True)
class Speed:
    lakefuse_seconds: float
    duckdb_seconds: float

    @property
    def ratio(self) -> float:
        return self.lakefuse_seconds / self.duckdb_seconds


@dataclass(frozen=True)
class Memory:
    peak_bytes: int
    seconds: float

    @property
    def ratio(self) -> float:
        """The share of 1 GiB."""
        return self.peak_bytes / 2**30


def write_versions(directory: Path, rows: int) -> tuple[Path, Path, tuple[int, int, int]]:
    """Two CSVs of 8 columns, the second shuffled, with their rows added, rows removed and values changed."""
    moved = rows // 1000
    old, new = directory / "old.csv", directory / "new.csv"
    with duckdb.connect(config={"temp_directory": str(directory)}) as connection:
        for path, start, rise, order in ((old, 0, 0, "i"), (new, moved, 1, "hash(i)")):
            connection.sql(
                f"""SELECT i AS id, 'name' || hash(i) % 100000 AS name, 18 + i % 50 AS age,
                    ['Sales', 'Engineering', 'HR'][1 + i % 3] AS department,
                    30000 + hash(i) % 90000 + {rise} * (i % 100 = 0)::INTEGER AS salary,
                    DATE '2020-01-01' + (i % 999)::INTEGER AS hired, 'user' || i || '@example.com' AS email,
                    i % 1000 / 8 AS score
                FROM range({start}, {start + rows}) AS numbers(i) ORDER BY {order}"""
            ).write_csv(str(path))
    return old, new, (moved, moved, sum(i >= moved for i in range(0, rows, 100)))


def _by_hand(old: Path, new: Path) -> tuple[int, ...]:
    changed = " + ".join(
        f"count(*) FILTER (o.id = n.id AND o.{name} IS DISTINCT FROM n.{name})" for name in _COLUMNS
    )
    with duckdb.connect() as connection:
        counts: tuple[int, ...] = connection.sql(
            f"""SELECT count(*) FILTER (o.id IS NULL), count(*) FILTER (n.id IS NULL), {changed}
            FROM read_csv('{old}', all_varchar = true) AS o
            FULL JOIN read_csv('{new}', all_varchar = true) AS n ON o.id = n.id"""
        ).fetchall()[0]
    return counts


def _by_lakefuse(old: Path, new: Path) -> tuple[int, ...]:
    summary = tables.compare(old, new).summary
    return summary.rows_added, summary.rows_removed, summary.values_changed


def measure_speed(directory: Path, rows: int = 1_000_000, rounds: int = 5) -> Speed:
    """The target is a ratio of at most 2. lakefuse also finds the key and lists every change."""
    old, new, expected = write_versions(directory, rows)
    seconds: list[list[float]] = [[], []]
    for _ in range(rounds):
        for taken, run in zip(seconds, (_by_lakefuse, _by_hand), strict=True):
            start = time.perf_counter()
            counts = run(old, new)
            taken.append(time.perf_counter() - start)
            assert counts == expected, (run.__name__, counts, expected)
    return Speed(*map(statistics.median, seconds))


def measure_memory(directory: Path, rows: int = 10_000_000) -> Memory:
    """The target is a ratio of at most 1, for the peak resident size of a whole process."""
    old, new, expected = write_versions(directory, rows)
    start = time.perf_counter()
    counts, peak = json.loads(subprocess.check_output([sys.executable, "-c", _IN_A_PROCESS, old, new]))
    assert tuple(counts) == expected, (counts, expected)
    return Memory(peak, time.perf_counter() - start)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for result in (measure_speed(Path(scratch)), measure_memory(Path(scratch))):
            print(f"{result}: ratio {result.ratio:.2f}")
