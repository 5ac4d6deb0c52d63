"""Finding what is stale among many outputs, and committing from a process that has read a great deal."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.support.harness import Bench, Row, seconds
from tests.support.commands import lakefuse_json
from tests.support.mounts import Repo
from tests.support.servers import Store

_FILL = "import sys; [open(f'in/{n:06}', 'w').write(str(n)) for n in range(int(sys.argv[1]))]"
_STEPS = """
import os, sys
inputs, outputs = int(sys.argv[1]), int(sys.argv[2])
for step in range(outputs):
    if not os.fork():
        os.setpgid(0, 0)
        text = ''.join(open(f'in/{n:06}').read() for n in range(step, inputs, outputs))
        with open(f'out/{step}', 'w') as output:
            output.write(text)
        os._exit(0)
    os.wait()
"""
_LONG_LIVED = """
import os, sys
for n in range(int(sys.argv[1])):
    with open(f'scratch-{n}', 'w') as scratch:
        scratch.write(str(n))
    open(f'scratch-{n}').close()
    os.unlink(f'scratch-{n}')
for line in sys.stdin:
    with open('result', 'w') as result:
        result.write(line + sys.argv[1])
    print(flush=True)
"""


def run(bench: Bench) -> list[Row]:
    with bench.scratch() as store, bench.mount(Store(str(store), {})) as mount:
        return [_flat_commits(bench, mount.repo("service")), _stale(bench, mount.repo())]


def _python(program: str, *arguments: object) -> list[str]:
    return [sys.executable, "-c", program, *map(str, arguments)]


def _stale(bench: Bench, repo: Repo) -> Row:
    inputs, outputs, main = bench.scaled(100_000), bench.scaled(1000), Path(repo / "@main")
    for directory, command in (("in", _python(_FILL, inputs)), ("out", _python(_STEPS, inputs, outputs))):
        (main / directory).mkdir()
        subprocess.run(command, cwd=main, process_group=0, check=True)
        repo.commit("main")
    subprocess.run(["sh", "-c", "echo changed > in/000001"], cwd=main, process_group=0, check=True)

    def ask() -> None:
        assert [one["path"] for one in lakefuse_json("stale", main)["outputs"]] == ["out/1"]

    work = f"`lakefuse stale` over {outputs:,} outputs of {inputs:,} inputs, one of them changed"
    return Row.under(work, bench.median(lambda: seconds(ask)), 1)


def _flat_commits(bench: Bench, repo: Repo) -> Row:
    def commit_time(scratch_files: int) -> float:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        command, taken = _python(_LONG_LIVED, scratch_files), []
        with subprocess.Popen(command, cwd=repo / "@main", process_group=0, **pipes) as job:
            for number in range(21):
                job.stdin.write(b"%d\n" % number)
                job.stdout.readline()
                taken.append(seconds(lambda: repo.commit("main")))
        return statistics.median(taken)

    count = bench.scaled(5000)
    work = f"a commit for a process that has read {count:,} scratch files"
    return Row(work, commit_time(count), "one that has read none", commit_time(0), 2)
