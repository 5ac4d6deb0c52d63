"""Amazon S3, and servers that speak its API.

This uses botocore, the client inside boto3, which spares a mount the import of the transfer manager.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

import urllib3.exceptions
from botocore import exceptions
from botocore.parsers import ResponseParserError

from lakefuse.errors import NoSpace, StoreError
from lakefuse.storage import remote, s3_lifecycle, s3_settings
from lakefuse.storage.base import Archived, Listed, MissingKey
from lakefuse.storage.probe import UnsafeStore
from lakefuse.storage.remote import (
    BadCredentials,
    ConditionFailed,
    ListingPage,
    MissingBucket,
    StoreDenied,
    Transient,
)
from lakefuse.storage.s3_direct import DirectRequests

_CREDENTIALS_HINT = (
    "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; "
    "for a public bucket, set AWS_SKIP_SIGNATURE=true"
)
_DENIED_HINT = f"{StoreDenied.hint}; some buckets also need AWS_REQUEST_PAYER or AWS_SERVER_SIDE_ENCRYPTION"
_BAD_CREDENTIALS = {
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "InvalidTokenId",
    "TokenRefreshRequired",
}
_TRANSIENT = {
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
    "XAmzContentSHA256Mismatch",
}
_NO_CREDENTIALS = (
    exceptions.CredentialRetrievalError,
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)
_BROKEN_TRANSFER = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
    ElementTree.ParseError,
    ResponseParserError,
)
_SMALL_WRITE = 2**20


class S3Storage(remote.RemoteStorage):
    def __init__(self, url: str, endpoint_url: str | None = None, profile: str | None = None) -> None:
        super().__init__(url)
        self._target = {"Bucket": self._bucket, **s3_settings.payer()}
        self._encryption = s3_settings.encryption()
        self._needs_md5 = self._is_versioned = False
        try:
            self._credentials = s3_settings.signer(profile)
            self._client = s3_settings.connect(endpoint_url, self._credentials, profile)
        except (exceptions.BotoCoreError, ValueError) as error:
            if isinstance(error, _NO_CREDENTIALS):
                raise self._no_credentials(error) from error
            raise StoreError(
                f"cannot set up S3: {error}", hint="check the AWS_* variables and ~/.aws/config"
            ) from error
        self._client.meta.events.register_last("before-call.s3.PutObject", _tune_write)
        # With the wildcard it comes before botocore's own search for an error, which parses the whole page.
        self._client.meta.events.register("before-parse.*.ListObjectsV2", _keep_listing_raw)
        self._client.meta.events.register(
            "after-call.s3", lambda http_response, **_: self._saw_reply(http_response.headers)
        )
        self._direct = DirectRequests(self._client, self._saw_reply)

    def _read(self, name: str, start: int, length: int | None, version: str | None) -> bytes | memoryview:
        options = {}
        if start or length is not None:
            options["Range"] = f"bytes={start}-{'' if length is None else start + length - 1}"
        if version is not None:
            options["IfMatch"] = f'"{version}"'
        elif (found := self._direct.read(name, options.get("Range"))) is not None:
            return found
        reply = self._client.get_object(**self._target, Key=name, **options)
        body = reply["Body"]
        try:
            # Some servers ignore If-Match, and some ignore Range.
            if version is not None and reply.get("ETag", "").strip('"') != version:
                raise ConditionFailed
            data: bytes = body.read()
        except BaseException:
            body.close()
            raise
        return data if "ContentRange" in reply else data[start:]

    def _write(self, name: str, data: bytes | memoryview, if_absent: bool) -> None:
        options = {**self._encryption, "IfNoneMatch": "*"} if if_absent else {**self._encryption}
        if not self._needs_md5 and self._direct.write(
            name, data, {"If-None-Match": "*"} if if_absent else {}
        ):
            return
        if self._needs_md5:
            options["ContentMD5"] = base64.b64encode(
                hashlib.md5(data, usedforsecurity=False).digest()
            ).decode()
        reply = self._client.put_object(**self._target, Key=name, Body=bytes(data), **options)
        if "ETag" not in reply:
            raise Transient("it did not confirm the write")

    def _page(self, prefix: str, token: str | None) -> ListingPage:
        resume = {"ContinuationToken": token} if token else {}
        reply = self._client.list_objects_v2(**self._target, Prefix=prefix, EncodingType="url", **resume)
        return parse_listing(reply["RawListing"], self._prefix)

    def _remove(self, name: str) -> None:
        if not self._direct.delete(name):
            self._client.delete_object(**self._target, Key=name)

    def _saw_reply(self, headers: Mapping[str, str]) -> None:
        super()._saw_reply(headers)
        self._is_versioned |= headers.get("x-amz-version-id", "null") != "null"

    @property
    def keeps_deleted(self) -> bool:
        return self._is_versioned

    def warnings(self) -> Sequence[str]:
        def ask() -> Any:
            try:
                return self._client.get_bucket_lifecycle_configuration(Bucket=self._bucket).get("Rules", [])
            except exceptions.ClientError as error:
                if error.response.get("Error", {}).get("Code") != "NoSuchLifecycleConfiguration":
                    raise
                return []

        rules = None
        with suppress(StoreError):
            rules = self._persist("", ask)
        return list(s3_lifecycle.warnings(rules, self._prefix, self._is_versioned))

    def _renew_credentials(self) -> None:
        if self._credentials is not None:
            self._credentials.renew()

    def _translate(self, error: Exception, where: str) -> Exception | None:
        if isinstance(error, exceptions.ClientError):
            return self._refusal(error.response, where)
        if isinstance(error, _NO_CREDENTIALS):
            return self._no_credentials(error)
        if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
            return StoreError(
                f"the certificate of {self._client.meta.endpoint_url} is not trusted",
                hint="name its authority's certificate in AWS_CA_BUNDLE",
            )
        if isinstance(error, _BROKEN_TRANSFER):
            return Transient(str(error))
        if isinstance(error, exceptions.BotoCoreError):
            return StoreError(f"cannot ask for {where}: {error}")
        return None

    def _refusal(self, reply: dict[str, Any], where: str) -> Exception:
        code, message = (reply.get("Error", {}).get(field) or "" for field in ("Code", "Message"))
        if code == "NoSuchKey":
            return MissingKey(f"{where} does not exist")
        if code in ("NoSuchBucket", "InvalidBucketName"):
            return MissingBucket(f"there is no bucket '{self._bucket}' at {self._client.meta.endpoint_url}")
        if code in _BAD_CREDENTIALS:
            return BadCredentials(
                f"the server of {self.url} rejects the credentials ({code})", hint=_CREDENTIALS_HINT
            )
        if code == "InvalidObjectState":
            return Archived(where)
        if code == "MissingContentMD5" or (code == "InvalidRequest" and "Content-MD5" in message):
            # Object Lock wants a checksum with each write. Other buckets are spared its cost.
            self._needs_md5 = True
            return Transient(f"it answers {code}: {message}")
        if code == "AccessDenied":
            return StoreDenied(f"the store denies access to {where}: {message or code}", hint=_DENIED_HINT)
        if code == "RequestTimeTooSkewed":
            return StoreError("this machine's clock is too far from the store's", hint="set the clock")
        if code == "NotImplemented":
            return UnsafeStore(f"the server of {self.url} lacks something that lakefuse needs: {message}")
        if code in ("QuotaExceeded", "XMinioAdminBucketQuotaExceeded"):
            return NoSpace(f"the bucket '{self._bucket}' has reached its quota")
        if code in _TRANSIENT:
            return Transient(f"it answers {code}")
        return self._by_status(reply["ResponseMetadata"]["HTTPStatusCode"], message or code, where)

    def _no_credentials(self, error: Exception) -> BadCredentials:
        return BadCredentials(f"found no credentials for {self.url}: {error}", hint=_CREDENTIALS_HINT)


def parse_listing(document: bytes, prefix: str) -> ListingPage:
    """Read a ListObjectsV2 reply. botocore's general parser takes many times as long."""
    root = ElementTree.fromstring(document)
    if not root.tag.endswith("ListBucketResult"):
        raise StoreError("the server's listing is not that of an S3 bucket", hint="check the endpoint")
    space = root.tag.removesuffix("ListBucketResult")
    key_tag, size_tag, time_tag, etag_tag = (space + tag for tag in ("Key", "Size", "LastModified", "ETag"))
    encoded = root.findtext(space + "EncodingType") == "url"
    entries = []
    for item in root.iterfind(space + "Contents"):
        name = item.findtext(key_tag, "")
        if key := (unquote_plus(name) if encoded else name).removeprefix(prefix):
            mtime = remote.nanoseconds(datetime.fromisoformat(item.findtext(time_tag, "")))
            version = item.findtext(etag_tag, "").strip('"')
            entries.append(Listed(key, int(item.findtext(size_tag, "")), mtime, version))
    if root.findtext(space + "IsTruncated") != "true":
        return ListingPage(entries, None)
    if token := root.findtext(space + "NextContinuationToken"):
        return ListingPage(entries, token)
    raise StoreError("the server cut a listing short, and gave no way to go on")


def _tune_write(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    size = len(params["body"].getvalue())
    context["read_timeout"] = remote.write_timeout(size)
    if size < _SMALL_WRITE:
        # Asking for leave to send costs a round trip, which is most of a small write.
        params["headers"].pop("Expect", None)


def _keep_listing_raw(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    if response_dict["status_code"] < 300:
        customized_response_dict["RawListing"] = response_dict["body"]
        if b"<ListBucketResult" in response_dict["body"][:256]:
            response_dict["body"] = b"<ListBucketResult/>"
