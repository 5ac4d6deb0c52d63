"""GETs, PUTs and DELETEs, sent as copies of one that botocore has made.

Three quarters of botocore's time for a small request goes to building it and parsing the reply. A copy
still has its address, its signer and its connections, and so every setting of those.
"""

import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from typing import Any, cast
from urllib.parse import quote, urlsplit

from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError
from urllib3.util.ssl_match_hostname import CertificateError

from lakefuse.platform.buffers import LARGE, large_buffer
from lakefuse.storage import remote

_KEPT_HEADERS = ("user-agent", "x-amz-request-payer", "x-amz-server-side-encryption")
_SIGNATURE_SECONDS = 10

Headers = dict[str, str]


class _Model:
    """A request that succeeded."""

    def __init__(self, operation: str, request: Any, signer: Any, quoted_name: str, pool: Any) -> None:
        self._operation, self._signer, self._pool = operation, signer, pool
        self._method, self._context = request.method, request.context
        self._context.get("s3_redirect", {}).get("params", {}).pop("Body", None)  # It may be a whole pack.
        self._prefixes = [
            path and path.removesuffix(quoted_name) for path in (request.url, request.auth_path)
        ]
        kept = (name for name in request.headers if name.lower().startswith(_KEPT_HEADERS))
        self._headers = {name: os.fsdecode(request.headers[name]) for name in kept}
        # A signature need not cover the range, so one serves all reads of an object in a short period.
        self.signed_read = lru_cache(maxsize=256)(lambda name, period: self.signed(name, {}, b""))

    def signed(self, name: str, headers: Headers, body: bytes | memoryview) -> tuple[str, Headers]:
        url, auth_path = (prefix and prefix + _quote(name) for prefix in self._prefixes)
        request = AWSRequest(self._method, url, self._headers | headers, body, auth_path=auth_path)
        request.context = dict(self._context)
        self._signer.sign(self._operation, request)
        return urlsplit(url).path, dict(request.headers.raw_items())

    def send(
        self, path: str, headers: Headers, body: bytes | memoryview
    ) -> tuple[HTTPResponse, bytes | memoryview]:
        connection = self._pool._get_conn()
        try:
            # After an early answer to its Expect, botocore leaves it mute, and set to repeat that status.
            if connection.response_class is not HTTPResponse:
                connection.close()
            if connection.sock is None:
                connection.timeout = remote.SILENCE_SECONDS
                connection.connect()
            connection.sock.settimeout(remote.write_timeout(len(body)))
            connection.putrequest(self._method, path)
            for name, value in headers.items():
                HTTPConnection.putheader(connection, name, value)
            connection.endheaders()
            left = memoryview(body)
            while left:  # `sendall` would hold the whole body to the limit on silence.
                left = left[connection.sock.send(left) :]
            reply = HTTPConnection.getresponse(connection)
            return reply, _body_of(reply)
        except BaseException:
            connection.close()
            raise
        finally:
            self._pool._put_conn(connection)


class DirectRequests:
    """A call gives up on any unusual answer. Then ask botocore, which knows what else can happen."""

    def __init__(self, client: Any, saw_reply: Callable[[Mapping[str, str]], None]) -> None:
        self._saw_reply = saw_reply
        self._signed = threading.local()
        self._models: dict[str, _Model] = {}
        for operation in ("GetObject", "PutObject", "DeleteObject"):
            client.meta.events.register(f"before-sign.s3.{operation}", self._note_request)
            client.meta.events.register(f"after-call.s3.{operation}", self._learn)

    def _note_request(self, request: Any, request_signer: Any, **_: object) -> None:
        self._signed.last = request, request_signer

    def _learn(self, http_response: Any, model: Any, context: dict[str, Any], **_: object) -> None:
        request, signer = vars(self._signed).pop("last", (None, None))
        if request is None or request.method in self._models or http_response.status_code >= 300:
            return
        # A reply from a mock, such as moto's, has no pool.
        name, pool = _quote(context["input_params"]["Key"]), getattr(http_response.raw, "_pool", None)
        has_checksum = "request_algorithm" in context.get("checksum", ())
        if request.url.endswith(name) and pool and pool.proxy is None and not has_checksum:
            self._models[request.method] = _Model(model.name, request, signer, name, pool)

    def read(self, name: str, span: str | None) -> bytes | memoryview | None:
        if (model := self._models.get("GET")) is None:
            return None
        path, headers = model.signed_read(name, int(time.time()) // _SIGNATURE_SECONDS)
        reply, data = self._send(model, path, headers | {"Range": span} if span else headers, b"")
        if reply.status == 404 and b"<Code>NoSuchKey</Code>" in bytes(data):
            raise ClientError({"Error": {"Code": "NoSuchKey"}}, "GetObject")
        is_whole = reply.length is not None or reply.chunked  # Or only a closed connection marked its end.
        is_range = "Content-Range" in reply.headers
        if is_whole and reply.status == (206 if span else 200) and is_range == bool(span):
            return data
        self._models.pop("GET", None)
        return None

    def write(self, name: str, data: bytes | memoryview, headers: Headers) -> bool:
        if (model := self._models.get("PUT")) is None:
            return False
        path, headers = model.signed(name, headers, data)
        reply, _ = self._send(model, path, headers | {"Content-Length": str(len(data))}, data)
        if reply.status == 412:
            raise remote.ConditionFailed
        if reply.status == 200 and "ETag" in reply.headers:
            return True
        self._models.pop("PUT", None)
        return False

    def delete(self, name: str) -> bool:
        if (model := self._models.get("DELETE")) is None:
            return False
        reply, _ = self._send(model, *model.signed(name, {}, b""), b"")
        if reply.status != 204:
            self._models.pop("DELETE", None)
        return reply.status == 204

    def _send(
        self, model: _Model, path: str, headers: Headers, body: bytes | memoryview
    ) -> tuple[HTTPResponse, bytes | memoryview]:
        try:
            reply, data = model.send(path, headers, body)
        except (OSError, HTTPException, CertificateError) as error:
            # A server that refuses a large body may hang up on it, and botocore asks before it sends one.
            self._models.clear()
            raise remote.Transient(str(error) or type(error).__name__) from error
        self._saw_reply(cast(Mapping[str, str], reply.headers))
        return reply, data


def _body_of(reply: HTTPResponse) -> bytes | memoryview:
    if reply.length is None or reply.length < LARGE:
        return reply.read()
    body = large_buffer(reply.length)
    if (count := reply.readinto(body)) < len(body):
        raise IncompleteRead(b"", len(body) - count)
    return body


def _quote(name: str) -> str:
    return quote(name, safe="/~")
