"""Listing buckets, and the objects in one."""

import base64
from itertools import islice

from starlette.responses import Response

from lakefuse.gateway.attributes import etag_of
from lakefuse.gateway.documents import Xml, elements, escape, reply, timestamp
from lakefuse.gateway.errors import S3Error
from lakefuse.gateway.request import Request
from lakefuse.gateway.walk import Walk

_KEYS_OF_A_PROBE = 2
"""To learn whether a directory exists, s3fs and Arrow ask for one key, and Hadoop for two."""


def list_buckets(request: Request) -> Response:
    repos = {one.name: one for one in request.files.list("") if one.kind == "directory"}
    named = {name: repos[one.repo] for name, one in request.buckets.named.items() if one.repo in repos}
    prefix, after = request.query.get("prefix", ""), request.query.get("continuation-token", "")
    found = sorted(one for one in (repos | named).items() if one[0].startswith(prefix) and one[0] > after)
    page = found[: request.number("max-buckets", len(found))]
    buckets = [elements(Name=name, CreationDate=timestamp(info.mtime_ns)) for name, info in page]
    token = page[-1][0] if 0 < len(page) < len(found) else None
    content = elements(Owner=request.owner, Buckets=elements(Bucket=buckets), ContinuationToken=token)
    return reply("ListAllMyBucketsResult", content)


def list_objects(request: Request) -> Response:
    query, is_second = request.query, request.query.get("list-type") == "2"
    encoding, shown = query.get("encoding-type"), request.shown
    if encoding not in (None, "url"):
        raise S3Error("InvalidArgument", "the only encoding-type is url")

    def echoed(name: str) -> str | None:
        return shown(request.bytes_of(name)) or None

    token = query.get("continuation-token")
    after = _resumed(token) if token else request.bytes_of("start-after" if is_second else "marker")
    limit = request.page_size("max-keys")
    prefix, delimiter = request.bytes_of("prefix"), request.bytes_of("delimiter")
    is_probe = limit <= _KEYS_OF_A_PROBE and not token
    walk = Walk(request.files, request.bucket, prefix, delimiter, after, is_probe=is_probe)
    page = list(islice(walk, limit + 1 if limit else 0))
    is_truncated, page = len(page) > limit, page[:limit]
    last = page[-1][0] if is_truncated else None
    if is_second:
        paging = elements(
            KeyCount=len(page), StartAfter=echoed("start-after"), ContinuationToken=token,
            NextContinuationToken=last and base64.urlsafe_b64encode(last).decode(),
        )  # fmt: skip
    else:
        paging = elements(Marker=echoed("marker") or "", NextMarker=last and shown(last))
    owner = "" if is_second and query.get("fetch-owner") != "true" else elements(Owner=request.owner)
    contents = "".join(
        f"<Contents><Key>{escape(shown(key))}</Key><LastModified>{timestamp(info.mtime_ns)}</LastModified>"
        f"<ETag>{etag_of(info.content)}</ETag><Size>{info.size if info.kind == 'file' else 0}</Size>{owner}"
        "<StorageClass>STANDARD</StorageClass></Contents>"
        for key, info in page
        if info is not None
    )
    head = elements(
        Name=request.bucket.name, Prefix=echoed("prefix") or "", Delimiter=echoed("delimiter"), MaxKeys=limit,
        EncodingType=encoding, IsTruncated=is_truncated,
    )  # fmt: skip
    prefixes = elements(CommonPrefixes=[elements(Prefix=shown(key)) for key, info in page if info is None])
    return reply("ListBucketResult", Xml(head + paging + contents + prefixes))


def _resumed(token: str) -> bytes:
    try:
        return base64.b64decode(token, b"-_", validate=True)
    except ValueError:
        raise S3Error("InvalidArgument", "the continuation token is not one that a listing gave") from None
