"""Single objects. Expected answers are those of S3's API reference."""

import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from botocore.exceptions import ClientError

from tests.support.disks import size_of
from tests.support.gateway import refusal

DATA = random.Random(1).randbytes(3 << 20)


def read(s3, bucket, key, **more):
    return s3.get_object(Bucket=bucket, Key=key, **more)["Body"].read()


def keys(s3, bucket, prefix="main/"):
    return [one["Key"] for one in s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])]


@pytest.mark.slow
def test_buckets_are_repos(s3, bucket, owned):
    s3.create_bucket(Bucket=bucket)
    s3.head_bucket(Bucket=bucket)
    assert bucket in [one["Name"] for one in s3.list_buckets()["Buckets"]]
    assert s3.get_bucket_location(Bucket=bucket)["LocationConstraint"] is None
    assert owned.files() == {}
    for name in ("Upper", "a_b", "a..b", "a-", "192.0.2.1"):
        assert refusal(s3.create_bucket, Bucket=name)[0] == "InvalidBucketName"
    assert refusal(s3.get_object, Bucket="absent", Key="main/a") == (
        "NoSuchBucket",
        "there is no repo named absent",
    )


@pytest.mark.parametrize("size", [0, 1, 40_000, len(DATA)])
@pytest.mark.slow
def test_a_put_is_a_shared_staged_change(s3, bucket, owned, size):
    data, key = DATA[:size], "main/raw/a b+c%20é&<.bin"
    etag = f'"{hashlib.md5(data).hexdigest()}"'
    assert s3.put_object(Bucket=bucket, Key=key, Body=data)["ETag"] == etag
    assert read(s3, bucket, key) == read(s3, bucket, f"@{key}") == data
    assert s3.head_object(Bucket=bucket, Key=key)["ETag"] == etag
    assert [(one["path"], one["shared"]) for one in owned.query("main", "status")["changes"]] == [
        (key[5:], True)
    ]
    commit = owned.commit("main")
    assert owned.files() == {key[5:]: data}
    assert s3.head_object(Bucket=bucket, Key=f"{commit}/{key[5:]}")["ETag"] == etag


def test_uploading_equal_bytes_is_no_change(s3, bucket, owned):
    owned.commit_files("main", {"a": DATA})
    assert s3.head_object(Bucket=bucket, Key="main/a")["ETag"].endswith('-1"')
    s3.put_object(Bucket=bucket, Key="main/a", Body=DATA, ContentType="application/octet-stream")
    assert owned.status() == {}


def test_an_edit_elsewhere_changes_the_etag(s3, bucket, owned):
    old = s3.put_object(Bucket=bucket, Key="main/a", Body=b"one")["ETag"]
    owned.commit("main")
    with (owned / "@main/a").open("ab") as file:
        file.write(b"two")
    owned.commit("main")
    assert s3.list_objects_v2(Bucket=bucket, Prefix="main/")["Contents"][0]["ETag"] != old


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("2-4", b"234"),
        ("7-", b"789"),
        ("-2", b"89"),
        ("8-99", b"89"),
        ("-99", b"0123456789"),
        ("4-2", b"0123456789"),
    ],
)
def test_ranges(s3, bucket, given, expected):
    s3.put_object(Bucket=bucket, Key="main/a", Body=b"0123456789")
    assert read(s3, bucket, "main/a", Range=f"bytes={given}") == expected
    assert refusal(s3.get_object, Bucket=bucket, Key="main/a", Range="bytes=10-")[0] == "InvalidRange"


def test_conditions_on_a_read(s3, bucket):
    at = {"Bucket": bucket, "Key": "main/a"}
    etag = s3.put_object(**at, Body=b"1")["ETag"]
    time = s3.head_object(**at)["LastModified"]
    before = time - timedelta(seconds=1)
    assert refusal(s3.get_object, **at, IfMatch='"other"')[0] == "PreconditionFailed"
    assert refusal(s3.get_object, **at, IfUnmodifiedSince=before)[0] == "PreconditionFailed"
    assert refusal(s3.get_object, **at, IfNoneMatch=etag)[0] == "304"
    assert refusal(s3.get_object, **at, IfModifiedSince=time)[0] == "304"
    assert read(s3, bucket, "main/a", IfMatch=etag, IfUnmodifiedSince=before, IfModifiedSince=before) == b"1"


@pytest.mark.slow
def test_of_racing_conditional_writes_exactly_one_wins(s3, bucket, gateways, store):
    clients, at = [s3, gateways(store).client()], {"Bucket": bucket, "Key": "main/log/1.json"}

    def race(**condition):
        def put(number):
            try:
                s3 = clients[number % 2]
                return s3.put_object(**at, Body=repr((number, condition)), **condition)["ETag"]
            except ClientError as error:
                assert error.response["Error"]["Code"] == "PreconditionFailed"

        with ThreadPoolExecutor(8) as pool:
            [winner] = filter(None, pool.map(put, range(8)))
        assert s3.list_objects_v2(Bucket=bucket, Prefix="main/")["Contents"][0]["ETag"] == winner
        return winner

    assert refusal(s3.put_object, **at, IfMatch='"any"')[0] == "NoSuchKey"
    race(IfMatch=race(IfNoneMatch="*"))


def test_metadata_and_content_types_are_xattrs(s3, bucket, owned):
    at = {"Bucket": bucket, "Key": "main/a.csv"}
    s3.put_object(**at, ContentType="text/csv", CacheControl="no-cache", Metadata={"Source": "crm"})
    owned.commit("main")
    path = owned / "@main/a.csv"
    assert dict(path.stat().xattrs) == {
        b"user.mime_type": b"text/csv",
        b"user.http.cache-control": b"no-cache",
        b"user.source": b"crm",
    }
    path.set_xattr("user.note", b"one\r\nX-Injected: two")
    owned.commit("main")
    found = s3.head_object(Bucket=bucket, Key=f"{owned.head()}/a.csv")
    assert (found["ContentType"], found["Metadata"], found["MissingMeta"]) == (
        "text/csv",
        {"source": "crm"},
        1,
    )
    assert s3.get_object(**at, ResponseContentType="a/b")["ContentType"] == "a/b"
    assert refusal(s3.put_object, **at, Metadata={"lakefuse.commit": "m"})[0] == "InvalidArgument"
    assert refusal(s3.put_object, **at, Metadata={"big": "x" * 9000})[0] == "MetadataTooLarge"


def test_a_copy_within_a_repo_moves_no_data(s3, bucket, owned, store):
    etag = s3.put_object(Bucket=bucket, Key="main/a", Body=DATA, Metadata={"k": "v"})["ETag"]
    (owned / "@work").mkdir()
    before = size_of(store)
    for key in ("main/b", "work/dir/c"):
        copied = s3.copy_object(Bucket=bucket, Key=key, CopySource=f"{bucket}/main/a")
        found = s3.get_object(Bucket=bucket, Key=key)
        assert (copied["CopyObjectResult"]["ETag"], found["Metadata"]) == (etag, {"k": "v"})
        assert found["Body"].read() == DATA
    assert size_of(store) - before < 20_000


def test_copies_between_repos_and_onto_themselves(s3, bucket):
    s3.create_bucket(Bucket=f"{bucket}-2")
    etag = s3.put_object(Bucket=bucket, Key="main/a?b", Body=DATA, Metadata={"k": "v"})["ETag"]
    source = {"CopySource": {"Bucket": bucket, "Key": "main/a?b"}}
    assert s3.copy_object(Bucket=f"{bucket}-2", Key="main/b", **source)["CopyObjectResult"]["ETag"] == etag
    assert read(s3, f"{bucket}-2", "main/b") == DATA
    itself = {"Bucket": bucket, "Key": "main/a?b", **source}
    assert refusal(s3.copy_object, **itself)[0] == "InvalidRequest"
    itself |= {"MetadataDirective": "REPLACE", "Metadata": {"new": "1"}}
    assert refusal(s3.copy_object, **itself, CopySourceIfMatch='"other"')[0] == "PreconditionFailed"
    s3.copy_object(**itself, CopySourceIfMatch=etag)
    assert s3.head_object(Bucket=bucket, Key="main/a?b")["Metadata"] == {"new": "1"}


def test_a_prefix_goes_with_its_last_key_and_a_marker_takes_nothing_with_it(s3, bucket, owned):
    for key in ("main/", "main/empty/", "main/a/b/c", "main/a/d"):
        s3.put_object(Bucket=bucket, Key=key)
    assert keys(s3, bucket) == ["main/a/b/c", "main/a/d", "main/empty/"]
    assert s3.head_object(Bucket=bucket, Key="main/a/")["ContentLength"] == 0
    assert refusal(s3.get_object, Bucket=bucket, Key="main/a")[0] == "NoSuchKey"
    for key in ("main/", "main/a/", "main/a", "main/a/d/", "main/a/d/e", "main/never/there", "main/a/b/c"):
        s3.delete_object(Bucket=bucket, Key=key)
    assert keys(s3, bucket) == ["main/a/d", "main/empty/"]
    wanted = ["main/a/d", "main/empty/", "main/absent", "main~0/x"]
    answer = s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in wanted]})
    assert [one["Key"] for one in answer["Deleted"]] == wanted[:3]
    assert [(one["Key"], one["Code"]) for one in answer["Errors"]] == [("main~0/x", "AccessDenied")]
    assert (keys(s3, bucket), owned.status()) == ([], {})


@pytest.mark.parametrize(
    "key",
    [
        "main//a",
        "main/a/../b",
        "main/./a",
        "main/" + "x" * 256,
        "main/file/below",
        "main/dir",
        "main/full/",
        "main",
        "@/a",
    ],
)
@pytest.mark.slow
def test_a_key_that_cannot_be_a_path_is_refused_by_name(s3, bucket, owned, key):
    owned.commit_files("main", {"file": "1", "dir/a": "2"})
    s3.head_object(Bucket=bucket, Key="main/file")
    code, message = refusal(s3.put_object, Bucket=bucket, Key=key, Body=b"x")
    assert code == "InvalidArgument" and key in message
    assert owned.status() == {}


def test_a_misspelt_ref_makes_no_branch(s3, bucket, owned):
    for key in ("mian/a", "mian/"):
        assert "mian" in refusal(s3.put_object, Bucket=bucket, Key=key)[1]
    assert owned.path.names() == ["@main", "history"]


@pytest.mark.slow
def test_control_files_are_objects(s3, bucket):
    def act(ref, action, value):
        s3.put_object(Bucket=bucket, Key=f"{ref}/.lakefuse/{action}", Body=value)

    act("main", "branch", "work")
    s3.put_object(Bucket=bucket, Key="work/a", Body=b"1")
    act("work", "commit", "x" * 1024)
    act("main", "merge", json.dumps({"source": "work", "message": "Promote"}))
    log = json.loads(read(s3, bucket, "main/.lakefuse/log.json"))["commits"]
    assert [one["message"] for one in log[:2]] == ["Promote", "x" * 1024]
    assert log[0]["committer"].startswith("etl@")
    assert read(s3, bucket, "main/a") == b"1"
    assert "nothing to commit" in refusal(act, ref="work", action="commit", value="Again")[1]


def test_what_is_not_implemented_says_so_and_changes_nothing(s3, bucket):
    at = {"Bucket": bucket, "Key": "main/a"}
    s3.put_object(**at, Body=b"kept")
    asked = [
        refusal(s3.delete_bucket, Bucket=bucket),
        refusal(s3.list_object_versions, Bucket=bucket),
        refusal(s3.get_bucket_policy, Bucket=bucket),
        refusal(s3.put_object_tagging, **at, Tagging={"TagSet": []}),
        refusal(s3.delete_object_tagging, **at),
        refusal(s3.delete_object, **at, VersionId="3"),
        refusal(s3.put_object, **at, ACL="public-read"),
        refusal(s3.put_object, **at, ServerSideEncryption="AES256"),
    ]
    assert {code for code, _ in asked} == {"NotImplemented"}
    assert read(s3, bucket, "main/a") == b"kept"


@pytest.mark.slow
def test_a_bucket_can_be_one_ref_and_a_gateway_read_only(s3, bucket, gateways, store):
    s3.put_object(Bucket=bucket, Key="main/d/a", Body=b"1")
    other = gateways(store, "--bucket", f"prod={bucket}/@main", "--read-only").client()
    assert (keys(other, "prod", ""), read(other, "prod", "d/a")) == (["d/a"], b"1")
    assert "prod" in [one["Name"] for one in other.list_buckets()["Buckets"]]
    assert refusal(other.put_object, Bucket="prod", Key="b")[0] == "AccessDenied"
    assert refusal(other.create_bucket, Bucket="new")[0] == "AccessDenied"


def test_a_write_to_a_link_changes_no_other_key(s3, bucket, owned):
    owned.write("main", {"a": "1", "b": "2"})
    for name in "ab":
        (owned / f"@main/to-{name}").symlink_to(name)
    owned.act("main", "share", ".")
    assert len(keys(s3, bucket)) == 4
    s3.put_object(Bucket=bucket, Key="main/to-a", Body=b"3")
    s3.copy_object(Bucket=bucket, Key="main/to-b", CopySource=f"{bucket}/main/b", MetadataDirective="REPLACE")
    s3.delete_object(Bucket=bucket, Key="main/b")
    assert [read(s3, bucket, f"main/{name}") for name in ("a", "to-a", "to-b")] == [b"1", b"3", b"2"]


def test_a_condition_on_a_link_is_about_the_object_that_its_key_shows(s3, bucket, owned):
    owned.write("main", {"a": "1"})
    for name, target in {"put": "a", "delete": "a", "dangling": "nothing"}.items():
        (owned / f"@main/{name}").symlink_to(target)
    owned.act("main", "share", ".")
    put, delete, dangling = (
        {"Bucket": bucket, "Key": f"main/{one}"} for one in ("put", "delete", "dangling")
    )
    etag, of_nothing = s3.head_object(**put)["ETag"], '"d41d8cd98f00b204e9800998ecf8427e"'
    for call, at in ((s3.put_object, put), (s3.delete_object, delete)):
        assert refusal(call, **at, IfMatch=of_nothing)[0] == "PreconditionFailed"
        call(**at, IfMatch=etag)
    assert refusal(s3.put_object, **dangling, IfMatch=etag)[0] == "NoSuchKey"
    s3.put_object(**dangling, IfNoneMatch="*", Body=b"2")
    found = {key: read(s3, bucket, key) for key in keys(s3, bucket)}
    assert found == {"main/a": b"1", "main/dangling": b"2", "main/put": b""}


def test_a_copy_to_another_key_of_the_same_file_fails_since_a_move_would_then_delete_it(s3, bucket):
    s3.put_object(Bucket=bucket, Key="main/a", Body=b"1")
    at = {"Bucket": bucket, "Key": "@main/a"}
    upload = {"UploadId": s3.create_multipart_upload(**at)["UploadId"], "PartNumber": 1}
    for copy, more in ((s3.copy_object, {"MetadataDirective": "REPLACE"}), (s3.upload_part_copy, upload)):
        assert "two keys of one file" in refusal(copy, **at, **more, CopySource=f"{bucket}/main/a")[1]
        copy(**at, **more, CopySource=f"{bucket}/@main/a")
