"""GETs, made on the pattern of one that botocore has made.

Most of the time of botocore's own goes to building the request and parsing the reply. These still have its
address, its signer and its connections, and so every setting of those.
"""

import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from botocore.awsrequest import AWSPreparedRequest, AWSRequest
from botocore.exceptions import ClientError, IncompleteReadError

_KEPT_HEADERS = ("User-Agent", "x-amz-request-payer")
_SIGNATURE_SECONDS = 10


class _Pattern:
    def __init__(self, request: Any, signer: Any, quoted_name: str) -> None:
        self._request = request
        self._signer = signer
        self._quoted_name = quoted_name
        self.signed = lru_cache(maxsize=256)(self._sign)

    def _sign(self, name: str, period: int) -> Any:
        """A signature need not cover the range, so one serves all reads of an object in a short period."""
        model = self._request
        url, auth_path = (
            path and path.removesuffix(self._quoted_name) + _quote(name)
            for path in (model.url, model.auth_path)
        )
        headers = {header: model.headers[header] for header in _KEPT_HEADERS if header in model.headers}
        request = AWSRequest("GET", url, headers, auth_path=auth_path)
        request.context = dict(model.context)
        self._signer.sign("GetObject", request)
        return request.prepare()


class QuickReader:
    def __init__(self, client: Any, saw_reply: Callable[[Mapping[str, str]], None]) -> None:
        self._session = client._endpoint.http_session
        self._saw_reply = saw_reply
        self._signed = threading.local()
        self._pattern: _Pattern | None = None
        client.meta.events.register("before-sign.s3.GetObject", self._note_request)
        client.meta.events.register("after-call.s3.GetObject", self._learn)

    def _note_request(self, request: Any, request_signer: Any, **_: object) -> None:
        self._signed.last = request, request_signer

    def _learn(self, http_response: Any, context: dict[str, Any], **_: object) -> None:
        request, signer = vars(self._signed).pop("last", (None, None))
        if self._pattern is None and request is not None and http_response.status_code < 300:
            name = _quote(context["input_params"]["Key"])
            if request.url.endswith(name):
                self._pattern = _Pattern(request, signer, name)

    def read(self, name: str, span: str | None) -> bytes | None:
        """None for an unusual answer. Then ask botocore, which knows what else can happen."""
        if (pattern := self._pattern) is None:
            return None
        signed = pattern.signed(name, int(time.time()) // _SIGNATURE_SECONDS)
        headers = {**signed.headers, **({"Range": span} if span else {})}
        reply = self._session.send(AWSPreparedRequest("GET", signed.url, headers, None, True, signed.context))
        try:
            self._saw_reply(reply.headers)
            size, status = reply.raw.length_remaining, reply.status_code
            if status == 404 and b"<Code>NoSuchKey</Code>" in reply.raw.read():
                raise ClientError({"Error": {"Code": "NoSuchKey"}}, "GetObject")
            if (
                not size
                or status != (206 if span else 200)
                or bool(span) != ("Content-Range" in reply.headers)
            ):
                self._pattern = None
                return None
            # Given the size, the socket fills the result itself, and nothing is copied.
            data: bytes = reply.raw.read(size)
            if len(data) != size:
                raise IncompleteReadError(actual_bytes=len(data), expected_bytes=size)
            return data
        finally:
            # A connection whose reply was read whole has gone back to the pool, and stays open.
            reply.raw.close()
            reply.raw.release_conn()


def _quote(name: str) -> str:
    return quote(name, safe="/~")
