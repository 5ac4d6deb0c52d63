"""Google Cloud Storage, through its JSON API. An object's generation is its version."""

import http.client
import os
from typing import Any

import requests
import urllib3.exceptions
from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions as auth
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from lakefuse.storage import remote
from lakefuse.storage.base import Listed, MissingKey
from lakefuse.storage.remote import BadCredentials, ListingPage, MissingBucket, StoreDenied, Transient

_CREDENTIALS_HINT = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
_BROKEN_TRANSFER = (
    ConnectionError,
    DataCorruption,
    InvalidResponse,
    auth.TransportError,
    http.client.HTTPException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
)


class GoogleStorage(remote.RemoteStorage):
    def __init__(self, url: str, endpoint_url: str | None = None) -> None:
        super().__init__(url)
        # Otherwise the SDK asks for the bucket's location in the background, only to label its traces.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        self._endpoint_url = endpoint_url
        self._once: dict[str, Any] = {"retry": None, "timeout": remote.SILENCE_SECONDS}
        self._renew_credentials()

    def _renew_credentials(self) -> None:
        is_anonymous = remote.is_set("GOOGLE_SKIP_SIGNATURE")
        try:
            client = Client(
                project=None,
                credentials=AnonymousCredentials() if is_anonymous else None,  # type: ignore[no-untyped-call]
                client_options={"api_endpoint": self._endpoint_url} if self._endpoint_url else None,
                use_auth_w_custom_endpoint="STORAGE_EMULATOR_HOST" not in os.environ,
            )
            objects = client.bucket(self._bucket, os.environ.get("GOOGLE_CLOUD_QUOTA_PROJECT") or None)
        except auth.GoogleAuthError as error:
            raise BadCredentials(
                f"found no credentials for {self.url}: {error}", hint=_CREDENTIALS_HINT
            ) from error
        except ValueError as error:
            raise MissingBucket(f"there is no bucket '{self._bucket}': {error}") from error
        client._http.hooks["response"].append(lambda reply, **_: self._saw_reply(reply.headers))
        if not client._http.is_mtls:
            for scheme in ("http://", "https://"):
                client._http.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=remote.CONNECTIONS))
        self._objects = objects

    def _read(self, name: str, start: int, length: int | None, version: str | None) -> bytes:
        data: bytes = self._objects.blob(name).download_as_bytes(
            start=start if start or length is not None else None,
            end=None if length is None else start + length - 1,
            if_generation_match=version,
            # Otherwise an object stored with gzip encoding would not be of its listed size.
            raw_download=True,
            single_shot_download=True,
            **self._once,
        )
        return data

    def _write(self, name: str, data: bytes | memoryview, if_absent: bool) -> None:
        self._objects.blob(name).upload_from_string(
            bytes(data),
            "application/octet-stream",
            if_generation_match=0 if if_absent else None,
            retry=None,
            timeout=(remote.SILENCE_SECONDS, remote.write_timeout(len(data))),
        )

    def _page(self, prefix: str, token: str | None) -> ListingPage:
        fields = "items(name,size,updated,generation),nextPageToken"
        listing = self._objects.list_blobs(prefix=prefix, page_token=token, fields=fields, **self._once)
        entries = [
            Listed(key, blob.size, remote.nanoseconds(blob.updated), str(blob.generation))
            for blob in next(listing.pages)
            if (key := blob.name.removeprefix(self._prefix))
        ]
        return ListingPage(entries, listing.next_page_token)

    def _remove(self, name: str) -> None:
        self._objects.delete_blob(name, **self._once)

    def _translate(self, error: Exception, where: str) -> Exception | None:
        if isinstance(error, _BROKEN_TRANSFER):
            return Transient(str(error))
        status = int(error.code or 500) if isinstance(error, GoogleAPICallError) else None
        if isinstance(error, auth.GoogleAuthError) or status == 401:
            return BadCredentials(f"the server of {self.url} rejects the credentials", hint=_CREDENTIALS_HINT)
        if status is None:
            return None
        # The status and the reason are the same for an object and a bucket. Only the words differ.
        if status == 404 and "No such object" in str(error):
            return MissingKey(f"{where} does not exist")
        if status == 404 and "bucket does not exist" in str(error):
            return MissingBucket(f"there is no bucket '{self._bucket}'")
        if status == 400 and "requester pays" in str(error).lower():
            return StoreDenied(
                f"whoever uses the bucket '{self._bucket}' must pay for it",
                hint="name the project to bill in GOOGLE_CLOUD_QUOTA_PROJECT",
            )
        return self._by_status(status, str(error), where)
