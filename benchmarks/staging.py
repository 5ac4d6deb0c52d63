"""Staging at its limits: more than the disk holds, an edit in a huge sparse file, and very many files."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from blake3 import blake3

from benchmarks.support.harness import Bench, Row, quiesce, seconds
from benchmarks.support.memory import peak_during
from tests.support.faults.faulty_mounts import small_disk
from tests.support.mounts import Mount

_APPENDER = """
import os, select, sys, time
file, longest = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), 0
print(flush=True)
while not select.select([sys.stdin], [], [], 0.002)[0]:
    started = time.perf_counter()
    os.write(file, b"one more line\\n")
    longest = max(longest, time.perf_counter() - started)
print(longest)
"""


def _block(path: Path, number: int, size: int) -> bytes:
    return blake3(path.name.encode()).digest(size, seek=number * size)


def _through_a_small_disk(bench: Bench, files: int, blocks: int, block: int) -> float:
    """The time to write and commit. Between the two, the daemon is killed and another machine collects."""
    store = bench.minio.fresh_store()
    with bench.scratch() as directory, small_disk(directory, 24 if bench.quick else 256) as disk:
        mount = Mount(directory / "writer", store.url, (), store.env)
        mount.state = disk / "state"
        try:
            repo = mount.start().repo()
            paths = [repo / f"@main/{number}.bin" for number in range(files)]

            def write() -> None:
                for path in paths:
                    with open(path, "wb", buffering=0) as file:
                        for number in range(blocks):
                            assert file.write(_block(path, number, block)) == block

            taken = seconds(write)
            mount.kill()
            with bench.mount(store) as other:
                other.call("gc", "hr", grace="0")
            mount.start()
            taken += seconds(lambda: repo.commit("main"))
        finally:
            mount.destroy()
    with bench.mount(store) as mount:
        assert len(os.listdir(mount / "hr/@main")) == files and not os.listdir(mount / "hr/@main~1")
        for path in paths:
            with open(mount / "hr/@main" / path.name, "rb") as file:
                assert all(file.read(block) == _block(path, number, block) for number in range(blocks))
                assert not file.read()
    return taken


def _sparse_edits(bench: Bench) -> Row:
    sizes, taken = {"small": 2 << 30, "large": 200 << 30}, {"small": [], "large": []}
    with bench.mount(bench.minio.fresh_store()) as mount:
        repo = mount.repo()

        def edit(name: str, offset: int) -> None:
            with open(repo / "@main" / name, "r+b", buffering=0) as file:
                os.pwrite(file.fileno(), b"x", offset)
            repo.commit("main")

        for name, size in sizes.items():
            (repo / "@main" / name).touch()
            os.truncate(repo / "@main" / name, size)
        repo.commit("main")
        for tenth in range(1, 10):
            for name, size in sizes.items():
                taken[name].append(seconds(lambda: edit(name, size // 10 * tenth)))  # noqa: B023
        with open(repo / "@main~0/large", "rb") as file:
            assert os.pread(file.fileno(), 3, sizes["large"] // 2 - 1) == b"\0x\0"
    small, large = map(statistics.median, taken.values())
    return Row("Change one byte of a 200 GiB sparse file and commit", large, "a 2 GiB one", small, 2)


def _many_files(bench: Bench, each_directory: int, shape: str) -> list[Row]:
    count = bench.scaled(200_000)
    with bench.mount(bench.minio.fresh_store()) as mount:
        repo = mount.repo()
        for number in range(count):
            directory = repo / f"@main/{number // each_directory}"
            if not number % each_directory:
                directory.mkdir()
            (directory / f"{number}.txt").write_bytes(b"%100d" % number)
        quiesce()
        command = [sys.executable, "-c", _APPENDER, repo / "@main/0/log"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as appender:
            appender.stdout.readline()
            peak = peak_during(mount.pid, lambda: repo.commit("main"))
            stall = float(appender.communicate()[0])
        assert sum(len(names) for _, _, names in os.walk(repo / "@main~0")) == count + 1
    return [
        Row.under(f"The slowest write during a commit of 200,000 files, {shape}", stall, 0.2),
        Row.under(f"Memory during that commit, {shape}", peak, 400 << 20, "B"),
    ]


def run(bench: Bench) -> list[Row]:
    mebibytes = 64 if bench.quick else 2048
    shapes = {"as one file": (1, mebibytes, 1 << 20), "as 8,192 files": (mebibytes * 4, 1, 256 << 10)}
    rows = []
    for shape, sizes in shapes.items() if os.geteuid() == 0 else ():
        work = f"Write 2 GiB through a 256 MiB state directory and commit, {shape}"
        rows.append(Row(work, _through_a_small_disk(bench, *sizes), "", 1, None))
    return [
        *rows,
        _sparse_edits(bench),
        *_many_files(bench, 100, "nested"),
        *_many_files(bench, 10**6, "flat"),
    ]
