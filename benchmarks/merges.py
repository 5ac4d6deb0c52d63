"""A row merge, from the command to the commit, against `compare` of two of the same files."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from benchmarks.support.harness import Bench, Row, quiesce

# The command's own peak, and that of the process in which it reads tables.
_COMMAND = """
import atexit, re, resource, sys
from lakefuse.cli.main import main
own = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
child = lambda: resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
atexit.register(lambda: print((own() + child()) * 1024, file=sys.stderr))
main()
"""
_REPO = "lakefuse://hr"


def _write(path: Path, rows: int, *, dest: bool, source: bool) -> None:
    """Each side changes a cell in 1% of the rows, half of them the same rows, and adds and removes 0.1%."""
    added = [
        f"range({rows * n}, {rows * n + rows // 1000})" for n, wanted in ((1, dest), (2, source)) if wanted
    ]
    numbers = " UNION ALL ".join(f"FROM {one}" for one in (f"range({rows})", *added))
    with duckdb.connect() as connection:
        table = connection.sql(
            f"""SELECT i AS id, 'name' || hash(i) % 100000 AS name,
                18 + i % 50 + ({dest} AND i < {rows} AND i % 200 IN (0, 1))::INTEGER AS age,
                ['Sales', 'Engineering', 'HR'][1 + i % 3] AS department,
                30000 + hash(i) % 90000 + ({source} AND i < {rows} AND i % 200 IN (0, 2))::INTEGER AS salary,
                DATE '2020-01-01' + (i % 999)::INTEGER AS hired, 'user' || i || '@example.com' AS email,
                i % 1000 / 8 AS score
            FROM ({numbers}) AS numbers(i)
            WHERE i >= {rows} OR NOT ({dest} AND i % 1000 = 3 OR {source} AND i % 1000 = 4) ORDER BY i"""
        )
        (table.write_parquet if path.suffix == ".parquet" else table.write_csv)(str(path))


def _lakefuse(home: Path, *arguments: object) -> tuple[float, int]:
    """Its time and peak memory. Its store and cache are under `home`."""
    variables = {**os.environ, "LAKEFUSE_STORE": str(home / "store")}
    variables |= {f"XDG_{kind}_HOME": str(home / kind) for kind in ("CACHE", "DATA", "STATE")}
    started = time.perf_counter()
    command = [sys.executable, "-c", _COMMAND, *map(str, arguments)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, int(done.stderr.split()[-1])


def _cells(path: Path) -> object:
    """A Parquet file is written anew, so only a CSV file can have the very bytes that are wanted."""
    return pq.read_table(path) if path.suffix == ".parquet" else path.read_bytes()


def run(bench: Bench) -> list[Row]:
    return [*_merges(bench, "csv", "a CSV"), *_merges(bench, "parquet", "a Parquet file")]


def _merges(bench: Bench, suffix: str, noun: str) -> list[Row]:
    with bench.scratch() as directory:
        rows, prepared, home = bench.scaled(1_000_000), directory / "prepared", directory / "home"
        base, source, dest, wanted, merged = (directory / f"{name}.{suffix}" for name in "bsdwm")
        _write(wanted, rows, dest=True, source=True)
        _lakefuse(prepared, "mkdir", _REPO)
        for path, branch in ((base, "main"), (source, "work"), (dest, "main")):
            _write(path, rows, dest=path is dest, source=path is source)
            if path is source:
                _lakefuse(prepared, "mkdir", f"{_REPO}/@work")
            _lakefuse(prepared, "cp", path, f"{_REPO}/@{branch}/t.{suffix}")
            _lakefuse(prepared, "commit", f"{_REPO}/@{branch}", "-m", "Load")
        peaks = []

        def merge() -> float:
            shutil.rmtree(home, ignore_errors=True)
            shutil.copytree(prepared / "store", home / "store")
            quiesce()
            taken, peak = _lakefuse(
                home, "merge", f"{_REPO}/@work", f"{_REPO}/@main", "--rows", "--key", "id"
            )
            peaks.append(peak)
            return taken

        ours = bench.median(merge)
        theirs = bench.median(lambda: _lakefuse(home, "compare", base, source, "--key", "id", "--json")[0])
        _lakefuse(home, "cp", f"{_REPO}/@main/t.{suffix}", merged)
        assert _cells(merged) == _cells(wanted)
    return [
        Row(f"Merge the rows of {noun} of a million", ours, "compare", theirs, 3),
        Row.under(f"Merge the rows of {noun} of a million: peak memory", max(peaks), 2**30, "B"),
    ]
