"""Object stores: a local directory, S3, Azure Blob Storage and Google Cloud Storage."""

import os
import re
from urllib.parse import unquote, urlsplit

from lakefuse.errors import InvalidValue, MissingExtra
from lakefuse.storage.base import Listed, MissingKey, Storage

__all__ = ["Listed", "MissingKey", "Storage", "canonical_url", "is_web_address", "open_storage"]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_MISTYPED = re.compile(r"(s3|az|gs|file|lakefuse)(:|//)", re.IGNORECASE)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}")
_FORMS = "give a directory, or s3://, az:// or gs://BUCKET/PREFIX"


def canonical_url(url: str | os.PathLike[str]) -> str:
    """One spelling for each place: an absolute path without symlinks, or `SCHEME://BUCKET[/PREFIX]`."""
    text = os.fspath(url)
    if not text or "\0" in text:
        raise InvalidValue(f"{text!r} is not the address of a store", hint=_FORMS)
    match = _SCHEME.fullmatch(text)
    if match is None:
        # Otherwise a backup that was meant for a bucket would go to this disk. `pathlib` drops a slash too.
        if meant := _MISTYPED.match(text):
            raise InvalidValue(
                f"this address lacks the :// after {meant[1]}",
                hint="for a directory of that name, start with ./",
            )
        return os.path.realpath(text)
    scheme = match[1].lower()
    bucket, _, prefix = match[2].partition("/")
    if scheme == "file":
        if bucket not in ("", "localhost"):
            raise InvalidValue(f"{text} names another host", hint="write file:///PATH, with three slashes")
        return canonical_url("/" + unquote(prefix, errors="surrogateescape"))
    if scheme not in ("s3", "az", "gs"):
        raise InvalidValue(f"{scheme}:// is not a kind of store that lakefuse knows", hint=_FORMS)
    if "@" in bucket or ":" in bucket:
        # Not quoted, because it may hold a secret.
        raise InvalidValue(
            "a store's address cannot hold credentials or a port",
            hint="give credentials in the environment, and the server with --endpoint-url",
        )
    if not _BUCKET.fullmatch(bucket):
        raise InvalidValue(f"{text} does not start with the name of a bucket", hint=_FORMS)
    prefix = prefix.strip("/")
    if prefix and not {"", ".", ".."}.isdisjoint(prefix.split("/")):
        raise InvalidValue(f"{text} has an empty, '.' or '..' part", hint="spell the prefix out")
    return f"{scheme}://{bucket}/{prefix}".removesuffix("/")


def open_storage(
    url: str | os.PathLike[str], *, endpoint_url: str | None = None, profile: str | None = None
) -> Storage:
    """The backend for an address. Sends no request to the store, and creates nothing."""
    address = canonical_url(url)
    if profile is not None and not address.startswith("s3:"):
        raise InvalidValue(
            f"{address} is not on S3, so it takes no AWS profile", hint="leave the profile out"
        )
    if address.startswith("/"):
        from lakefuse.storage.local import LocalStorage

        return LocalStorage(address)
    if endpoint_url is not None and (not is_web_address(endpoint_url) or urlsplit(endpoint_url).username):
        raise InvalidValue("the endpoint is not a server's address", hint="write it as https://HOST[:PORT]")
    if address.startswith("s3:"):
        from lakefuse.storage.s3 import S3Storage

        return S3Storage(address, endpoint_url, profile)
    if address.startswith("az:"):
        try:
            from lakefuse.storage.azure import AzureStorage
        except ImportError as error:
            raise MissingExtra("azure", "Azure Blob Storage") from error
        return AzureStorage(address, endpoint_url)
    try:
        from lakefuse.storage.gcs import GoogleStorage
    except ImportError as error:
        raise MissingExtra("gcs", "Google Cloud Storage") from error
    return GoogleStorage(address, endpoint_url)


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
