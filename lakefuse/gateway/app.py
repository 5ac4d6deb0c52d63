"""The ASGI application. Its loop checks signatures and answers quick reads, and threads do the rest."""

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from urllib.parse import parse_qsl, unquote_to_bytes

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from lakefuse.blocking import WouldBlock, never_waiting
from lakefuse.errors import as_lake_error
from lakefuse.fs.shared import SharedFiles
from lakefuse.gateway.bodies import Body
from lakefuse.gateway.buckets import Buckets
from lakefuse.gateway.documents import elements, reply
from lakefuse.gateway.errors import S3Error, as_s3_error
from lakefuse.gateway.keys import Key
from lakefuse.gateway.request import Request
from lakefuse.gateway.routes import answer
from lakefuse.gateway.signatures import verify
from lakefuse.lake.lake import Lake
from lakefuse.names import show_path, show_text
from lakefuse.operations.control import OperationControls
from lakefuse.operations.runner import Runner
from lakefuse.provenance.recording.direct import DirectJob

log = logging.getLogger(__name__)

MAX_HEADERS = 32 << 10
MAX_JOBS = 4096

_THREADS = 64
_BATCH = 1 << 20
_SILENT_SECONDS = 60


class Gateway:
    def __init__(self, lake: Lake, keys: Mapping[str, Key], buckets: Buckets) -> None:
        self._lake, self._keys, self._buckets = lake, keys, buckets
        self._controls = OperationControls(Runner(lake))
        self._threads = ThreadPoolExecutor(_THREADS, "gateway")
        self._job = lru_cache(MAX_JOBS)(self._new_job)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = _headers_of(scope), unquote_to_bytes(scope["raw_path"])
        incoming, user, request_id = _Receiver(receive), "-", os.urandom(8).hex()
        try:
            request = self._request(scope, path, headers, incoming)
            user = request.files.caller.login
            response = await self._answer(request, incoming)
        except Exception as cause:
            error = cause if isinstance(cause, S3Error) else as_s3_error(as_lake_error(cause))
            if error.status not in (404, 412):
                log.warning(
                    "%s %s %s: %s: %s",
                    user,
                    scope["method"],
                    show_path(path),
                    error.code,
                    show_text(error.message),
                )
            fields = elements(
                Code=error.code, Message=error.message, Resource=os.fsdecode(path), RequestId=request_id
            )
            response = reply("Error", fields, error.headers, error.status)
        response.headers["x-amz-request-id"] = request_id
        if "expect" in headers and not incoming.has_begun:
            # Its body will never come, and the next request would be taken for it.
            response.headers["connection"] = "close"
        await response(scope, receive, send)

    async def _answer(self, request: Request, incoming: "_Receiver") -> Response:
        is_read = request.method in ("GET", "HEAD") and request.key and "uploadId" not in request.query
        # A job's reads take its lock, which its writes hold while they ask the store.
        if is_read and request.files.job is None:
            with suppress(WouldBlock), never_waiting():
                return answer(request)
        if request.body.size is None or request.body.size <= _BATCH:
            await incoming.fetch_ahead()
        return await asyncio.get_running_loop().run_in_executor(self._threads, answer, request)

    def _request(
        self, scope: Scope, path: bytes, headers: Mapping[str, str], incoming: "_Receiver"
    ) -> Request:
        if (
            len(path) + len(scope["query_string"]) + sum(map(len, map(b": ".join, scope["headers"])))
            > MAX_HEADERS
        ):
            raise S3Error(
                "RequestHeaderSectionTooLarge", f"a request's headers are limited to {MAX_HEADERS} bytes"
            )
        pairs = parse_qsl(
            os.fsdecode(scope["query_string"]), keep_blank_values=True, errors="surrogateescape"
        )
        signer, query = verify(scope["method"], path, pairs, headers, self._keys), dict(pairs)
        token = headers.get("x-amz-security-token") or query.get("X-Amz-Security-Token")
        job = self._job(signer.key.id, _job_name(token)) if token else None
        files = SharedFiles(self._lake, signer.key.caller, self._controls, job)
        files.stays_in_ref = True
        body = Body(headers, signer, incoming.read)
        return Request(
            scope["method"], query, headers, body, files, self._buckets, *self._buckets.split(path)
        )

    def _new_job(self, key_id: str, name: str) -> DirectJob:
        return DirectJob(self._keys[key_id].caller.login, ["gateway-job", name])


def _headers_of(scope: Scope) -> dict[str, str]:
    """The values of one that is repeated are joined, as a signature joins them."""
    found: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1").strip(" \t")
        found[name] = f"{found[name]},{value}" if name in found else value
    return found


def _job_name(token: str) -> str:
    """History is permanent, and a long token may be a real one that was left in the environment."""
    if re.fullmatch(r"[\w.:-]{1,64}", token, re.ASCII):
        return token
    return hashlib.sha256(os.fsencode(token)).hexdigest()[:16]


class _Receiver:
    """A request's bytes, for a thread to read. They cross over in batches, since each crossing is slow."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._ahead, self._has_ended = b"", False
        self.has_begun = False

    async def fetch_ahead(self) -> None:
        blocks, count, self.has_begun = [], 0, True
        try:
            while count < _BATCH and not self._has_ended:
                async with asyncio.timeout(_SILENT_SECONDS):
                    message = await self._receive()
                if message["type"] != "http.request":
                    raise S3Error("IncompleteBody", "the connection was closed before the body's end")
                blocks.append(message["body"])
                count, self._has_ended = count + len(blocks[-1]), not message["more_body"]
        except TimeoutError:
            raise S3Error(
                "RequestTimeout", f"no byte of the body came for {_SILENT_SECONDS} seconds"
            ) from None
        self._ahead = b"".join(blocks)

    def read(self) -> bytes:
        if not self._ahead and not self._has_ended:
            asyncio.run_coroutine_threadsafe(self.fetch_ahead(), self._loop).result()
        data, self._ahead = self._ahead, b""
        return data
