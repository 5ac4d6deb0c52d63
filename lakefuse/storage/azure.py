"""Azure Blob Storage. The address is `az://CONTAINER/PREFIX`, and the environment names the account."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import requests
from azure.core import MatchConditions, exceptions
from azure.core.pipeline.transport import RequestsTransport
from azure.identity import DefaultAzureCredential
from azure.storage.blob import ContainerClient

from lakefuse.storage import remote
from lakefuse.storage.base import Archived, Listed, MissingKey
from lakefuse.storage.remote import BadCredentials, ConditionFailed, ListingPage, MissingBucket, Transient

_CREDENTIALS_HINT = (
    "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with AZURE_STORAGE_KEY, "
    "AZURE_STORAGE_SAS_TOKEN or `az login`"
)
_ONE_REQUEST = 5000 * 2**20
_BROKEN_TRANSFER = (
    exceptions.DecodeError,
    exceptions.IncompleteReadError,
    exceptions.ServiceRequestError,
    exceptions.ServiceResponseError,
    requests.RequestException,
)


class AzureStorage(remote.RemoteStorage):
    def __init__(self, url: str, endpoint_url: str | None = None) -> None:
        super().__init__(url)
        try:
            self._container = _connect(self._bucket, endpoint_url, self._saw_reply)
        except ValueError as error:
            raise BadCredentials(f"cannot sign in to {url}: {error}", hint=_CREDENTIALS_HINT) from error

    def _read(self, name: str, start: int, length: int | None, version: str | None) -> bytes:
        options: dict[str, Any] = {"decompress": False}
        if version is not None:
            options |= {"etag": f'"{version}"', "match_condition": MatchConditions.IfNotModified}
        offset = start if start or length is not None else None
        download = self._container.download_blob(name, offset, length, **options)
        # The SDK drops the condition when it finds the blob empty.
        if version is not None and download.properties.etag.strip('"') != version:
            raise ConditionFailed
        data: bytes = download.readall()
        return data

    def _write(self, name: str, data: bytes | memoryview, if_absent: bool) -> None:
        timeout = remote.write_timeout(len(data))
        self._container.upload_blob(name, bytes(data), overwrite=not if_absent, read_timeout=timeout)

    def _page(self, prefix: str, token: str | None) -> ListingPage:
        pages: Any = self._container.list_blobs(prefix or None, include=["metadata"]).by_page(token)
        entries = [
            Listed(key, blob.size, remote.nanoseconds(blob.last_modified), blob.etag.strip('"'))
            for blob in next(pages)
            # An account with a hierarchical namespace lists its directories as empty blobs.
            if (key := blob.name.removeprefix(self._prefix)) and "hdi_isfolder" not in (blob.metadata or ())
        ]
        return ListingPage(entries, pages.continuation_token)

    def _remove(self, name: str) -> None:
        self._container.delete_blob(name, delete_snapshots="include")

    def _translate(self, error: Exception, where: str) -> Exception | None:
        if not isinstance(error, (exceptions.AzureError, *_BROKEN_TRANSFER)):
            return None
        detail = str(error).partition("\n")[0]
        code, status = getattr(error, "error_code", None), getattr(error, "status_code", None)
        if code == "BlobNotFound":
            return MissingKey(f"{where} does not exist")
        if code in ("ContainerNotFound", "InvalidResourceName"):
            account = self._container.account_name
            return MissingBucket(f"there is no container '{self._bucket}' in the account '{account}'")
        if code in ("BlobArchived", "BlobBeingRehydrated"):
            return Archived(where)
        if code == "BlobAlreadyExists":
            return ConditionFailed()
        if isinstance(error, exceptions.ClientAuthenticationError) or code == "AuthorizationFailure":
            return BadCredentials(
                f"the server of {self.url} rejects the credentials: {detail}", hint=_CREDENTIALS_HINT
            )
        if isinstance(error, _BROKEN_TRANSFER) or status is None or status < 300:
            return Transient(detail)
        return self._by_status(status, detail, where)


def _connect(
    container: str, endpoint_url: str | None, on_reply: Callable[[Mapping[str, str]], None]
) -> ContainerClient:
    session = requests.Session()
    session.hooks["response"].append(lambda reply, **_: on_reply(reply.headers))
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=remote.CONNECTIONS))
    options: dict[str, Any] = {
        "transport": RequestsTransport(
            session=session,
            connection_timeout=remote.SILENCE_SECONDS,
            read_timeout=remote.SILENCE_SECONDS,
            connection_data_block_size=2**18,
        ),
        "retry_total": 0,
        # A read in one request cannot straddle two versions, and a write in one leaves no blocks behind.
        "max_single_get_size": _ONE_REQUEST,
        "max_single_put_size": _ONE_REQUEST,
    }
    if connection := os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
        if endpoint_url is not None:
            connection = f"{connection.rstrip(';')};BlobEndpoint={endpoint_url}"
        return ContainerClient.from_connection_string(connection, container, **options)
    account = os.environ.get("AZURE_STORAGE_ACCOUNT")
    if not account:
        raise ValueError("no storage account is named")
    credential: Any
    if remote.is_set("AZURE_SKIP_SIGNATURE"):
        credential = None
    elif key := os.environ.get("AZURE_STORAGE_KEY"):
        credential = {"account_name": account, "account_key": key}
    else:
        credential = os.environ.get("AZURE_STORAGE_SAS_TOKEN") or DefaultAzureCredential()
    endpoint_url = endpoint_url or f"https://{account}.blob.core.windows.net"
    return ContainerClient(endpoint_url, container, credential, **options)
