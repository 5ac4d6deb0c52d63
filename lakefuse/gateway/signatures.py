"""Signature version 4, in a header or in a presigned URL."""

import hmac
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote

from werkzeug.http import parse_date

from lakefuse.gateway.errors import S3Error, not_implemented
from lakefuse.gateway.keys import Key

ALGORITHM = "AWS4-HMAC-SHA256"
UNSIGNED = "UNSIGNED-PAYLOAD"
MAX_SKEW_SECONDS = 15 * 60
MAX_PRESIGNED_SECONDS = 7 * 24 * 3600

_CREDENTIAL = re.compile(r"([^/]+)/((\d{8})/[^/]*/s3/aws4_request)")
_BLANKS = re.compile("[ \t]+")
_PRESIGNED = ("Credential", "SignedHeaders", "Signature", "Date", "Expires")


@dataclass
class Signer:
    """A request's signature, from which those of its chunks and its trailer follow in a chain."""

    key: Key
    payload: str
    """The body's SHA-256, or the name of the way in which it is sent."""
    _stamp: str
    _scope: str
    _secret: bytes = field(repr=False)
    _previous: str = field(repr=False, default="")

    def check(self, given: str, kind: str, *hashes: str) -> None:
        lines = (ALGORITHM + kind, self._stamp, self._scope, *filter(None, (self._previous, *hashes)))
        self._previous = hmac.digest(self._secret, _bytes("\n".join(lines)), "sha256").hex()
        if not hmac.compare_digest(self._previous.encode(), _bytes(given)):
            raise S3Error("SignatureDoesNotMatch", "the signature is wrong: check the secret key")


def verify(
    method: str,
    path: bytes,
    query: list[tuple[str, str]],
    headers: Mapping[str, str],
    keys: Mapping[str, Key],
) -> Signer:
    """`path` and `query` have had their percent signs decoded."""
    fields = _presigned_fields(dict(query)) or _header_fields(headers)
    credential = _CREDENTIAL.fullmatch(fields["Credential"])
    if credential is None or not fields["Date"].startswith(credential[3]):
        raise _malformed(fields, "the credential is not KEY/DATE/REGION/s3/aws4_request, with today's date")
    key, scope = keys.get(credential[1]), credential[2]
    if key is None:
        raise S3Error("InvalidAccessKeyId", "this gateway has no key with that id")
    _check_time(fields)
    signed = fields["SignedHeaders"].split(";")
    # Or whoever saw one request could add a header that changes what it does.
    if unsigned := {"host", *(name for name in headers if name.startswith("x-amz-"))}.difference(signed):
        raise S3Error("AccessDenied", f"these headers must be signed: {', '.join(sorted(unsigned))}")
    payload = headers.get("x-amz-content-sha256", UNSIGNED if "Expires" in fields else None)
    if payload is None:
        raise S3Error("InvalidRequest", "the header x-amz-content-sha256 is missing")
    pairs = sorted((_quoted(name), _quoted(value)) for name, value in query if name != "X-Amz-Signature")
    canonical = [
        method,
        quote(path),
        "&".join(map("=".join, pairs)),
        *(f"{name}:{_BLANKS.sub(' ', headers.get(name, ''))}" for name in signed),
        "",
        fields["SignedHeaders"],
        UNSIGNED if "Expires" in fields else payload,
    ]
    signer = Signer(key, payload, fields["Date"], scope, _signing_key(key.secret, scope))
    signer.check(fields["Signature"], "", sha256(_bytes("\n".join(canonical))).hexdigest())
    return signer


def _presigned_fields(query: dict[str, str]) -> dict[str, str] | None:
    if "AWSAccessKeyId" in query or query.get("X-Amz-Algorithm", ALGORITHM) != ALGORITHM:
        raise _other_version()
    if "X-Amz-Algorithm" not in query:
        return None
    fields = {name: query.get(f"X-Amz-{name}", "") for name in _PRESIGNED}
    if not all(fields.values()) or not all(value.isascii() for value in fields.values()):
        raise _malformed(fields, f"a presigned URL needs X-Amz-{', X-Amz-'.join(_PRESIGNED)}")
    return fields


def _header_fields(headers: Mapping[str, str]) -> dict[str, str]:
    algorithm, _, rest = headers.get("authorization", "").partition(" ")
    if not algorithm:
        raise S3Error("AccessDenied", "the request is not signed: give your client an access key")
    if algorithm != ALGORITHM:
        raise _other_version()
    given = dict(part.strip().partition("=")[::2] for part in rest.split(","))
    fields = {name: given.get(name, "") for name in _PRESIGNED[:3]}
    if not all(fields.values()):
        raise _malformed(fields, "the Authorization header needs Credential, SignedHeaders and Signature")
    date = parse_date(headers.get("date"))
    fields["Date"] = headers.get("x-amz-date", f"{date:%Y%m%dT%H%M%SZ}" if date else "")
    return fields


def _check_time(fields: dict[str, str]) -> None:
    try:
        age = time.time() - datetime.fromisoformat(fields["Date"]).timestamp()
        lifetime = int(fields["Expires"]) if "Expires" in fields else None
    except (ValueError, OverflowError):
        raise _malformed(fields, "the request's date or lifetime cannot be read") from None
    if lifetime is not None and lifetime > MAX_PRESIGNED_SECONDS:
        raise _malformed(fields, f"a presigned URL can last {MAX_PRESIGNED_SECONDS} seconds at most")
    if lifetime is not None and age > lifetime:
        raise S3Error("AccessDenied", "the presigned URL has expired")
    if age < -MAX_SKEW_SECONDS or (lifetime is None and age > MAX_SKEW_SECONDS):
        raise S3Error(
            "RequestTimeTooSkewed", f"your clock and the gateway's are {abs(age):.0f} seconds apart"
        )


def _malformed(fields: dict[str, str], message: str) -> S3Error:
    is_presigned = "Expires" in fields
    return S3Error(
        "AuthorizationQueryParametersError" if is_presigned else "AuthorizationHeaderMalformed", message
    )


def _other_version() -> S3Error:
    return not_implemented('signatures other than version 4 (in boto3, set signature_version="s3v4")')


@lru_cache(maxsize=256)
def _signing_key(secret: str, scope: str) -> bytes:
    key = b"AWS4" + secret.encode()
    for step in scope.split("/"):
        key = hmac.digest(key, _bytes(step), "sha256")
    return key


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="surrogateescape")


def _bytes(text: str) -> bytes:
    """Headers arrive as Latin-1, which gives back their bytes."""
    return text.encode("latin-1")
