"""Run the benchmarks, and print a table of ratios and a chart. `./dev bench [--quick] [NAME]...`"""

import argparse
import importlib
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.support import report
from benchmarks.support.harness import Bench

SUITES = (
    "files",
    "large_files",
    "commits",
    "urls",
    "gateway",
    "scale",
    "upkeep",
    "idle",
    "load",
    "staging",
    "recording",
    "provenance",
    "staleness",
    "refresh",
    "tables",
    "merges",
    "pipelines",
    "imports",
    "web",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("suites", nargs="*", metavar="NAME", help=f"some of: {', '.join(SUITES)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that the benchmarks work")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    results = {}
    with ExitStack() as running:
        directory = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="lakefuse-bench-")))
        os.environ.update(XDG_DATA_HOME=str(directory / "data"), AWS_EC2_METADATA_DISABLED="true")
        bench = Bench(directory, running, quick=options.quick)
        print(report.machine())
        for name in options.suites or SUITES:
            print(f"running {name}", file=sys.stderr)
            results[name] = importlib.import_module(f"benchmarks.{name}").run(bench)
            print(f"\n## {name}\n\n{report.table(results[name])}", flush=True)
    print("\n" + report.chart([row for rows in results.values() for row in rows]))


main()
