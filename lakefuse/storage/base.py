"""What lakefuse needs from an object store."""

import re
import threading
import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lakefuse.errors import NoSpace, StoreError


class MissingKey(StoreError):
    """The store answered, and said that this key does not exist."""

    code = "missing_key"


class Archived(StoreError):
    code = "archived"
    hint = "restore it with the cloud's own tools, then try again"

    def __init__(self, where: str) -> None:
        super().__init__(f"{where} is archived, and cannot be read until it is restored")


REQUESTS = ("get", "put", "list", "delete")
LATENCY_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
"""The upper ends of a histogram's buckets, in seconds. One more bucket takes the rest."""

_counting = threading.Lock()


_CLOCK_PRECISION = 2 * 10**9
"""A `Date` header drops the fraction of a second, and takes a while to arrive."""
_CLOCK_REFRESH = 30 * 10**9


class Listed(NamedTuple):
    key: str
    size: int
    mtime_ns: int
    version: str
    """Opaque. It changes whenever the bytes do, and `get` can be pinned to it."""


class Storage(ABC):
    """Keys and bytes under one prefix. Safe to share between threads.

    Every method ends in bounded time. A failure is a `StoreError` (or `NoSpace`) that names the
    cause, and is `MissingKey` only when the store said so.
    """

    url: str
    """The canonical address, without credentials."""

    counts: Counter[str]
    """Requests by kind (`get`, `put`, `list`, `delete`), and `bytes_read` and `bytes_written`."""

    timings: Counter[tuple[str, int | str]]
    """For each kind of request: the count in each bucket by its number, the "errors", and the total "ns"."""

    _clock: tuple[int, int] | None = None
    """A time that the store gave, and this machine's monotonic clock when it arrived."""

    @abstractmethod
    def get(
        self, key: str, start: int = 0, length: int | None = None, *, version: str | None = None
    ) -> bytes:
        """Read an object or a range of it, which is short only where the object ends.

        With `version`, raise `SourceChanged` if the object is gone or is no longer that version.
        """

    @abstractmethod
    def put(self, key: str, data: bytes | memoryview) -> None:
        """Write atomically and durably, replacing what was there."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write atomically and durably unless the key exists. True if it now holds exactly `data`.

        Comparing the bytes makes a retry safe when the reply to a write that landed was lost.
        """

    @abstractmethod
    def list(self, prefix: str = "") -> Iterator[Listed]:
        """Every object below `prefix`, which is empty or ends in a slash, in no promised order."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object. It is no error if it is already gone."""

    def get_range(self, key: str, start: int, length: int) -> bytes | memoryview:
        """As `get`, in whatever memory is quickest to fill."""
        return self.get(key, start, length)

    def get_if_present(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        try:
            return self.get(key, start, length)
        except MissingKey:
            return None

    def names(self, directory: str, pattern: str) -> Sequence[re.Match[str]]:
        """The names below `directory` that match. A stranger's objects there are passed over."""
        found = (re.fullmatch(pattern, item.key[len(directory) :], re.ASCII) for item in self.list(directory))
        return [name for name in found if name]

    def now_ns(self) -> int:
        """The time by the store's clock, on which `Listed.mtime_ns` is too. It sends no request.

        This machine's clock only refines it, or stands in until the store has given a time.
        """
        own = time.time_ns()
        if (clock := self._clock) is None:
            return own
        earliest = clock[0] + time.monotonic_ns() - clock[1]
        return min(max(own, earliest), earliest + _CLOCK_PRECISION)

    @property
    def knows_time(self) -> bool:
        return self._clock is not None

    def read_clock(self) -> None:
        """For a writer, where reading from the store does not tell its time."""
        return

    @property
    def keeps_deleted(self) -> bool:
        """Whether the store has shown, in answer to a write, that it keeps old versions of objects."""
        return False

    def warnings(self) -> Sequence[str]:
        """Settings of the store that would lose data or waste money. Ask after a write."""
        return ()

    def _saw_time(self, store_ns: int) -> None:
        now = time.monotonic_ns()
        known, at = self._clock or (0, now)
        # Every reading is a little late, so one that is slightly behind what is known adds nothing.
        if now - at > _CLOCK_REFRESH or not 0 <= known + now - at - store_ns < _CLOCK_REFRESH:
            self._clock = store_ns, now

    @contextmanager
    def _timed(self, request: str) -> Iterator[None]:
        started, has_failed = time.monotonic_ns(), False
        try:
            yield
        except (StoreError, NoSpace) as error:
            has_failed = not isinstance(error, MissingKey)
            raise
        finally:
            spent = time.monotonic_ns() - started
            with _counting:
                self.timings[request, bisect_left(LATENCY_BOUNDS, spent / 1e9)] += 1
                self.timings[request, "ns"] += spent
                self.timings[request, "errors"] += has_failed

    def _count(self, request: str, *, read: int = 0, written: int = 0) -> None:
        with _counting:
            self.counts[request] += 1
            self.counts["bytes_read"] += read
            self.counts["bytes_written"] += written
