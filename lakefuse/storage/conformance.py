"""The contract of `Storage`, as checks that any store can be put through. Each gets an empty prefix."""

import os
import random
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from lakefuse.errors import LakeError, SourceChanged, StoreError
from lakefuse.storage import MissingKey, Storage, open_storage
from lakefuse.storage.probe import UnsafeStore, require_conditional_writes

_DIGITS = b"0123456789"
_SPANS = ((0, None), (4, 2), (0, 0))


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise StoreError(f"{what} gave {found!r:.80}, where {wanted!r:.80} is right")


def _expect_refusal(what: str, kind: type[LakeError], storage: Storage, version: str | None = None) -> None:
    for span in _SPANS:
        with suppress(kind):
            _expect(what, storage.get("key", *span, version=version), "a refusal")


def _keys(storage: Storage, prefix: str = "") -> list[str]:
    return sorted(entry.key for entry in storage.list(prefix))


def a_missing_key_is_told_from_a_failure(storage: Storage) -> None:
    _expect("listing an empty prefix", _keys(storage) + _keys(storage, "a/b/"), [])
    _expect_refusal("reading a missing key", MissingKey, storage)
    storage.delete("a/b")


def bytes_come_back_as_written(storage: Storage) -> None:
    for size in (0, 1, 9 * 2**20 + 1):
        data = random.Random(size).randbytes(size)
        storage.put(f"put-{size}", data)
        created = [storage.create(f"created-{size}", one) for one in (data, data, data + b"x")]
        _expect("creating a key, again, and with other bytes", created, [True, True, False])
        for key in (f"put-{size}", f"created-{size}"):
            _expect(f"reading {size:,} bytes", storage.get(key), data)


def a_range_is_a_slice(storage: Storage) -> None:
    for data in (_DIGITS, b""):
        storage.put(key := f"key-{len(data)}", data)
        for start in (0, 3, 9, 10, 50):
            for length in (None, 0, 1, 7, 100):
                _expect(f"a range from byte {start}", storage.get(key, start, length), data[start:][:length])


def put_replaces_and_create_does_not(storage: Storage) -> None:
    require_conditional_writes(storage)
    storage.put("key", b"old")
    storage.put("key", b"newer")
    for other in (b"other", b"new", b""):
        _expect("creating a key that exists", storage.create("key", other), False)
    _expect("reading a replaced key", storage.get("key"), b"newer")


def one_of_many_racing_creates_wins(storage: Storage) -> None:
    with ThreadPoolExecutor(8) as pool:
        for key in (f"journal/{slot}" for slot in range(5)):
            wins = list(pool.map(storage.create, [key] * 8, [bytes([writer]) for writer in range(8)]))
            if wins.count(True) != 1:
                raise UnsafeStore(f"{wins.count(True)} of 8 writers were told that they had created one key")
            _expect("reading the winner's key", storage.get(key), bytes([wins.index(True)]))


def a_deleted_key_is_gone_and_free(storage: Storage) -> None:
    storage.put("a/key", b"old")
    storage.delete("a/key")
    storage.delete("a/key")
    _expect("listing after a delete", _keys(storage), [])
    _expect("creating a deleted key", storage.create("a/key", b"new"), True)


def a_listing_holds_what_is_below_its_prefix(storage: Storage) -> None:
    keys = ["a/1", "a/deep/2", "ab/3", "top"]
    for key in keys:
        storage.put(key, key.encode())
    _expect("listing everything", _keys(storage), keys)
    _expect("listing a/", _keys(storage, "a/"), keys[:2])
    _expect("the listed size", [entry.size for entry in storage.list("a/deep/")], [8])


def a_listing_runs_past_one_page(storage: Storage) -> None:
    names = [f"many/{number:04}" for number in range(1003)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(storage.put, names, [b""] * len(names)))
    _expect("listing 1,003 keys", _keys(storage), names)


def awkward_names_survive(storage: Storage) -> None:
    names = ["a b", "a+b", "a%20b", "a&b<c>", "a?b#c", "dept=Ünï/数.csv", "quote'\"", "~;:@,$"]
    for name in names:
        storage.put(name, name.encode())
        _expect(f"reading {name}", storage.get(name), name.encode())
    _expect("listing them", _keys(storage), sorted(names))


def a_pinned_read_never_gives_other_bytes(storage: Storage) -> None:
    for replacement in (b"abcdefghij", b"ab", b"", None):
        storage.put("key", _DIGITS)
        _expect("listing one key", _keys(storage), ["key"])
        version = next(storage.list()).version
        _expect("a pinned read", storage.get("key", version=version), _DIGITS)
        _expect("a pinned range", storage.get("key", 4, 2, version=version), b"45")
        if replacement is None:
            storage.delete("key")
        else:
            storage.put("key", replacement)
        _expect_refusal("reading a version that has gone", SourceChanged, storage, version)


CHECKS: tuple[Callable[[Storage], None], ...] = (
    a_missing_key_is_told_from_a_failure,
    bytes_come_back_as_written,
    a_range_is_a_slice,
    put_replaces_and_create_does_not,
    one_of_many_racing_creates_wins,
    a_deleted_key_is_gone_and_free,
    a_listing_holds_what_is_below_its_prefix,
    a_listing_runs_past_one_page,
    awkward_names_survive,
    a_pinned_read_never_gives_other_bytes,
)


class CheckResult(NamedTuple):
    check: str
    failure: LakeError | None


def run_checks(storage: Storage, endpoint_url: str | None) -> Iterator[CheckResult]:
    """They write only below `probes/`, so a lake may be in use meanwhile. It raises if none could run."""
    prefix = f"probes/{os.urandom(16).hex()}"
    storage.put(f"{prefix}/first", b"")
    try:
        for check in CHECKS:
            failure = None
            try:
                check(open_storage(f"{storage.url}/{prefix}/{check.__name__}", endpoint_url=endpoint_url))
            except LakeError as error:
                failure = error
            yield CheckResult(check.__name__.replace("_", " "), failure)
    finally:
        # The checks have told of a store that cannot list or delete.
        with suppress(StoreError), ThreadPoolExecutor(16) as pool:
            list(pool.map(storage.delete, _keys(storage, f"{prefix}/")))
        if storage.url.startswith("/"):
            shutil.rmtree(f"{storage.url}/{prefix}", ignore_errors=True)
