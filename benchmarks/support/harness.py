"""What every benchmark gets: scratch space, MinIO, mounts and timing. Each module has `run(bench)`."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from tests.support import servers
from tests.support.mounts import Mount


@dataclass(frozen=True)
class Row:
    """One figure of lakefuse's, which should be at most `limit` times the `reference`.

    For "5 times as fast as rclone", `against` is "rclone" and `limit` is 1 / 5. For "under a second",
    use `Row.under`. A row with no limit is only reported.
    """

    work: str
    value: float
    against: str
    reference: float
    limit: float | None
    unit: Literal["s", "B", ""] = "s"
    others: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def under(work: str, value: float, bound: float, unit: Literal["s", "B", ""] = "s") -> "Row":
        return Row(work, value, "", bound, 1, unit)

    @property
    def ratio(self) -> float:
        return self.value / self.reference

    @property
    def holds(self) -> bool:
        return self.limit is None or self.ratio <= self.limit


class Bench:
    """With `quick`, sizes are a hundredth and rounds are one: it shows only that the benchmarks work."""

    def __init__(self, directory: Path, running: ExitStack, *, quick: bool = False) -> None:
        self.quick = quick
        self.rounds = 1 if quick else 3
        self._directory = directory
        self._running = running

    def scaled(self, count: int) -> int:
        return max(count // 100, 1) if self.quick else count

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        path = Path(tempfile.mkdtemp(dir=self._directory))
        try:
            yield path
        finally:
            shutil.rmtree(path)

    @cached_property
    def minio(self) -> servers.Server:
        """`bench.minio.fresh_store()` is an empty store."""
        return self._running.enter_context(servers.minio(self._directory / "minio"))

    @contextmanager
    def mount(self, store: servers.Store, *flags: str) -> Iterator[Mount]:
        """A new mount with an empty state directory."""
        with self.scratch() as directory:
            mount = Mount(directory, store.url, flags, store.env)
            try:
                yield mount.start()
            finally:
                mount.destroy()

    def median(self, measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(self.rounds))


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def requests_made(mount: Mount) -> int:
    counts = mount.call("stats")["store"]
    return sum(counts[kind] for kind in ("get", "put", "list", "delete"))


def quiesce() -> None:
    """Keep what one measurement left for the disk to write out of the next."""
    os.sync()
