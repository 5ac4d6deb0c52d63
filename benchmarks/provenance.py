"""A job's list of reads is stored once, however many files the job writes."""

import subprocess
import sys
from pathlib import Path

from benchmarks.support.harness import Bench, Row
from tests.support.disks import size_of
from tests.support.mounts import Repo
from tests.support.servers import Store

_FILL = "import sys; [open(f'in/{n:06}', 'w').write(str(n)) for n in range(int(sys.argv[1]))]"
_JOB = """
import os, sys
reads, writes, name = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
os.mkdir(name)
for n in range(reads):
    open(f'in/{n:06}').close()
    # Each output has seen a different length of the list, so no two records are alike.
    if (n + 1) % (reads // writes) == 0:
        with open(f'{name}/{n}', 'w') as output:
            output.write(str(n))
"""


def run(bench: Bench) -> list[Row]:
    reads, writes = bench.scaled(100_000), bench.scaled(1000)
    with bench.scratch() as store, bench.mount(Store(str(store), {})) as mount:
        repo = mount.repo()
        (repo / "@main/in").mkdir()
        _commit_job(repo, store, _FILL, reads)
        one = _commit_job(repo, store, _JOB, reads, 1, "one")
        many = _commit_job(repo, store, _JOB, reads, writes, "many")
        listed = mount.call("provenance", f"hr/@main/many/{reads - 1}")["inputs"]
        assert len(listed) == reads, len(listed)
    work = f"Provenance stored for a job that reads {reads:,} files and writes {writes:,}"
    return [Row(work, many, "the same job with one output", one, 1.5, "B")]


def _commit_job(repo: Repo, store: Path, program: str, *arguments: object) -> int:
    """How many bytes the store grows by."""
    before = size_of(store)
    command = [sys.executable, "-c", program, *map(str, arguments)]
    subprocess.run(command, cwd=repo / "@main", process_group=0, check=True)
    repo.commit("main")
    return size_of(store) - before
