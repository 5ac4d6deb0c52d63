"""Every cloud backend behind a faulty proxy, and with wrong settings."""

import base64
import math
import random
import threading
from dataclasses import replace

import pytest

from lakefuse.errors import InvalidName, StoreError
from lakefuse.storage import remote
from lakefuse.storage.probe import UnsafeStore, require_conditional_writes
from lakefuse.storage.remote import BadCredentials, MissingBucket, Unreachable
from lakefuse.storage.s3 import parse_listing
from tests.support.faults.proxy import Fault, FaultyProxy
from tests.support.programs import free_port

pytestmark = pytest.mark.slow

DATA = random.Random(0).randbytes(2**20 + 1)
on_every_cloud = pytest.mark.parametrize("any_store", ["minio", "azurite", "gcs"], indirect=True)


@pytest.fixture
def proxy(any_store):
    with FaultyProxy(any_store.endpoint) as proxy:
        yield proxy


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0)


def every_call(storage):
    return [
        lambda: storage.get("key"),
        lambda: storage.put("key", b"1"),
        lambda: storage.create("key", b"1"),
        lambda: list(storage.list()),
        lambda: storage.delete("key"),
    ]


@on_every_cloud
@pytest.mark.parametrize("fault", [Fault.UNAVAILABLE, Fault.DROP, Fault.TRUNCATE, Fault.LOSE_REPLY])
def test_a_passing_fault_is_not_seen(any_store, proxy, fault):
    storage = any_store.through(proxy.endpoint).open()

    def despite_fault(method, *arguments):
        proxy.inject(fault)
        return method(*arguments)

    despite_fault(storage.put, "a", DATA)
    assert despite_fault(storage.create, "b", b"ours")
    assert despite_fault(storage.create, "c", DATA)
    assert not despite_fault(storage.create, "b", b"theirs")
    assert despite_fault(storage.get, "a") == DATA
    assert despite_fault(storage.get, "c", 5, 1000) == DATA[5:1005]
    despite_fault(storage.delete, "a")
    assert sorted(entry.key for entry in despite_fault(storage.list)) == ["b", "c"]
    assert proxy.counts[fault] == 8


@on_every_cloud
def test_a_silent_server_is_asked_again(any_store, proxy, monkeypatch):
    monkeypatch.setattr(remote, "SILENCE_SECONDS", 0.5)
    any_store.open().put("key", b"1")
    storage = any_store.through(proxy.endpoint).open()
    proxy.inject(Fault.HANG)
    assert storage.get("key") == b"1"
    assert storage.counts["retry"] >= 1


@on_every_cloud
@pytest.mark.parametrize("fault", [Fault.UNAVAILABLE, Fault.DROP])
def test_an_outage_is_an_error_and_passes(any_store, proxy, fault, impatient):
    storage = any_store.through(proxy.endpoint).open()
    proxy.inject(fault, math.inf)
    for call in every_call(storage):
        with pytest.raises(Unreachable):
            call()
    assert proxy.counts["requests"] == 10
    proxy.up()
    assert storage.create("key", b"2")


@on_every_cloud
def test_a_closed_port_is_an_outage(any_store, impatient):
    with pytest.raises(Unreachable):
        any_store.through(f"http://127.0.0.1:{free_port()}").open().get("key")


@pytest.mark.parametrize("seconds_per_attempt", [0, remote.SILENCE_SECONDS])
def test_an_outage_ends_within_fifteen_seconds(faulty, monkeypatch, seconds_per_attempt):
    proxy, store = faulty

    class Clock(threading.local):  # Only this thread's waits are part of the outage.
        slept = 0

        def sleep(self, seconds):
            self.slept += seconds

        def monotonic(self):
            return self.slept + proxy.counts["requests"] * seconds_per_attempt

    monkeypatch.setattr(remote, "time", Clock())
    proxy.down()
    with pytest.raises(Unreachable):
        store.open().get("key")
    assert 8 <= remote.time.monotonic() <= 15


def test_overlapping_conditional_writes_are_tried_again(faulty):
    proxy, store = faulty
    proxy.inject(Fault.CONFLICT, 2)
    assert store.open().create("key", b"1")
    assert proxy.counts["PUT"] == 3


@on_every_cloud
def test_a_missing_bucket_is_named(any_store):
    storage = replace(any_store, url=any_store.url.replace("lakefuse-test", "no-such-bucket")).open()
    for call in every_call(storage):
        with pytest.raises(MissingBucket, match="no-such-bucket"):
            call()


@on_every_cloud
def test_a_name_that_is_not_utf8_is_refused(any_store):
    with pytest.raises(InvalidName):
        any_store.open().get("caf\udce9")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "rejects the credentials"),
        ({"AWS_ACCESS_KEY_ID": "wrong"}, "rejects the credentials"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "no credentials"),
        ({"AWS_PROFILE": "absent"}, "no credentials"),
    ],
)
def test_bad_s3_credentials_are_named(minio_store, variables, cause, monkeypatch, tmp_path, use_store):
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "absent"))
    with pytest.raises(BadCredentials, match=f"{cause}.*AWS_PROFILE"):
        use_store(minio_store.with_env(**variables)).open().get("key")


def test_bad_azure_credentials_are_named(azurite_store):
    unnamed = azurite_store.with_env(AZURE_STORAGE_CONNECTION_STRING="")
    with pytest.raises(BadCredentials, match="no storage account"):
        unnamed.open()
    key = base64.b64encode(b"wrong").decode()
    wrong = f"AccountName=tests;AccountKey={key};BlobEndpoint={azurite_store.endpoint}/tests"
    with pytest.raises(BadCredentials, match="rejects the credentials"):
        azurite_store.with_env(AZURE_STORAGE_CONNECTION_STRING=wrong).open().get("key")


def test_a_server_of_another_kind_is_not_an_empty_store(minio_store, gcs_server):
    for call in every_call(minio_store.through(gcs_server.endpoint).open()):
        with pytest.raises(StoreError, match=r"answers 404.*check the address"):
            call()


@pytest.mark.parametrize(
    "document", [b"<html/>", b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"]
)
def test_an_unusable_listing_is_not_an_empty_one(document):
    with pytest.raises(StoreError):
        parse_listing(document, "")


def test_a_server_that_ignores_conditions_is_refused(garage_store):
    storage = garage_store.open()
    with pytest.raises(UnsafeStore, match="ignores conditional writes"):
        require_conditional_writes(storage)
    assert list(storage.list()) == []
