"""Ranged GETs, made on the pattern of one that botocore has made.

Most of the time of botocore's own goes to building the request and parsing the reply. These still have its
address, its signer and its connections, and so every setting of those.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from botocore.awsrequest import AWSRequest
from botocore.exceptions import IncompleteReadError

_KEPT_HEADERS = ("User-Agent", "x-amz-request-payer")


class _Pattern(NamedTuple):
    request: Any
    signer: Any
    quoted_name: str


class RangeReader:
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
        if request is not None and http_response.status_code < 300:
            name = _quote(context["input_params"]["Key"])
            if request.url.endswith(name):
                self._pattern = _Pattern(request, signer, name)

    def read(self, name: str, start: int, length: int) -> bytes | None:
        """None unless the server gives just a range. Then ask botocore, which knows what else can happen."""
        if (pattern := self._pattern) is None:
            return None
        model, name = pattern.request, _quote(name)
        headers = {header: model.headers[header] for header in _KEPT_HEADERS if header in model.headers}
        request = AWSRequest(
            "GET",
            model.url.removesuffix(pattern.quoted_name) + name,
            {**headers, "Range": f"bytes={start}-{start + length - 1}"},
            auth_path=model.auth_path and model.auth_path.removesuffix(pattern.quoted_name) + name,
            stream_output=True,
        )
        request.context = dict(model.context)
        pattern.signer.sign("GetObject", request)
        reply = self._session.send(request.prepare())
        try:
            self._saw_reply(reply.headers)
            size = reply.raw.length_remaining
            if reply.status_code != 206 or not size or "Content-Range" not in reply.headers:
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
