"""An object's headers, which a file keeps as xattrs, and the conditions that a request puts on them."""

import re
from collections.abc import Mapping

from werkzeug.http import http_date, parse_date, parse_etags

from lakefuse.gateway.errors import S3Error
from lakefuse.objects.model import Content, Entry, Xattrs, is_directory

MAX_METADATA = 8 << 10
_EMPTY_ETAG = '"d41d8cd98f00b204e9800998ecf8427e"'
KEPT_HEADERS = {
    "content-type": "user.mime_type",
    **{
        name: f"user.http.{name}"
        for name in (
            "cache-control",
            "content-disposition",
            "content-encoding",
            "content-language",
            "expires",
        )
    },
}

_METADATA = "x-amz-meta-"
_HEADER_OF = {xattr: name for name, xattr in KEPT_HEADERS.items()}
_DEFAULT_TYPE = "binary/octet-stream"
_SAYS_NOTHING = {"", _DEFAULT_TYPE, "application/octet-stream"}
"""Clients send these types unasked. Keeping them would make an equal file a change."""


def etag_of(data: object) -> str:
    """Clients take 32 hex digits for an MD5, so where that is not known it has a multipart upload's shape."""
    if not isinstance(data, Content) or not (data.size or data.etag):
        return _EMPTY_ETAG
    return f'"{data.etag}"' if data.etag else f'"{data.id[:16].hex()}-1"'


def xattrs_from(headers: Mapping[str, str]) -> Xattrs:
    kept = {KEPT_HEADERS[name]: value for name, value in headers.items() if name in KEPT_HEADERS}
    codings = kept.get(KEPT_HEADERS["content-encoding"], "").split(",")
    kept[KEPT_HEADERS["content-encoding"]] = ",".join(
        one for one in codings if one.strip() != "aws-chunked"
    ).strip()
    kept = {name: value for name, value in kept.items() if value not in _SAYS_NOTHING}
    for name, value in headers.items():
        if name.startswith(_METADATA):
            xattr = "user." + name.removeprefix(_METADATA)
            if xattr in _HEADER_OF or xattr.startswith("user.lakefuse.") or not 5 < len(xattr) <= 255:
                raise S3Error(
                    "InvalidArgument", f"{name} cannot be kept: its name is reserved, empty or too long"
                )
            kept[xattr] = value
    if sum(len(name) + len(value) for name, value in kept.items()) > MAX_METADATA:
        raise S3Error("MetadataTooLarge", f"an object's metadata is limited to {MAX_METADATA} bytes")
    return tuple(sorted((name.encode("latin-1"), value.encode("latin-1")) for name, value in kept.items()))


def headers_of(entry: Entry) -> dict[str, str]:
    default = "application/x-directory" if is_directory(entry) else _DEFAULT_TYPE
    headers = {"content-type": default, "accept-ranges": "bytes", **validators_of(entry)}
    missing, room = 0, MAX_METADATA
    for name, value in entry.xattrs:
        xattr, room = name.decode("latin-1"), room - len(name) - len(value)
        if room >= 0 and re.fullmatch(r"user\.[-\w!#$%&'*+.^`|~]+", xattr, re.ASCII) and fits_a_header(value):
            headers[_HEADER_OF.get(xattr, _METADATA + xattr.removeprefix("user."))] = value.decode("latin-1")
        else:
            missing += 1
    return headers | ({"x-amz-missing-meta": str(missing)} if missing else {})


def fits_a_header(value: bytes) -> bool:
    return value == value.strip() and not re.search(rb"[\x00-\x08\x0a-\x1f\x7f]", value)


def validators_of(entry: Entry) -> dict[str, str]:
    return {"etag": etag_of(entry.data), "last-modified": http_date(entry.mtime_ns // 10**9)}


def has_changed(entry: Entry, headers: Mapping[str, str], prefix: str = "") -> bool:
    """False where the client's copy is current. Raises where the client insists on another version."""
    etag, modified = etag_of(entry.data).strip('"'), entry.mtime_ns // 10**9

    def differs(by_etag: str, by_date: str) -> bool | None:
        if prefix + by_etag in headers:
            return not parse_etags(headers[prefix + by_etag]).contains_weak(etag)
        date = parse_date(headers.get(prefix + by_date))
        return None if date is None else modified > date.timestamp()

    if differs("if-match", "if-unmodified-since"):
        raise S3Error("PreconditionFailed", "the object is not the version that the request names")
    return differs("if-none-match", "if-modified-since") is not False
