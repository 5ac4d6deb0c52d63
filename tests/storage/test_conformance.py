"""The contract of `Storage`, which every backend must keep."""

import time

import pytest

from lakefuse.platform.buffers import LARGE, joined
from lakefuse.storage import conformance, open_storage
from lakefuse.storage.probe import require_conditional_writes
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.stores import BACKENDS

DIGITS = b"0123456789"
LEFT_OUT = {
    # moto checks the condition and writes in two steps.
    conformance.one_of_many_racing_creates_wins: ("moto",),
    # These take many seconds over it.
    conformance.a_listing_runs_past_one_page: ("moto", "azurite"),
}


@pytest.fixture
def storage(any_store):
    return any_store.open()


def keys(storage, prefix=""):
    return sorted(entry.key for entry in storage.list(prefix))


@pytest.mark.parametrize(
    ("any_store", "check"),
    [
        pytest.param(backend, check, marks=[] if backend == "local" else pytest.mark.slow)
        for check in conformance.CHECKS
        for backend in BACKENDS
        if backend not in LEFT_OUT.get(check, ())
    ],
    indirect=["any_store"],
)
@pytest.mark.slow
def test_the_contract(storage, check):
    check(storage)


@pytest.mark.slow
def test_a_large_buffer_is_stored_as_its_bytes_are(storage, noise):
    for key in "first", "next":  # On S3 the first request of each kind goes another way.
        storage.put(key, joined([data := noise(LARGE + 1)]))
        assert storage.get(key) == data


def test_a_listing_has_times_and_keys_below_the_address(storage):
    storage.put("a/deep/2", b"")
    (entry,) = open_storage(f"{storage.url}/a").list()
    assert (entry.key, entry.mtime_ns / 1e9) == ("deep/2", pytest.approx(time.time(), abs=600))


@pytest.mark.slow
def test_the_command_leaves_a_lake_as_it_was(lake, lake_repo):
    before = sorted(lake.store.rglob("*"))
    assert lakefuse("check-store", lake.store).stdout.splitlines()[-1] == f"{lake.store} passed all 10 checks"
    assert sorted(lake.store.rglob("*")) == before


@pytest.mark.slow
def test_the_command_names_what_a_server_gets_wrong(garage_store):
    found = lakefuse_json("check-store", garage_store.url, check=False)
    failed = {check["name"]: check["message"] for check in found["checks"] if not check["ok"]}
    assert not found["ok"] and "a range is a slice" not in failed
    assert "ignores conditional writes" in failed["put replaces and create does not"]
    assert keys(garage_store.open()) == []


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
