"""The S3 gateway beside `rclone serve s3`, both over MinIO."""

import http.client
import os
import re
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from benchmarks import imports
from benchmarks.files import Timings, beside_peers, medians
from benchmarks.support import large_repos
from benchmarks.support.harness import Bench, Row, quiesce, seconds
from tests.support import servers
from tests.support.gateway import Gateway
from tests.support.mounts import eventually
from tests.support.programs import free_port, require

UPLOAD = "Upload 512 MiB in one PUT"
DOWNLOAD = "Download it, cold"
PUTS = "2,000 PUTs of 4 KiB"
GETS = "GET them, cold"
LIST = "List 100,000 keys, cold"
TARGETS = {UPLOAD: 1, DOWNLOAD: 1, PUTS: 1, GETS: 3, LIST: 3}

_PEER = "rclone serve s3"


class _Client:
    """It only signs and sends. boto3 takes longer to parse an answer than either server to give it."""

    def __init__(self, url: str, key: str, secret: str) -> None:
        self._url, self._signer = url, S3SigV4Auth(Credentials(key, secret), "s3", "us-east-1")
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=600)

    def send(self, method: str, path: str, body: object = None, size: int = 0) -> http.client.HTTPResponse:
        request = AWSRequest(method, self._url + path)
        request.context["client_config"] = Config(s3={"payload_signing_enabled": False}) if size else None
        self._signer.add_auth(request)
        self._connection.request(method, path, body, {**request.headers, "Content-Length": str(size)})
        response = self._connection.getresponse()
        assert response.status == 200, response.read()
        return response

    def put(self, path: str, data: bytes) -> None:
        self.send("PUT", path, data, len(data)).read()

    def download(self, path: str, size: int) -> None:
        response, buffer = self.send("GET", path), bytearray(1 << 20)
        assert sum(iter(lambda: response.readinto(buffer), 0)) == size

    def list(self, bucket: str, count: int) -> None:
        found, more = 0, ""
        while True:
            page = self.send("GET", f"/{bucket}?{more}list-type=2&prefix=main%2F").read()
            found += page.count(b"<Key>")
            if not (token := re.search(b"<NextContinuationToken>([^<]+)", page)):
                break
            more = f"continuation-token={quote(token[1], safe='')}&"
        assert found == count, found


@contextmanager
def _ours(bench: Bench, store: servers.Store) -> Iterator[_Client]:
    with bench.scratch() as directory, Gateway(directory, store) as gateway:
        yield _Client(gateway.url, gateway.key, gateway.secret)


@contextmanager
def _theirs(bench: Bench, store: servers.Store) -> Iterator[_Client]:
    def listens() -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    port = free_port()
    command = [
        require("rclone"), "serve", "s3", f":s3:{store.url.removeprefix('s3://')}", "-q",
        "--addr", f"127.0.0.1:{port}", "--auth-key", "key,secret", "--s3-provider", "Minio", "--s3-env-auth",
        "--s3-endpoint", store.endpoint, "--s3-no-check-bucket", "--use-server-modtime",
        "--config", os.devnull,
    ]  # fmt: skip
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"], **store.env}) as process:
        try:
            eventually(listens)
            yield _Client(f"http://127.0.0.1:{port}", "key", "secret")
        finally:
            process.kill()


def _objects(bench: Bench, start: Callable, large: bytes) -> Timings:
    store = bench.minio.fresh_store()
    small = {f"/bench/main/small/{number:04d}": os.urandom(4096) for number in range(bench.scaled(2000))}
    with start(bench, store) as client:
        client.send("PUT", "/bench").read()
        yield PUTS, seconds(lambda: [client.put(path, data) for path, data in small.items()])
        quiesce()
        yield UPLOAD, seconds(lambda: client.put("/bench/main/large", large))
        if start is _ours:
            client.put("/bench/main/.lakefuse/commit", b"Write")
    quiesce()
    with start(bench, store) as client:
        yield GETS, seconds(lambda: [client.download(path, len(data)) for path, data in small.items()])
        yield DOWNLOAD, seconds(lambda: client.download("/bench/main/large", len(large)))


def _listing(bench: Bench, start: Callable, store: servers.Store, count: int) -> Timings:
    with start(bench, store) as client:
        yield LIST, seconds(lambda: client.list(large_repos.NAME, count))


def _memory(bench: Bench) -> Row:
    blocks = bench.scaled(5 << 10)
    with bench.scratch() as directory, Gateway(directory, bench.minio.fresh_store()) as gateway:
        client = _Client(gateway.url, gateway.key, gateway.secret)
        client.send("PUT", "/bench").read()
        client.send("PUT", "/bench/main/a", (os.urandom(1 << 20) for _ in range(blocks)), blocks << 20).read()
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())
    return Row.under("Memory for a 5 GiB upload", int(peak[1]) << 10, 300 << 20, "B")


def run(bench: Bench) -> list[Row]:
    large, count = os.urandom(bench.scaled(512) << 20), bench.scaled(100_000)
    starts = {"lakefuse": _ours, _PEER: _theirs}
    found = medians(
        bench.rounds, {name: partial(_objects, bench, one, large) for name, one in starts.items()}
    )
    with bench.scratch() as directory, servers.minio(directory) as server:
        stores = {"lakefuse": server.fresh_store()}
        stores[_PEER] = imports.fill(server, directory / "data", count, f"{large_repos.NAME}/main/")
        with large_repos.new_repo(bench, stores["lakefuse"]) as repo:
            large_repos.commit(
                repo, ((imports.key_of(number), b"id\n1\n") for number in range(count)), "Fill"
            )
        quiesce()
        found |= medians(
            bench.rounds,
            {name: partial(_listing, bench, starts[name], stores[name], count) for name in starts},
        )
    return [
        *(beside_peers(work, found[work], (_PEER,), times) for work, times in TARGETS.items()),
        _memory(bench),
    ]
