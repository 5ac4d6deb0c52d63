"""The work that every file system is given. Each returns its seconds, and checks contents off the clock."""

import os
import subprocess
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from benchmarks.harness import quiesce, seconds

_BLOCK = 1 << 20


class SmallFiles:
    """Random bytes, 4 KiB to a file, and 100 files to a directory."""

    def __init__(self, count: int) -> None:
        self.files = {f"small/{n // 100:03d}/{n:05d}.bin": os.urandom(4096) for n in range(count)}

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

    def __init__(self, mebibytes: int) -> None:
        self.data = os.urandom(mebibytes << 20)
        self._buffer = bytearray(self.data)

    def write(self, root: Path) -> float:
        def work() -> None:
            with open(root / "large.bin", "wb", buffering=0) as file:
                for offset in range(0, len(self.data), _BLOCK):
                    assert file.write(memoryview(self.data)[offset : offset + _BLOCK]) == _BLOCK
                os.fsync(file.fileno())

        quiesce()
        return seconds(work)

    def read(self, root: Path, *, verify: bool = True) -> float:
        def work() -> None:
            with open(root / "large.bin", "rb", buffering=0) as file:
                offset = 0
                while count := file.readinto(memoryview(self._buffer)[offset : offset + _BLOCK]):
                    offset += count

        self._buffer[:] = bytes(len(self.data))
        quiesce()
        taken = seconds(work)
        assert not verify or self._buffer == self.data, f"{root} gave wrong bytes"
        return taken
