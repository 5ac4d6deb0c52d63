"""Amazon S3, and servers that speak its API.

This uses botocore, the client inside boto3, which spares a mount the import of the transfer manager.
"""

from datetime import datetime
from typing import Any
from urllib.parse import unquote_plus, urlsplit
from xml.etree import ElementTree

import botocore.session
import urllib3.exceptions
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from lakefuse.errors import NoSpace, StoreError
from lakefuse.storage import remote
from lakefuse.storage.base import Listed, MissingKey
from lakefuse.storage.probe import UnsafeStore
from lakefuse.storage.remote import BadCredentials, ConditionFailed, ListingPage, MissingBucket, Transient

_CREDENTIALS_HINT = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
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
    def __init__(self, url: str, endpoint_url: str | None = None) -> None:
        super().__init__(url)
        try:
            self._client = _client(endpoint_url)
        except (exceptions.BotoCoreError, ValueError) as error:
            if isinstance(error, _NO_CREDENTIALS):
                raise self._no_credentials(error) from error
            raise StoreError(
                f"cannot set up S3: {error}", hint="check the AWS_* variables and ~/.aws/config"
            ) from error
        self._client.meta.events.register_last("before-call.s3.PutObject", _tune_write)
        self._client.meta.events.register("before-parse.s3.ListObjectsV2", _keep_listing_raw)
        self._client.meta.events.register(
            "after-call.s3", lambda http_response, **_: self._saw_reply(http_response.headers)
        )

    def _read(self, name: str, start: int, length: int | None, version: str | None) -> bytes:
        options = {}
        if start or length is not None:
            options["Range"] = f"bytes={start}-{'' if length is None else start + length - 1}"
        if version is not None:
            options["IfMatch"] = f'"{version}"'
        reply = self._client.get_object(Bucket=self._bucket, Key=name, **options)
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

    def _write(self, name: str, data: bytes, if_absent: bool) -> None:
        condition = {"IfNoneMatch": "*"} if if_absent else {}
        reply = self._client.put_object(Bucket=self._bucket, Key=name, Body=data, **condition)
        if "ETag" not in reply:
            raise Transient("it did not confirm the write")

    def _page(self, prefix: str, token: str | None) -> ListingPage:
        resume = {"ContinuationToken": token} if token else {}
        reply = self._client.list_objects_v2(Bucket=self._bucket, Prefix=prefix, EncodingType="url", **resume)
        return parse_listing(reply["RawListing"], self._prefix)

    def _remove(self, name: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=name)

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


def _client(endpoint_url: str | None) -> Any:
    session = botocore.session.get_session()

    def create(*, sign_payload: bool) -> Any:
        config = Config(
            connect_timeout=remote.SILENCE_SECONDS,
            read_timeout=remote.SILENCE_SECONDS,
            max_pool_connections=remote.CONNECTIONS,
            retries={"mode": "standard", "total_max_attempts": 1},
            parameter_validation=False,
            tcp_keepalive=True,
            # Some servers reject the CRC32 headers that are otherwise sent.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            s3={"payload_signing_enabled": sign_payload},
        )
        return session.create_client("s3", endpoint_url=endpoint_url, config=config)

    # Hashing a body for its signature costs more than sending it. Only plain HTTP over a wire needs it.
    client = create(sign_payload=False)
    endpoint = urlsplit(client.meta.endpoint_url)
    if endpoint.scheme == "https" or endpoint.hostname in ("127.0.0.1", "::1", "localhost"):
        return client
    return create(sign_payload=True)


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
        response_dict["body"] = b"<ListBucketResult/>"
