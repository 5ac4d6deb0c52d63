"""The part of Google Cloud Storage's JSON API that lakefuse uses, in memory.

gcp-storage-emulator ignores `ifGenerationMatch`, which is the part that most needs a test.
"""

import base64
import itertools
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

PAGE_SIZE = 1000
ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?")


class Refusal(Exception):
    pass


@dataclass(frozen=True)
class Object:
    data: bytes
    resource: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def route(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        try:
            match = ROUTE.fullmatch(url.path)
            if not match:
                raise Refusal(404, "Not Found")
            if match[1] != self.server.bucket:
                raise Refusal(404, "The specified bucket does not exist.")
            with self.server.lock:
                status, body, headers = self.dispatch(unquote(match[2] or ""))
        except Refusal as refusal:
            status, message = refusal.args
            body, headers = {"error": {"code": status, "message": message}}, {}
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = route

    def dispatch(self, name):
        match self.command, self.query.get("uploadType"):
            case "GET", None:
                return self.download(name) if name else self.list()
            case "DELETE", None:
                self.existing(name)
                del self.server.objects[name]
                return 204, b"", {}
            case "POST", "multipart":
                boundary = self.headers.get_boundary().encode()
                parts = (b"\r\n" + self.body).split(b"\r\n--" + boundary)[1:3]
                metadata, data = (part.partition(b"\r\n\r\n")[2] for part in parts)
                return self.insert(json.loads(metadata)["name"], data)
            case "POST", "resumable":
                upload = str(next(self.server.serials))
                self.server.uploads[upload] = json.loads(self.body)["name"]
                return 200, b"", {"Location": f"http://{self.headers['Host']}{self.path}&upload_id={upload}"}
            case "PUT", "resumable":
                if not self.headers["Content-Range"].endswith(f"/{len(self.body)}"):
                    raise Refusal(501, "This server takes a resumable upload in one piece.")
                return self.insert(self.server.uploads.pop(self.query["upload_id"]), self.body)
        raise Refusal(501, "This server lacks that method.")

    def existing(self, name):
        if name not in self.server.objects:
            raise Refusal(404, f"No such object: {self.server.bucket}/{name}")
        return self.server.objects[name]

    def check_generation(self, current):
        generation = current.resource["generation"] if current else "0"
        if self.query.get("ifGenerationMatch", generation) != generation:
            raise Refusal(412, "At least one of the pre-conditions you specified did not hold.")

    def insert(self, name, data):
        import google_crc32c

        self.check_generation(self.server.objects.get(name))
        resource = {
            "name": name,
            "size": str(len(data)),
            "generation": str(next(self.server.serials)),
            "updated": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "crc32c": base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode(),
        }
        self.server.objects[name] = Object(data, resource)
        return 200, resource, {}

    def download(self, name):
        found = self.existing(name)
        self.check_generation(found)
        headers = {
            "X-Goog-Generation": found.resource["generation"],
            "X-Goog-Hash": f"crc32c={found.resource['crc32c']}",
        }
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not span:
            return 200, found.data, headers
        start, size = int(span[1]), len(found.data)
        if start >= size:
            raise Refusal(416, "The requested range cannot be satisfied.")
        last = min(int(span[2] or size), size - 1)
        return 206, found.data[start : last + 1], headers | {"Content-Range": f"bytes {start}-{last}/{size}"}

    def list(self):
        prefix, after = self.query.get("prefix", ""), self.query.get("pageToken", "")
        names = sorted(name for name in self.server.objects if name.startswith(prefix) and name > after)
        page = {"items": [self.server.objects[name].resource for name in names[:PAGE_SIZE]]} if names else {}
        if len(names) > PAGE_SIZE:
            page["nextPageToken"] = names[PAGE_SIZE - 1]
        return 200, page, {}

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, bucket):
        super().__init__(("127.0.0.1", 0), Handler)
        self.bucket = bucket
        self.objects, self.uploads = {}, {}
        self.serials = itertools.count(1)
        self.lock = threading.Lock()


@contextmanager
def serve(bucket):
    """Yield the endpoint of a server that has one empty bucket."""
    with Server(bucket) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
