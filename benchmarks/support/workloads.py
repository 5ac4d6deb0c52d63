"""The work that every file system is given. Each returns its seconds, and checks contents off the clock."""

import os
import random
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from benchmarks.support.harness import quiesce, seconds

_BLOCK = 1 << 20


class SmallFiles:
    """Random bytes, 100 files to a directory."""

    def __init__(self, count: int, size: int = 4096) -> None:
        self.files = {f"small/{n // 100:03d}/{n:05d}.bin": os.urandom(size) for n in range(count)}

    def parts(self, size: int) -> Iterator["SmallFiles"]:
        for start in range(0, len(self.files), size):
            part = SmallFiles(0)
            part.files = dict(islice(self.files.items(), start, start + size))
            yield part

    def create(self, root: Path) -> float:
        def work() -> None:
            for directory in sorted({os.path.dirname(name) for name in self.files}):
                os.makedirs(root / directory)
            for name, data in self.files.items():
                with open(f"{root}/{name}", "wb") as file:
                    file.write(data)

        quiesce()
        return seconds(work)

    def read(self, root: Path, *, verify: bool = True, count: int | None = None) -> float:
        wanted, found = dict(islice(self.files.items(), count)), {}

        def work() -> None:
            for name in wanted:
                with open(f"{root}/{name}", "rb") as file:
                    found[name] = file.read()

        quiesce()
        taken = seconds(work)
        assert not verify or found == wanted, f"{root} gave wrong bytes"
        return taken

    def read_shuffled(self, root: Path, threads: int) -> float:
        names, found = random.Random(0).sample(sorted(self.files), len(self.files)), []
        quiesce()
        with ThreadPoolExecutor(threads) as pool:
            taken = seconds(lambda: found.extend(pool.map(lambda name: (root / name).read_bytes(), names)))
        assert found == [self.files[name] for name in names], f"{root} gave wrong bytes"
        return taken

    def list(self, root: Path) -> float:
        quiesce()
        started = time.perf_counter()
        listing = subprocess.run(["ls", "-lR", root / "small"], capture_output=True, text=True, check=True)
        taken = time.perf_counter() - started
        lines = [line for line in listing.stdout.splitlines() if line.endswith(".bin")]
        assert len(lines) == len(self.files) and all(" 4096 " in line for line in lines), (
            f"{root} lists wrongly"
        )
        return taken


class LargeFile:
    """Random bytes, in reads and writes of 1 MiB."""

    def __init__(self, mebibytes: int, name: str = "large.bin") -> None:
        self.name = name
        self.data = os.urandom(mebibytes << 20)
        self.found = bytearray(self.data)

    def write(self, root: Path, *, sync: bool = True) -> float:
        def work() -> None:
            with open(root / self.name, "wb", buffering=0) as file:
                for offset in range(0, len(self.data), _BLOCK):
                    assert file.write(memoryview(self.data)[offset : offset + _BLOCK]) == _BLOCK
                if sync:
                    os.fsync(file.fileno())

        if sync:
            quiesce()
        return seconds(work)

    def read(self, root: Path, *, verify: bool = True) -> float:
        return read_large([self], root, verify=verify)

    def read_at_random(self, root: Path, count: int) -> float:
        offsets, found = random.Random(0).choices(range(0, len(self.data), 4096), k=count), []

        def work() -> None:
            with open(root / self.name, "rb", buffering=0) as file:
                found.extend(os.pread(file.fileno(), 4096, offset) for offset in offsets)

        quiesce()
        taken = seconds(work)
        assert found == [self.data[offset : offset + 4096] for offset in offsets], f"{root} gave wrong bytes"
        return taken


def read_large(files: list[LargeFile], root: Path, *, verify: bool = True, threads: int = 1) -> float:
    def work(large: LargeFile) -> None:
        with open(root / large.name, "rb", buffering=0) as file:
            offset = 0
            while count := file.readinto(memoryview(large.found)[offset : offset + _BLOCK]):
                offset += count

    for large in files:
        large.found[:] = bytes(len(large.data))
    quiesce()
    with ThreadPoolExecutor(threads) as pool:
        taken = seconds(lambda: list(pool.map(work, files)))
    assert not verify or all(large.found == large.data for large in files), f"{root} gave wrong bytes"
    return taken


def append_lines(path: Path, count: int) -> float:
    """As a log is written: one open file, and one call for each line of 100 bytes."""
    lines = [b"%99d\n" % number for number in range(count)]

    def work() -> None:
        with open(path, "ab", buffering=0) as file:
            for line in lines:
                file.write(line)

    quiesce()
    taken = seconds(work)
    assert path.read_bytes() == b"".join(lines), f"{path} has wrong bytes"
    return taken
