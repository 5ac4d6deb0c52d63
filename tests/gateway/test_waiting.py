"""Reads are tried on the event loop, where waiting for the store would hold up every client."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import pytest
from botocore.exceptions import ClientError

from lakefuse.gateway import app
from tests.support.faults.proxy import FaultyProxy

pytestmark = pytest.mark.slow


def test_reads_that_wait_for_the_store_hold_up_no_other(minio_store, gateways):
    s3 = gateways(minio_store).client()
    for repo in "warm", "cold":
        s3.create_bucket(Bucket=repo)
        s3.put_object(Bucket=repo, Key="main/a", Body=repo.encode())
        s3.put_object(Bucket=repo, Key="main/.lakefuse/commit", Body=b"Add")
    s3.put_object(Bucket="warm", Key="main/b/c", Body=b"later" * 100_000)
    s3.put_object(Bucket="warm", Key="main/.lakefuse/commit", Body=b"Add")
    expected = {
        ("cold", "main/a"): b"cold",
        ("warm", "main/b/c"): b"later" * 100_000,
        ("warm", "main~1/a"): b"warm",
        ("warm", "main/absent"): "NoSuchKey",
        ("warm", "absent/a"): "NoSuchKey",
        ("absent", "main/a"): "NoSuchBucket",
        ("absent", "main/.lakefuse/head"): "NoSuchBucket",
    }

    def get(place):
        try:
            return s3.get_object(Bucket=place[0], Key=place[1])["Body"].read()
        except ClientError as error:
            return error.response["Error"]["Code"]

    with FaultyProxy(minio_store.endpoint) as proxy, ThreadPoolExecutor(len(expected)) as pool:
        s3, answering = gateways(minio_store.through(proxy.endpoint)).client(), threading.Event()
        assert get(("warm", "main/a")) == b"warm"
        proxy.rule = lambda request, body: answering.wait(60) and None
        try:
            waiting = {place: pool.submit(get, place) for place in expected}
            wait(waiting.values(), 0.5)
            assert get(("warm", "main/a")) == b"warm"
            assert not waiting["cold", "main/a"].done()
        finally:
            answering.set()
        assert {place: answer.result() for place, answer in waiting.items()} == expected


@pytest.mark.parametrize("job", [None, object()], ids=["no job", "a job"])
def test_a_job_s_reads_stay_off_the_loop_since_its_writes_may_hold_its_lock(lake, monkeypatch, job):
    monkeypatch.setattr(app, "answer", lambda request: threading.current_thread())
    request = mock.Mock(
        method="GET", key=b"main/a", query={}, files=mock.Mock(job=job), body=mock.Mock(size=0)
    )
    thread = asyncio.run(app.Gateway(lake.opened, {}, None)._answer(request, mock.AsyncMock()))
    assert (thread is threading.current_thread()) == (job is None)
