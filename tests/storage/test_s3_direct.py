"""Requests that pass botocore's builder by."""

import gc
import random
import ssl
import sys
from dataclasses import replace

import pytest

from lakefuse.errors import StoreError
from lakefuse.storage import open_storage, remote
from lakefuse.storage.base import MissingKey
from lakefuse.storage.remote import MissingBucket
from tests.support.faults.proxy import Fault, FaultyProxy
from tests.support.gateway import certificate

DATA = random.Random(0).randbytes(100_000)
KEYS = ["plain", "a b+c%20/é?#&=~.bin"]


@pytest.fixture
def proxy(minio_store):
    for key in KEYS:
        minio_store.open().put(key, DATA)
    with FaultyProxy(minio_store.endpoint) as proxy:
        yield proxy


def test_they_are_signed_and_paid_for_as_botocores_are_on_one_connection(minio_store, proxy):
    seen = []

    def rule(request, body):
        by_botocore = "amz-sdk-invocation-id" in request.headers
        seen.append((by_botocore, request.headers["x-amz-request-payer"], request.client_address))

    proxy.rule = rule
    storage = minio_store.through(proxy.endpoint).with_env(AWS_REQUEST_PAYER="requester").open()
    for start in range(5):
        for key in reversed(KEYS):
            assert storage.get(key, start, 70_000) == DATA[start : start + 70_000]
    assert seen == [(number == 0, "requester", seen[0][2]) for number in range(10)]


def test_the_end_of_an_object_and_a_missing_one(minio_store, proxy):
    storage = minio_store.open()
    for start in 0, 99_990, 100_000, 5:
        assert storage.get("plain", start, 100) == DATA[start : start + 100]
    with pytest.raises(MissingKey):
        storage.get("absent", 0, 100)


@pytest.mark.parametrize("fault", [Fault.UNAVAILABLE, Fault.DROP, Fault.TRUNCATE, Fault.LOSE_REPLY])
def test_a_passing_fault_is_not_seen(minio_store, proxy, fault):
    storage = minio_store.through(proxy.endpoint).open()
    storage.get("plain", 0, 1)
    proxy.inject(fault, 2)
    assert storage.get("plain", 5, 90_000) == DATA[5:90_005]
    assert proxy.counts[fault] == 2


@pytest.mark.parametrize("fault", [Fault.UNAVAILABLE, Fault.DROP])
def test_a_write_that_was_sent_again_keeps_none_of_its_bytes(minio_store, proxy, fault):
    storage, data = minio_store.through(proxy.endpoint).open(), DATA[1:]
    storage.put("first", b"")
    proxy.inject(fault, 1)
    holders = sys.getrefcount(data)
    gc.disable()  # The daemon seldom looks for cycles.
    try:
        storage.put("next", data)
        assert (sys.getrefcount(data), proxy.counts[fault]) == (holders, 1)
    finally:
        gc.enable()


def test_a_whole_object_and_an_absent_one_take_one_request_each(minio_store, proxy):
    storage, seen = minio_store.through(proxy.endpoint).open(), []
    storage.get("plain")
    proxy.rule = lambda request, body: seen.append("amz-sdk-invocation-id" in request.headers)
    assert [storage.get_if_present(key) for key in (KEYS[1], "absent", KEYS[0])] == [DATA, None, DATA]
    assert seen == [False] * 3


def test_a_bucket_that_has_gone_is_not_an_absent_key(minio_server):
    client = minio_server.s3_client()
    client.create_bucket(Bucket="going")
    storage = replace(minio_server.fresh_store(), url="s3://going").open()
    storage.put("a", b"1")
    storage.get("a")
    storage.delete("a")
    client.delete_bucket(Bucket="going")
    with pytest.raises(MissingBucket):
        storage.get_if_present("a")


def test_writes_keep_their_condition_and_their_encryption(minio_store, minio_server, proxy):
    seen = []
    proxy.rule = lambda request, body: seen.append(
        (request.command, "amz-sdk-invocation-id" in request.headers)
    )
    storage = minio_store.through(proxy.endpoint).with_env(AWS_SERVER_SIDE_ENCRYPTION="AES256").open()
    storage.put("first", b"")
    assert storage.create("new", DATA * 30)
    storage.put(KEYS[1], b"replaced")
    assert not storage.create("plain", b"other")
    assert seen[:4] == [("PUT", True), *[("PUT", False)] * 3]
    prefix = minio_store.url.split("/", 3)[3]
    for key, data in ("new", DATA * 30), (KEYS[1], b"replaced"):
        found = minio_server.s3_client().get_object(Bucket=minio_server.bucket, Key=f"{prefix}/{key}")
        assert (found["Body"].read(), found["ServerSideEncryption"]) == (data, "AES256")
    assert storage.get("plain") == DATA


@pytest.mark.parametrize("fault", [Fault.UNAVAILABLE, Fault.DROP, Fault.LOSE_REPLY])
def test_a_write_outlasts_a_passing_fault(minio_store, proxy, fault):
    storage = minio_store.through(proxy.endpoint).open()
    storage.put("first", b"")
    proxy.inject(fault, 1)
    assert storage.create("new", DATA)
    assert proxy.counts[fault] == 1
    assert minio_store.open().get("new") == DATA


def test_deletions_pass_botocore_by_and_outlast_a_passing_fault(minio_store, proxy):
    storage, seen = minio_store.through(proxy.endpoint).open(), []
    proxy.rule = lambda request, body: seen.append("amz-sdk-invocation-id" in request.headers)
    for key in ("absent", KEYS[1], "absent"):
        storage.delete(key)
    assert seen == [True, False, False]
    assert [item.key for item in minio_store.open().list()] == ["plain"]
    proxy.rule = lambda request, body: None
    proxy.inject(Fault.UNAVAILABLE, 1)
    storage.delete("plain")
    assert proxy.counts[Fault.UNAVAILABLE] == 1 and not list(minio_store.open().list())


def test_a_write_that_is_refused_before_its_body_spoils_no_later_request(minio_store, proxy, monkeypatch):
    monkeypatch.setattr(
        "tests.support.faults.proxy._Handler.handle_expect_100",
        lambda request: request.refuse(412, "PreconditionFailed"),
    )
    storage = minio_store.through(proxy.endpoint).open()
    storage.get("plain")
    assert not storage.create("plain", DATA * 30)
    assert storage.get("plain") == DATA and not storage.counts["retry"]


@pytest.mark.slow
@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.2"], ids=["not trusted", "for another host"])
def test_over_tls_each_connection_checks_the_certificate(
    minio_store, minio_server, tmp_path, monkeypatch, address
):
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0)
    right, wrong = certificate(tmp_path / "right"), certificate(tmp_path / "wrong", address)
    trusted = [right] if address == "127.0.0.1" else [right, wrong]
    (bundle := tmp_path / "bundle.pem").write_text("".join(cert.read_text() for cert, _ in trusted))
    role = minio_server.limited_to(
        {"Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"}]}
    )
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*right)
    seen = []
    with FaultyProxy(minio_store.endpoint, tls=tls) as proxy:
        proxy.rule = lambda request, body: seen.append("amz-sdk-invocation-id" in request.headers)
        storage = minio_store.through(proxy.endpoint).with_env(AWS_CA_BUNDLE=str(bundle), **role).open()
        for key, data in zip(KEYS, (b"", DATA * 30), strict=True):
            storage.put(key, data)
            assert storage.get(key) == data
        proxy.hang_up()
        assert storage.get("plain") == b""
        assert seen == [True, True, False, False, False]
        tls.load_cert_chain(*wrong)
        proxy.hang_up()
        with pytest.raises(StoreError, match=r"is not trusted|doesn't match"):
            storage.get("plain")
        assert len(seen) == 5


@pytest.mark.slow
def test_a_program_that_is_tested_under_moto_s_mock_works():
    import boto3
    import moto

    with moto.mock_aws():
        boto3.client("s3", "us-east-1").create_bucket(Bucket="mocked")
        storage = open_storage("s3://mocked/lake")
        for key in KEYS:
            storage.put(key, DATA)
            assert storage.get(key) == DATA


def test_a_large_range_that_is_cut_short_is_read_again(minio_store, proxy):
    storage, data = minio_store.through(proxy.endpoint).open(), DATA * 50
    storage.put("large", data)
    storage.get("plain", 0, 1)
    proxy.inject(Fault.TRUNCATE, 1)
    for _ in range(2):
        assert storage.get_range("large", 7, len(data)) == data[7:]
    assert proxy.counts[Fault.TRUNCATE] == 1
    assert type(storage.get("large")) is bytes
