"""Signatures and checksums. The chunked requests are the examples in S3's API reference."""

import http.client
import socket
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from lakefuse.caller import Caller
from lakefuse.gateway.bodies import Body
from lakefuse.gateway.errors import S3Error
from lakefuse.gateway.keys import Key
from lakefuse.gateway.signatures import verify
from tests.support.gateway import certificate, refusal, s3_client

EXAMPLE_KEY = Key("AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", Caller.current())
PLAIN = (
    {"content-length": "66824", "x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"},
    "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9",
    "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
    "0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
    "b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9",
    "",
)
TRAILED = (
    {
        "x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER",
        "x-amz-trailer": "x-amz-checksum-crc32c",
    },
    "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e",
    "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
    "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
    "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
    "x-amz-checksum-crc32c:sOO8/Q==\r\n"
    "x-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n",
)


@pytest.mark.parametrize("example", [PLAIN, TRAILED], ids=["plain", "trailer"])
def test_signed_chunks_are_read_and_any_change_is_refused(example, monkeypatch):
    more, seed, *signatures, trailer = example
    headers = {
        "content-encoding": "aws-chunked", "host": "s3.amazonaws.com", "x-amz-date": "20130524T000000Z",
        "x-amz-decoded-content-length": "66560", "x-amz-storage-class": "REDUCED_REDUNDANCY", **more,
    }  # fmt: skip
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={EXAMPLE_KEY.id}/20130524/us-east-1/s3/aws4_request,"
        f"SignedHeaders={';'.join(sorted(headers))},Signature={seed}"
    )
    chunks = [
        f"{size:x};chunk-signature={signature}\r\n{'a' * size}{'' if size else trailer}\r\n".encode()
        for size, signature in zip((65536, 1024, 0), signatures, strict=True)
    ]
    monkeypatch.setattr(time, "time", datetime(2013, 5, 24, tzinfo=UTC).timestamp)

    def read(sent):
        signer = verify("PUT", b"/examplebucket/chunkObject.txt", [], headers, {EXAMPLE_KEY.id: EXAMPLE_KEY})
        blocks = (sent[at : at + 1000] for at in range(0, len(sent), 1000))
        return Body(headers, signer, lambda: next(blocks, b"")).read(1 << 20)

    whole = b"".join(chunks)
    assert read(whole) == b"a" * 66560
    changed = [
        whole.replace(b"aaa", b"aba", 1),
        chunks[1] + chunks[0] + chunks[2],
        chunks[0] + chunks[2],
        whole[:500],
    ]
    for sent in [
        *changed,
        *([whole.replace(b"sOO8", b"sOO9"), whole.replace(trailer.encode(), b"")] if trailer else []),
    ]:
        with pytest.raises(S3Error):
            read(sent)


def send(gateway, path, body, headers=(), *, sent=None, added=(), method="PUT"):
    """Sign one body with botocore, and perhaps send another. Returns the status and the text."""
    request = AWSRequest(method, gateway.url + path, dict(headers), body)
    S3SigV4Auth(Credentials(gateway.key, gateway.secret), "s3", "us-east-1").add_auth(request)
    connection = http.client.HTTPConnection(urlsplit(gateway.url).netloc, timeout=30)
    connection.request(method, path, body if sent is None else sent, {**request.headers, **dict(added)})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"sent": b"987654321"}, "XAmzContentSHA256Mismatch"),
        ({"added": {"x-amz-copy-source": "other/main/a"}}, "AccessDenied"),
        ({"headers": {"content-md5": "1B2M2Y8AsgTpgAmY7PhCfg=="}}, "BadDigest"),
        ({"headers": {"content-md5": "nonsense"}}, "InvalidDigest"),
        ({"headers": {"x-amz-checksum-crc32": "AAAAAA=="}}, "BadDigest"),
        ({"headers": {"x-amz-checksum-crc64nvme": "AAAAAAAAAAA="}}, "BadDigest"),
        ({"headers": {"x-amz-checksum-unheard-of": "AAAA"}}, "NotImplemented"),
        ({"headers": {"padding": "x" * 40_000}}, "RequestHeaderSectionTooLarge"),
        ({"added": {"content-length": str(6 << 30)}}, "EntityTooLarge"),
        ({"added": {"authorization": "AWS key:signature"}}, "NotImplemented"),
        ({"added": {"authorization": "AWS4-HMAC-SHA256 nonsense"}}, "AuthorizationHeaderMalformed"),
    ],
)
@pytest.mark.slow
def test_a_request_that_is_not_as_promised_stages_nothing(gateway, s3, bucket, changes, code):
    if "authorization" in changes.get("added", ()):
        changes = {"added": {"Authorization": changes["added"]["authorization"]}}
    assert f"<Code>{code}</Code>" in send(gateway, f"/{bucket}/main/a", b"123456789", **changes)[1]
    assert "Contents" not in s3.list_objects_v2(Bucket=bucket, Prefix="main/")


@pytest.mark.parametrize(
    ("name", "check"), [("crc32", "y/Q5Jg=="), ("crc32c", "4waSgw=="), ("crc64nvme", "rosUhgp5mIg=")]
)
def test_the_published_check_values_pass(gateway, bucket, name, check):
    assert send(gateway, f"/{bucket}/main/a", b"123456789", {f"x-amz-checksum-{name}": check}) == (200, "")


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (
            b'<!DOCTYPE d [<!ENTITY a "main/a">]><Delete><Object><Key>&a;</Key></Object></Delete>',
            "MalformedXML",
        ),
        (b"<Delete>" + b"<Object><Key>main/a</Key></Object>" * 1001 + b"</Delete>", "MalformedXML"),
        (b" " * (5 << 20), "MaxMessageLengthExceeded"),
    ],
    ids=["entity", "keys", "size"],
)
def test_xml_has_limits(gateway, bucket, body, code):
    assert f"<Code>{code}</Code>" in send(gateway, f"/{bucket}?delete", body, method="POST")[1]


def test_wrong_unknown_and_old_signatures(gateway, monkeypatch):
    assert refusal(s3_client(gateway.url, "spark", "wrong").list_buckets)[0] == "SignatureDoesNotMatch"
    assert refusal(s3_client(gateway.url, "nobody", "wrong").list_buckets)[0] == "InvalidAccessKeyId"
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2020, 1, 1))
    assert refusal(gateway.client().list_buckets)[0] == "RequestTimeTooSkewed"


def test_presigned_urls(gateway, s3, bucket, monkeypatch):
    def fetch(url, data=None):
        request = urllib.request.Request(url, data, method="PUT" if data else "GET")
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
        except urllib.error.HTTPError as error:
            return error.code

    at = {"Bucket": bucket, "Key": "main/a b"}
    fetch(s3.generate_presigned_url("put_object", at), b"data")
    url = s3.generate_presigned_url("get_object", at, 600)
    assert fetch(url) == b"data"
    assert fetch(url.replace("a%20b", "other")) == fetch(url.replace("=600", "=601")) == 403
    assert fetch(url, b"new") == fetch(url.partition("?")[0]) == 403
    assert fetch(gateway.client(signature_version="s3").generate_presigned_url("get_object", at)) == 501
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2020, 1, 1))
    assert fetch(s3.generate_presigned_url("get_object", at, 600)) == 403
    assert url.rpartition("=")[2] not in gateway.log


@pytest.mark.slow
def test_tls_with_unsigned_chunks_and_a_trailer(gateways, store, bucket, tmp_path):
    cert, key = certificate(tmp_path / "gateway")
    s3, data = gateways(store, "--tls-cert", cert, "--tls-key", key).client(verify=str(cert)), bytes(3 << 20)
    assert "ChecksumCRC32" in s3.put_object(Bucket=bucket, Key="main/a", Body=data)
    found = s3.get_object(Bucket=bucket, Key="main/a")
    assert "ContentEncoding" not in found and found["Body"].read() == data


@pytest.mark.slow
def test_headers_without_end_are_cut_off(connection):
    connection.sendall(b"GET / HTTP/1.1\r\npadding: " + b"x" * (64 << 10))
    assert connection.recv(100).startswith(b"HTTP/1.1 400 ")


def by_hand(connection, method, url, rest):
    """The status and the body of the answer. `rest` follows the Host header, in the same packet."""
    url = urlsplit(url)
    connection.sendall(f"{method} {url.path}?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\n".encode() + rest)
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, reply.read()


@pytest.fixture
def connection(gateway):
    address = urlsplit(gateway.url)
    with socket.create_connection((address.hostname, address.port), timeout=20) as connection:
        yield connection


@pytest.mark.parametrize("data", [b"data", b"data" * 300_000], ids=["short", "long"])
def test_an_offer_of_http_2_loses_no_body(s3, bucket, connection, data):
    """Java's own client and `curl --http2` make one with each request."""
    at = {"Bucket": bucket, "Key": "main/a"}
    put, get = (s3.generate_presigned_url(call, at) for call in ("put_object", "get_object"))
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    rest = b"Content-Length: %d\r\n\r\n%b" % (len(data), data)
    assert by_hand(connection, "PUT", put, offer + rest) == (200, b"")
    assert by_hand(connection, "GET", get, offer + b"\r\n") == (200, data)


def test_a_trailer_is_no_header(s3, bucket, connection):
    s3.put_object(Bucket=bucket, Key="main/a", Body=b"data")
    url = s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "main/a"})
    rest = b"Transfer-Encoding: chunked\r\n\r\n0\r\nRange: bytes=0-0\r\n\r\n"
    assert by_hand(connection, "GET", url, rest) == (200, b"data")
