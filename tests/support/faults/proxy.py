"""An HTTP proxy on loopback that misbehaves on request, to put before a store.

with FaultyProxy(store.endpoint, latency=0.02) as proxy:
    slow_store = store.through(proxy.endpoint)
    proxy.inject(Fault.LOSE_REPLY, method="PUT", path="/journal/")
"""

import enum
import http.client
import random
import socket
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

BLOCK = 2**20


class Fault(enum.Enum):
    UNAVAILABLE = "answer 503"
    CONFLICT = "answer 409, as S3 does to conditional writes that overlap"
    DROP = "close the connection without forwarding the request"
    HANG = "say nothing until the client gives up"
    TRUNCATE = "send half of the reply's body"
    FLIP_BIT = "change one bit of the reply's body"
    LOSE_REPLY = "forward the request, then close the connection"


@dataclass
class Rule:
    fault: Fault
    times: float
    method: str | None
    path: str
    chance: float


class FaultyProxy:
    """`counts` holds `requests`, each method, each `Fault` served, `bytes_up` and `bytes_down`."""

    def __init__(
        self, upstream: str, *, latency: float = 0.0, seed: int = 0, rule=lambda request, body: None, tls=None
    ):
        """`rule` stands for a bucket's own. It gives the status, code and message of a refusal, or None."""
        self.rule = rule
        self.upstream = urlsplit(upstream).netloc
        self.latency = latency
        self.counts = Counter()
        self.denied = []
        """The requests that the server answered with 403."""
        self._rules = []
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._server = _Server(self)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.endpoint = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()

    def hang_up(self):
        """On every connection, as a server does on those that sit idle."""
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def inject(self, fault, times=1, *, method=None, path="", chance=1.0):
        """Serve `fault` to the next requests whose path contains `path`. `times` may be `math.inf`."""
        with self._lock:
            self._rules.append(Rule(fault, times, method, path, chance))

    def down(self):
        self.inject(Fault.DROP, float("inf"))

    def up(self):
        """Forget every fault that is still to come."""
        with self._lock:
            self._rules.clear()

    def _admit(self, method, path, size):
        with self._lock:
            self.counts.update({"requests": 1, method: 1, "bytes_up": size})
            for rule in self._rules:
                matches = rule.times > 0 and rule.method in (None, method) and rule.path in path
                if matches and self._random.random() < rule.chance:
                    rule.times -= 1
                    self.counts[rule.fault] += 1
                    return rule.fault
        return None

    def _count_sent(self, size):
        with self._lock:
            self.counts["bytes_down"] += size


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, proxy):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.proxy = proxy
        self.connections = set()

    def handle_error(self, request, client_address):
        # Clients are killed in mid-request on purpose.
        if not isinstance(sys.exception(), OSError | http.client.HTTPException):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.proxy = self.server.proxy
        self.server.connections.add(self.connection)
        try:
            with closing(http.client.HTTPConnection(self.proxy.upstream, timeout=120)) as self.upstream:
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def relay(self):
        body = self.read_body()
        fault = self.proxy._admit(self.command, self.path, len(body))
        time.sleep(self.proxy.latency)
        if refusal := self.proxy.rule(self, body):
            self.proxy.counts["refused"] += 1
            self.refuse(*refusal)
        elif fault is Fault.UNAVAILABLE:
            self.refuse(503, "SlowDown")
        elif fault is Fault.CONFLICT:
            self.refuse(409, "ConditionalRequestConflict")
        elif fault in (Fault.DROP, Fault.HANG):
            if fault is Fault.HANG:
                self.rfile.read(1)
            self.close_connection = True
        else:
            self.answer(self.forward(body), fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            size = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(size)
            if len(body) < size:
                raise ConnectionResetError
            return body
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def forward(self, body):
        # The Host header goes on as it came, because the request's signature covers it.
        headers = {k: v for k, v in self.headers.items() if k.lower() not in ("expect", "transfer-encoding")}
        with suppress(ConnectionError):
            return self.exchange(body, headers)
        # The server had closed a connection that sat idle.
        self.upstream.close()
        return self.exchange(body, headers)

    def exchange(self, body, headers):
        # A server that refuses a write may answer and hang up before it has read the body.
        with suppress(BrokenPipeError, ConnectionResetError):
            self.upstream.request(self.command, self.path, body or None, headers)
        return self.upstream.getresponse()

    def answer(self, reply, fault):
        if reply.status == 403:
            self.proxy.denied.append(f"{self.command} {self.path}")
        if fault is Fault.LOSE_REPLY:
            self.close_connection = True
            return
        headers = [(k, v) for k, v in reply.getheaders() if k.lower() != "transfer-encoding"]
        blocks = iter(lambda: reply.read(BLOCK), b"")
        if fault or reply.length is None:
            body = bytearray(reply.read())
            if reply.getheader("Content-Length") is None:
                headers.append(("Content-Length", len(body)))
            if fault is Fault.FLIP_BIT and body:
                body[len(body) // 2] ^= 1
            blocks = [body[: len(body) // 2] if fault is Fault.TRUNCATE else body]
        self.send_response_only(reply.status, reply.reason)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        for block in blocks:
            self.proxy._count_sent(len(block))
            self.wfile.write(block)
        self.close_connection |= fault is Fault.TRUNCATE

    def refuse(self, status, code, message="Injected"):
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/xml")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
