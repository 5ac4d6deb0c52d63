"""Listening for clients."""

import socket
import ssl
import sys
from ipaddress import ip_address
from typing import cast

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from lakefuse.errors import Busy, InvalidValue
from lakefuse.gateway.app import MAX_HEADERS, Gateway

_FAREWELL_SECONDS = 30
_IDLE_SECONDS = 75
"""Longer than clients keep a connection in their pools, so that none is closed as it is reused."""


class _Protocol(HttpToolsProtocol):
    """uvicorn's own would gather headers without end, and drop the body of a request that offers HTTP/2."""

    _gathered = _end_of_offer = 0

    def data_received(self, data: bytes) -> None:
        self._gathered += len(data)
        super().data_received(data)
        while self._end_of_offer:
            # The parser has stopped after those headers, so a new one gets them without the offer.
            start = f"{self.scope['method']} {self.url.decode('latin-1')} HTTP/{self.scope['http_version']}"
            kept = (b": ".join(header) for header in self.headers if header[0] != b"upgrade")
            data = b"\r\n".join([start.encode("latin-1"), *kept, b"", data[self._end_of_offer :]])
            self.parser, self._end_of_offer = httptools.HttpRequestParser(self), 0
            super().data_received(data)
        if self._gathered > 2 * MAX_HEADERS and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def _should_upgrade(self) -> bool:
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        """uvicorn calls it, with no response begun, while it handles the parser's exception."""
        self._end_of_offer = cast(httptools.HttpParserUpgrade, sys.exception()).args[0]

    def on_headers_complete(self) -> None:
        self._gathered = 0
        self.scope["headers"] = self.headers.copy()  # Trailers are added to the same list.
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)


class GatewayServer:
    """It listens from the start, so `url` works as soon as it is known."""

    def __init__(self, host: str, port: int, tls_cert: str | None, tls_key: str | None) -> None:
        self._tls_cert, self._tls_key = tls_cert, tls_key
        try:
            if tls_cert:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls_cert, tls_key, password="")
        except OSError as error:
            raise InvalidValue(
                f"cannot use {tls_cert} and {tls_key} for TLS: {error.strerror}",
                hint="give a certificate and its private key, in PEM form and with no passphrase",
            ) from None
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self._socket = socket.create_server(address, family=family, backlog=2048)
        except OSError as error:
            raise Busy(
                f"cannot listen on {host}:{port}: {error.strerror}",
                hint="choose another address with --listen; port 0 stands for any free one",
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port = self._socket.getsockname()[:2]
        self.is_exposed = not tls_cert and not ip_address(bound).is_loopback
        self.url = f"http{'s' if tls_cert else ''}://{f'[{host}]' if ':' in host else host}:{port}"

    def run(self, app: Gateway) -> None:
        """Until SIGINT or SIGTERM, after which the requests under way may finish."""
        # An access log would hold the signatures of presigned URLs.
        config = uvicorn.Config(
            app, http=_Protocol, loop="uvloop", ws="none", lifespan="off",
            log_config=None, access_log=False, proxy_headers=False, server_header=False,
            timeout_keep_alive=_IDLE_SECONDS, timeout_graceful_shutdown=_FAREWELL_SECONDS,
            ssl_certfile=self._tls_cert, ssl_keyfile=self._tls_key,
        )  # fmt: skip
        uvicorn.Server(config).run([self._socket])
