"""Importing a bucket's prefix, on a real mount."""

import errno
import random

import pytest

from lakefuse.errors import NotFound
from tests.support.faults.proxy import Fault

LARGE = random.Random(3).randbytes(5_000_000)


@pytest.mark.parametrize("any_store", ["minio", "azurite", "gcs"], indirect=True)
def test_reads_are_pinned_to_the_version_that_was_listed(mounts, any_store):
    source = any_store.open()
    for key, data in {"a b+c%.csv": b"old", "gone": b"1", "d/large": LARGE}.items():
        source.put(key, data)
    mount = mounts(store=f"{any_store.url}-lake")
    repo = mount.repo()
    assert mount.call("import", "hr/@main/raw", url=any_store.url)["added"] == 3
    first = repo.commit("main")
    source.put("a b+c%.csv", b"new")
    source.delete("gone")
    for name in ("a b+c%.csv", "gone"):
        with pytest.raises(OSError) as failure:
            (repo / "@main/raw" / name).read_bytes()
        assert failure.value.errno == errno.EIO
        assert f"{any_store.url}/{name} " in mount.log

    mount.call("import", "hr/@main/raw", url=any_store.url)
    assert repo.status() == {"raw/a b+c%.csv": "modified", "raw/gone": "removed"}
    assert repo.files() == {"raw/a b+c%.csv": b"new", "raw/d/large": LARGE}
    with pytest.raises(OSError):
        (repo / f"@{first}/raw/a b+c%.csv").read_bytes()

    mount.call("import", "hr/@main/raw", url=any_store.url, copy=True)
    repo.commit("main")
    source.delete("d/large")
    mount.remount(empty_state=True)
    assert repo.files() == {"raw/a b+c%.csv": b"new", "raw/d/large": LARGE}


def test_keys_that_cannot_be_paths_are_reported(mounts, moto_server, moto_store):
    """MinIO itself refuses most of these keys."""
    client, prefix = moto_server.s3_client(), moto_store.url.rpartition("/")[2]
    for key in ("ok", "a//b", "../up", "both", "both/below", "marker/", "x" * 256):
        client.put_object(
            Bucket=moto_server.bucket, Key=f"{prefix}/{key}", Body=b"" if key[-1] == "/" else b"1"
        )
    mount = mounts()
    repo = mount.repo()
    answer = mount.call("import", "hr/@main", url=moto_store.url)
    assert {one["key"]: one["reason"] for one in answer["skipped"]} == {
        "a//b": "it has an empty name",
        "../up": "it has '..' as a name",
        "both": "other keys use it as a directory",
        "x" * 256: "it has a name of more than 255 bytes",
    }
    assert repo.status() == {"ok": "added", "both/below": "added", "marker": "added"}
    with pytest.raises(NotFound, match="holds no objects"):
        mount.call("import", "hr/@main", url=f"{moto_store.url}/ok")


@pytest.mark.slow
def test_an_import_reads_no_content_and_leaves_out_the_lake_itself(mounts, faulty):
    proxy, store = faulty
    store.open().put("data/a", b"1")
    mount = mounts(store=f"{store.url}/lake")
    repo = mount.repo()
    proxy.inject(Fault.UNAVAILABLE, path="/data/a")
    mount.call("import", "hr/@main", url=store.url)
    repo.commit("main")
    assert proxy.counts[Fault.UNAVAILABLE] == 0
    assert repo.files() == {"data/a": b"1"}
    assert proxy.counts[Fault.UNAVAILABLE] == 1
