import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def configure():
    def configure(mount, settings, repo="hr"):
        return mount.call("config", repo, settings=settings)

    return configure


@pytest.fixture
def service():
    """Answers with the status that the path names, or drips for ever at /slow."""
    received, done = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            while self.path == "/slow" and not done.wait(0.05):
                self.wfile.write(b"H")
            if not done.is_set():
                self.send_response(int(self.path[1:]))
                self.send_header("Location", "/200")
                self.end_headers()
                self.wfile.write(b"too many rows\x1b[2J")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        done.set()
        server.shutdown()
