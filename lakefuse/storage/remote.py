"""What the cloud backends share: retries in bounded time, pinned reads, paging, and their errors.

Each SDK's own retries are switched off, so that one policy covers a whole call, its body included.
"""

import os
import random
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple, TypeVar

from lakefuse.errors import InvalidName, LakeError, NoSpace, SourceChanged, StoreError
from lakefuse.storage.base import Listed, MissingKey, Storage

T = TypeVar("T")

CONNECTIONS = 64
SILENCE_SECONDS = 5.0
"""How long a server may stay silent before an attempt is given up."""
PATIENCE_SECONDS = 9.0
"""No attempt starts once failures have taken this long."""
TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class Unreachable(StoreError):
    code = "store_unreachable"
    hint = "check the endpoint and the network, then try again"


class MissingBucket(StoreError):
    code = "missing_bucket"
    hint = "check the name and the endpoint, or create it first: lakefuse never does"


class BadCredentials(StoreError):
    code = "bad_credentials"


class StoreDenied(StoreError):
    code = "store_denied"
    hint = "the credentials need to list and get below this prefix, and to put and delete for writing"


class Transient(Exception):
    """An attempt failed in a way that another might not."""


class ConditionFailed(Exception):
    """The key exists where it should not, or is not the version that was asked for."""


class PastEnd(Exception):
    """The range starts at or after the end of the object."""


class ListingPage(NamedTuple):
    entries: Sequence[Listed]
    next_token: str | None


def is_set(variable: str, *synonyms: str) -> bool:
    """Whether a switch in the environment is on."""
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "y", "on", *synonyms)


def nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000


def write_timeout(size: int) -> float:
    """A server syncs an object before it answers, so a large one is given longer."""
    return SILENCE_SECONDS + min(size / 2**23, 10)


class RemoteStorage(Storage):
    """A backend makes single attempts on full object names, and says what its SDK's errors mean."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.counts, self.timings = Counter(), Counter()
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._name("")

    @abstractmethod
    def _read(self, name: str, start: int, length: int | None, version: str | None) -> bytes | memoryview: ...

    @abstractmethod
    def _write(self, name: str, data: bytes | memoryview, if_absent: bool) -> None: ...

    @abstractmethod
    def _page(self, prefix: str, token: str | None) -> ListingPage:
        """One page of a listing, with the store's own prefix taken off the keys."""

    @abstractmethod
    def _remove(self, name: str) -> None: ...

    @abstractmethod
    def _translate(self, error: Exception, where: str) -> Exception | None:
        """The `LakeError` or the signal above that an SDK's error stands for. None if it is a bug."""

    def _renew_credentials(self) -> None:
        """Look for credentials again, where the SDK does not by itself."""
        return

    def get(
        self, key: str, start: int = 0, length: int | None = None, *, version: str | None = None
    ) -> bytes:
        return bytes(self.get_range(key, start, length, version))

    def get_range(
        self, key: str, start: int, length: int | None, version: str | None = None
    ) -> bytes | memoryview:
        name = self._name(key)
        # HTTP has no empty range, and the caller must still learn whether the object is there.
        span = 1 if length == 0 else length
        data: bytes | memoryview = b""
        try:
            data = self._request("get", key, lambda: self._read(name, start, span, version))[:length]
        except PastEnd:
            if version is not None:
                # MinIO judges the range before the version. Ask again for the least that can exist.
                self.get(key, 0, 1 if start else None, version=version)
        except ConditionFailed:
            raise SourceChanged(f"{self.url}/{key} has changed since it was imported") from None
        except MissingKey:
            if version is None:
                raise
            raise SourceChanged(f"{self.url}/{key} is gone since it was imported") from None
        finally:
            self._count("get", read=len(data))
        return data

    def put(self, key: str, data: bytes | memoryview) -> None:
        name = self._name(key)
        self._request("put", key, lambda: self._write(name, data, False))
        self._count("put", written=len(data))

    def create(self, key: str, data: bytes) -> bool:
        name = self._name(key)
        try:
            self._request("put", key, lambda: self._write(name, data, True))
        except ConditionFailed:
            self._count("put")
        else:
            self._count("put", written=len(data))
            return True
        # The object may be our own, from an attempt whose reply was lost.
        try:
            return self.get(key, 0, len(data) + 1) == data
        except MissingKey:
            return False

    def list(self, prefix: str = "") -> Iterator[Listed]:
        name = self._name(prefix)

        def fetch(token: str | None) -> ListingPage:
            self._count("list")
            return self._request("list", prefix, lambda: self._page(name, token))

        page = fetch(None)
        # The server prepares the next page while the caller works through this one.
        with ThreadPoolExecutor(1, "listing") as ahead:
            while page.next_token:
                following = ahead.submit(fetch, page.next_token)
                yield from page.entries
                page = following.result()
        yield from page.entries

    def delete(self, key: str) -> None:
        name = self._name(key)
        self._count("delete")
        with suppress(MissingKey):
            self._request("delete", key, lambda: self._remove(name))

    def _saw_reply(self, headers: Mapping[str, str]) -> None:
        """A backend passes on the headers of every reply."""
        # A cache on the way repeats the date of the reply that it kept.
        if "Age" not in headers:
            with suppress(ValueError):
                self._saw_time(nanoseconds(parsedate_to_datetime(headers.get("Date", ""))))

    def _name(self, key: str) -> str:
        name = self._prefix + key
        try:
            name.encode()
        except UnicodeEncodeError:
            raise InvalidName(f"{name!r} cannot be an object's name, which must be UTF-8") from None
        return name

    def _request(self, kind: str, key: str, attempt: Callable[[], T]) -> T:
        with self._timed(kind):
            return self._persist(key, attempt)

    def _persist(self, key: str, attempt: Callable[[], T]) -> T:
        try:
            return self._retry(key, attempt)
        except BadCredentials:
            self._retry(key, self._renew_credentials)
        return self._retry(key, attempt)

    def _retry(self, key: str, attempt: Callable[[], T]) -> T:
        spent, pause, failures = 0.0, 0.05, 0
        while True:
            started = time.monotonic()
            try:
                return attempt()
            except Transient as error:
                # The error itself would form a cycle with this frame, and keep a pack in memory.
                cause = str(error)
            except (LakeError, ConditionFailed, PastEnd):
                raise
            except Exception as error:
                meaning = self._translate(error, f"{self.url}/{key}")
                if meaning is None:
                    raise
                if not isinstance(meaning, Transient):
                    raise meaning from error
                cause = str(meaning)
            failures += 1
            sleep = random.uniform(pause / 2, pause)
            spent += time.monotonic() - started + sleep
            # A long transfer that broke has used up the patience, and still deserves a second try.
            if spent >= PATIENCE_SECONDS and failures > 1:
                raise Unreachable(f"cannot reach the store {self.url}: {cause}")
            self._count("retry")
            time.sleep(sleep)
            pause = min(pause * 2, 1.0)

    def _by_status(self, status: int, detail: str, where: str) -> Exception:
        """What an answer means when the backend has no more exact word for it."""
        if status == 412:
            return ConditionFailed()
        if status == 416:
            return PastEnd()
        if status in TRANSIENT_STATUSES:
            return Transient(f"it answers {status} {detail}")
        if status == 507:
            return NoSpace(f"the server of {self.url} is full")
        if status == 403:
            return StoreDenied(f"the store denies access to {where}: {detail}")
        return StoreError(
            f"the store answers {status} for {where}: {detail}", hint="check the address and the endpoint"
        )
