"""What the environment says about S3: who signs requests, and what a bucket wants with each."""

import os
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore import UNSIGNED, credentials, exceptions
from botocore.config import Config

from lakefuse.errors import InvalidValue
from lakefuse.storage import remote

_ENCRYPTIONS = ("AES256", "aws:kms", "aws:kms:dsse")


class RenewableCredentials(credentials.Credentials):  # type: ignore[misc]
    """botocore renews those of a role by itself, but reads a file or a variable only once."""

    def __init__(self, profile: str | None) -> None:
        super().__init__("", "")
        self._profile = profile
        self._found = botocore.session.Session(profile=self._profile).get_credentials()

    def load_credentials(self) -> "RenewableCredentials":
        return self

    def get_frozen_credentials(self) -> Any:
        if self._found is None:
            raise exceptions.NoCredentialsError
        return self._found.get_frozen_credentials()

    def renew(self) -> None:
        self._found = botocore.session.Session(profile=self._profile).get_credentials() or self._found


def payer() -> dict[str, str]:
    return {"RequestPayer": "requester"} if remote.is_set("AWS_REQUEST_PAYER", "requester") else {}


def encryption() -> dict[str, object]:
    """The arguments of a write that say how the server is to encrypt it."""
    key = os.environ.get("AWS_SSE_KMS_KEY_ID")
    kind = os.environ.get("AWS_SERVER_SIDE_ENCRYPTION") or (key and "aws:kms")
    if kind and kind not in _ENCRYPTIONS:
        raise InvalidValue(
            f"AWS_SERVER_SIDE_ENCRYPTION cannot be {kind!r}", hint=f"give one of {', '.join(_ENCRYPTIONS)}"
        )
    if key and kind == "AES256":
        raise InvalidValue("AES256 takes no key, and AWS_SSE_KMS_KEY_ID names one", hint="use aws:kms")
    bucket_key = remote.is_set("AWS_SSE_BUCKET_KEY_ENABLED")
    found = {"ServerSideEncryption": kind, "SSEKMSKeyId": key, "BucketKeyEnabled": bucket_key}
    return {name: value for name, value in found.items() if value}


def signer(profile: str | None) -> RenewableCredentials | None:
    is_anonymous = remote.is_set("AWS_SKIP_SIGNATURE") or remote.is_set("AWS_NO_SIGN_REQUEST")
    return None if is_anonymous and profile is None else RenewableCredentials(profile)


def connect(endpoint_url: str | None, signed_by: RenewableCredentials | None, profile: str | None) -> Any:
    session = botocore.session.Session(profile=profile)
    if signed_by is not None:
        session.register_component("credential_provider", signed_by)
    # Some servers reject the CRC32 headers that botocore sends by default, so only the user turns them on.
    checksums = os.environ.get("AWS_REQUEST_CHECKSUM_CALCULATION") or session.get_scoped_config().get(
        "request_checksum_calculation", "when_required"
    )

    def create(*, sign_payload: bool) -> Any:
        config = Config(
            connect_timeout=remote.SILENCE_SECONDS,
            read_timeout=remote.SILENCE_SECONDS,
            max_pool_connections=remote.CONNECTIONS,
            retries={"mode": "standard", "total_max_attempts": 1},
            parameter_validation=False,
            tcp_keepalive=True,
            request_checksum_calculation=checksums.lower(),
            response_checksum_validation="when_required",
            s3={"payload_signing_enabled": sign_payload},
            **({} if signed_by else {"signature_version": UNSIGNED}),
        )
        return session.create_client("s3", endpoint_url=endpoint_url, config=config)

    # Hashing a body for its signature costs more than sending it. Only plain HTTP over a wire needs it.
    client = create(sign_payload=False)
    endpoint = urlsplit(client.meta.endpoint_url)
    if endpoint.scheme == "https" or endpoint.hostname in ("127.0.0.1", "::1", "localhost"):
        return client
    return create(sign_payload=True)
