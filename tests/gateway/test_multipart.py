import base64
import hashlib
import random
import zlib
from types import SimpleNamespace

import pytest

from lakefuse.fs.shared import SharedFiles
from lakefuse.gateway import multipart
from lakefuse.gateway.bodies import Body
from lakefuse.gateway.buckets import Bucket, Buckets
from lakefuse.gateway.errors import S3Error
from lakefuse.gateway.request import Request
from lakefuse.gateway.signatures import UNSIGNED
from tests.support.disks import size_of
from tests.support.gateway import refusal
from tests.support.sharing import interrupted

pytestmark = pytest.mark.slow

MIB = 1 << 20
DATA = random.Random(2).randbytes(11 * MIB + 7)
PARTS = [DATA[: 5 * MIB + 1], DATA[5 * MIB + 1 : 11 * MIB], DATA[11 * MIB :]]


def begin(s3, bucket, key="main/big", **more):
    at = {"Bucket": bucket, "Key": key}
    return at | {"UploadId": s3.create_multipart_upload(**at, **more)["UploadId"]}


def part(s3, upload, number, data):
    return {"PartNumber": number, "ETag": s3.upload_part(**upload, PartNumber=number, Body=data)["ETag"]}


def complete(s3, upload, parts, **more):
    return s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, **more)["ETag"]


def content_id(repo, path):
    return repo.call("content_id", f"@main/{path}")["content_id"]


def test_parts_split_between_gateways_that_are_killed_give_one_file(s3, bucket, owned, gateways, store):
    owned.write("main", {"local": DATA})
    first, second = gateways(store), gateways(store)
    upload = begin(first.client(), bucket, Metadata={"k": "v"})
    part(first.client(), upload, 3, b"a first try")
    parts = [part(one.client(), upload, at + 1, PARTS[at]) for at, one in enumerate([first, second, second])]
    first.kill()
    second.kill()
    assert "Contents" not in s3.list_objects_v2(Bucket=bucket, Prefix="main/")
    assert [one["Size"] for one in s3.list_parts(**upload)["Parts"]] == [len(one) for one in PARTS]
    owned.call("gc", grace="0")
    etag = f'"{hashlib.md5(b"".join(hashlib.md5(one).digest() for one in PARTS)).hexdigest()}-3"'
    assert complete(s3, upload, parts) == complete(s3, upload, parts) == etag
    assert "Uploads" not in s3.list_multipart_uploads(Bucket=bucket)
    owned.call("gc", grace="0")
    found = gateways(store).client().get_object(Bucket=bucket, Key="main/big")
    assert (found["ETag"], found["Metadata"], found["Body"].read()) == (etag, {"k": "v"}, DATA)
    owned.commit("main")
    assert content_id(owned, "big") == content_id(owned, "local")
    assert owned.call("fsck", read_data=True)["ok"]


@pytest.mark.parametrize("is_same_repo", [True, False])
def test_part_copies_give_the_same_content_id(s3, bucket, owned, lakes, store, is_same_repo):
    owned.commit_files("main", {"source": DATA})
    target = owned if is_same_repo else lakes(store=store).repo(f"{bucket}-2")
    upload, parts = begin(s3, target.path.name), []
    before = size_of(store)
    for number, span in enumerate([f"0-{6 * MIB - 1}", f"{6 * MIB}-{len(DATA) - 1}"], 1):
        source = {"CopySource": f"{bucket}/main/source", "CopySourceRange": f"bytes={span}"}
        copied = s3.upload_part_copy(**upload, PartNumber=number, **source)["CopyPartResult"]
        parts.append({"PartNumber": number, "ETag": copied["ETag"]})
    complete(s3, upload, parts)
    added = size_of(store) - before
    assert (added < MIB) == is_same_repo
    target.commit("main")
    assert content_id(target, "big") == content_id(owned, "source")
    assert target.files()["big"] == DATA


def test_a_wrong_completion_changes_nothing_and_can_be_put_right(s3, bucket):
    s3.put_object(Bucket=bucket, Key="main/big", Body=b"old")
    upload = begin(s3, bucket)
    one, two, three = part(s3, upload, 1, PARTS[0]), part(s3, upload, 2, b"2"), part(s3, upload, 3, b"3")

    def code(parts, **more):
        return refusal(complete, s3=s3, upload=upload, parts=parts, **more)[0]

    assert code([]) == "MalformedXML"
    assert code([one, two | {"ETag": three["ETag"]}]) == "InvalidPart"
    assert code([one, two | {"ChecksumCRC32": "AAAAAA=="}]) == "InvalidPart"
    assert code([two, one]) == "InvalidPartOrder"
    assert code([one, two, three]) == "EntityTooSmall"
    assert code([one, three], IfNoneMatch="*") == "PreconditionFailed"
    assert code([one, three], ChecksumCRC32="AAAAAA==") == "BadDigest"
    assert refusal(part, s3=s3, upload=upload, number=10_001, data=b"")[0] == "InvalidArgument"
    assert refusal(s3.list_parts, **upload | {"Key": "main/other"})[0] == "NoSuchUpload"
    assert s3.get_object(Bucket=bucket, Key="main/big")["Body"].read() == b"old"
    complete(
        s3,
        upload,
        [one, three],
        ChecksumCRC32=base64.b64encode(zlib.crc32(PARTS[0] + b"3").to_bytes(4)).decode(),
    )
    assert s3.get_object(Bucket=bucket, Key="main/big")["Body"].read() == PARTS[0] + b"3"


def test_uploads_are_listed_until_aborted_and_then_collected(s3, bucket, owned, store):
    uploads = [begin(s3, bucket, key) for key in ("main/a", "main/a", "main/d/b")]
    part(s3, uploads[2], 1, PARTS[0])
    pages = s3.get_paginator("list_multipart_uploads").paginate(
        Bucket=bucket, PaginationConfig={"PageSize": 1}
    )
    found = [(one["Key"], one["UploadId"]) for page in pages for one in page["Uploads"]]
    assert found == sorted((one["Key"], one["UploadId"]) for one in uploads)
    grouped = s3.list_multipart_uploads(Bucket=bucket, Prefix="main/", Delimiter="/")
    assert (len(grouped["Uploads"]), grouped["CommonPrefixes"]) == (2, [{"Prefix": "main/d/"}])
    s3.abort_multipart_upload(**uploads[2])
    assert refusal(part, s3=s3, upload=uploads[2], number=2, data=b"")[0] == "NoSuchUpload"
    assert owned.call("gc", grace="0")["bytes_freed"] >= 5 * MIB


def test_a_slow_completion_does_not_land_after_its_retry(s3, bucket, owned):
    upload = begin(s3, bucket)
    parts = [part(s3, upload, 1, b"1")]
    s3.put_object(Bucket=bucket, Key="main/other")
    text = f"<Done><Part><PartNumber>1</PartNumber><ETag>{parts[0]['ETag']}</ETag></Part></Done>"
    body = Body({}, SimpleNamespace(payload=UNSIGNED), iter([text.encode(), b""]).__next__)
    files, query = SharedFiles(owned.path.lake.opened), {"uploadId": upload["UploadId"]}
    files.catch_up(f"{bucket}/@main")
    slow = Request("POST", query, {}, body, files, Buckets({}), Bucket(bucket, bucket), b"main/big")

    def retry_and_replace():
        complete(s3, upload, parts)
        s3.put_object(Bucket=bucket, Key="main/big", Body=b"later")

    with interrupted(owned, "create", "/shared/", before=retry_and_replace), pytest.raises(S3Error):
        multipart.complete(slow)
    assert s3.get_object(Bucket=bucket, Key="main/big")["Body"].read() == b"later"
