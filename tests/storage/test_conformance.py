"""The contract of `Storage`, which every backend must keep."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakefuse.errors import SourceChanged
from lakefuse.storage import MissingKey, open_storage
from lakefuse.storage.probe import require_conditional_writes

DIGITS = b"0123456789"


@pytest.fixture
def storage(any_store):
    return any_store.open()


def keys(storage, prefix=""):
    return sorted(entry.key for entry in storage.list(prefix))


def test_a_new_store_is_empty(storage):
    assert keys(storage) == keys(storage, "a/b/") == []
    storage.delete("a/b")
    for span in [(0, None), (3, 2), (0, 0)]:
        with pytest.raises(MissingKey):
            storage.get("a/b", *span)


@pytest.mark.parametrize("size", [0, 1, 9 * 2**20 + 1])
def test_bytes_come_back_as_written(storage, size):
    data = random.Random(size).randbytes(size)
    storage.put("put", data)
    assert storage.create("created", data)
    assert storage.create("created", data)
    assert not storage.create("created", data + b"x")
    assert storage.get("put") == storage.get("created") == data


@pytest.mark.parametrize("data", [DIGITS, b""])
def test_a_range_is_a_slice(storage, data):
    storage.put("key", data)
    for start in (0, 3, 9, 10, 50):
        assert storage.get("key", start) == data[start:]
        for length in (0, 1, 7, 100):
            assert storage.get("key", start, length) == data[start : start + length]


def test_put_replaces_and_create_does_not(storage):
    storage.put("key", b"old")
    storage.put("key", b"newer")
    for other in (b"other", b"new", b""):
        assert not storage.create("key", other)
    assert storage.get("key") == b"newer"


@pytest.mark.parametrize("any_store", ["local", "minio", "azurite", "gcs"], indirect=True)
def test_one_of_many_racing_creates_wins(storage):
    """moto is left out: it checks the condition and writes in two steps."""
    with ThreadPoolExecutor(8) as pool:
        for slot in range(5):
            key = f"journal/{slot}"
            wins = list(pool.map(storage.create, [key] * 8, [bytes([writer]) for writer in range(8)]))
            assert wins.count(True) == 1
            assert storage.get(key) == bytes([wins.index(True)])


def test_a_deleted_key_is_gone_and_free(storage):
    storage.put("a/key", b"old")
    storage.delete("a/key")
    storage.delete("a/key")
    assert keys(storage) == []
    assert storage.create("a/key", b"new")


def test_a_listing_holds_what_is_below_its_prefix(storage):
    for key in ("a/1", "a/deep/2", "ab/3", "top"):
        storage.put(key, key.encode())
    assert keys(storage) == ["a/1", "a/deep/2", "ab/3", "top"]
    assert keys(storage, "a/") == ["a/1", "a/deep/2"]
    assert keys(open_storage(f"{storage.url}/a")) == ["1", "deep/2"]
    (entry,) = storage.list("a/deep/")
    assert entry.size == 8
    assert entry.mtime_ns / 1e9 == pytest.approx(time.time(), abs=600)


def test_awkward_names_survive(storage):
    names = ["a b", "a+b", "a%20b", "a&b<c>", "a?b#c", "dept=Ünï/数.csv", "quote'\"", "~;:@,$"]
    for name in names:
        storage.put(name, name.encode())
    assert keys(storage) == sorted(names)
    assert [storage.get(name).decode() for name in names] == names


@pytest.mark.parametrize("any_store", ["local", "minio", "gcs"], indirect=True)
def test_a_listing_runs_past_one_page(storage):
    names = [f"many/{number:04}" for number in range(1003)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(storage.put, names, [b""] * len(names)))
    assert keys(storage) == names


@pytest.mark.parametrize("replacement", [b"abcdefghij", b"ab", b"", None])
def test_a_pinned_read_never_gives_other_bytes(storage, replacement):
    storage.put("key", DIGITS)
    (entry,) = storage.list()
    assert storage.get("key", version=entry.version) == DIGITS
    assert storage.get("key", 4, 2, version=entry.version) == b"45"
    if replacement is None:
        storage.delete("key")
    else:
        storage.put("key", replacement)
    for span in [(0, None), (4, 2), (0, 0)]:
        with pytest.raises(SourceChanged):
            storage.get("key", *span, version=entry.version)


def test_requests_and_bytes_are_counted(storage):
    storage.put("key", DIGITS)
    storage.get("key", 2, 3)
    keys(storage)
    storage.delete("key")
    assert storage.counts == {
        "put": 1,
        "get": 1,
        "list": 1,
        "delete": 1,
        "bytes_written": 10,
        "bytes_read": 3,
    }


def test_the_probe_passes_and_leaves_nothing(storage):
    require_conditional_writes(storage)
    assert keys(storage) == []
