"""Table comparison, against the join that a DuckDB user would write by hand."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

from benchmarks.support.harness import Bench, Row, quiesce
from lakefuse import tables

_COLUMNS = ("name", "age", "department", "salary", "hired", "email", "score")
# The command reports its own peak, because `wait4` can give this process's, from before exec.
_COMMAND = """
import atexit, re, sys
from lakefuse.cli.main import main
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
atexit.register(lambda: print(peak(), file=sys.stderr))
main()
"""

Counts = tuple[int, int, int]


def write_versions(directory: Path, rows: int) -> tuple[Path, Path, Counts]:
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


def _timed(count: Callable[[Path, Path], tuple[int, ...]], old: Path, new: Path, expected: Counts) -> float:
    started = time.perf_counter()
    counts = count(old, new)
    taken = time.perf_counter() - started
    assert counts == expected, (count.__name__, counts, expected)
    return taken


def _speed(bench: Bench) -> Row:
    """Both run in this process. lakefuse also finds the key and lists every change."""
    with bench.scratch() as directory:
        versions = write_versions(directory, bench.scaled(1_000_000))
        quiesce()
        ours = bench.median(lambda: _timed(_by_lakefuse, *versions))
        theirs = bench.median(lambda: _timed(_by_hand, *versions))
    return Row("Compare two CSVs of a million rows", ours, "a DuckDB join", theirs, 2)


def _memory(bench: Bench) -> Row:
    with bench.scratch() as directory:
        old, new, expected = write_versions(directory, bench.scaled(10_000_000))
        command = [sys.executable, "-c", _COMMAND, "compare", str(old), str(new), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    summary = json.loads(done.stdout)["summary"]
    counts = summary["rows_added"], summary["rows_removed"], summary["values_changed"]
    assert counts == expected, (counts, expected)
    return Row.under("Compare two CSVs of ten million rows: peak memory", int(done.stderr), 2**30, "B")


def run(bench: Bench) -> list[Row]:
    return [_speed(bench), _memory(bench)]
