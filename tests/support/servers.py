"""Start real object stores on loopback, for tests and benchmarks.

with minio(directory) as server:
    store = server.fresh_store()
    subprocess.run(["lakefuse", "mount", store.url, mountpoint], env=os.environ | store.env)
"""

import base64
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from lakefuse.storage import open_storage
from tests.support import gcs_server
from tests.support.programs import find, free_port

BUCKET = "lakefuse-test"
KMS_KEY = "test-key"
STARTUP_SECONDS = 120


@dataclass(frozen=True)
class Store:
    """An address, and the variables that a process needs to reach it."""

    url: str
    env: dict[str, str] = field(default_factory=dict)
    endpoint: str | None = None

    def open(self, **options):
        with mock.patch.dict(os.environ, self.env):
            before = set(os.environ)
            storage = open_storage(self.url, **options)
            # A backend may set a variable that its SDK reads on every request.
            added = {name: os.environ[name] for name in set(os.environ) - before}
        os.environ.update(added)
        return storage

    def through(self, endpoint: str) -> "Store":
        """The same store, reached through a proxy."""
        env = {name: value.replace(self.endpoint, endpoint) for name, value in self.env.items()}
        return Store(self.url, env, endpoint)

    def with_env(self, **variables: str) -> "Store":
        return replace(self, env=self.env | variables)


@dataclass(frozen=True)
class Server:
    scheme: str
    endpoint: str
    env: dict[str, str]
    bucket: str = BUCKET

    def fresh_store(self) -> Store:
        return Store(f"{self.scheme}://{self.bucket}/{uuid.uuid4().hex[:12]}", self.env, self.endpoint)

    def limited_to(self, policy) -> dict[str, str]:
        """The variables of temporary credentials, which MinIO holds to this IAM policy."""
        role = {"RoleArn": "arn:aws:iam::000000000000:role/test", "RoleSessionName": "test"}
        text = json.dumps({"Version": "2012-10-17", **policy})
        keys = self.s3_client("sts").assume_role(**role, Policy=text)["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }

    def s3_client(self, service="s3"):
        """boto3's own view of an S3 server, to set up or to check what lakefuse does."""
        import boto3

        with mock.patch.dict(os.environ, self.env):
            return boto3.Session().client(service, endpoint_url=self.endpoint)


@contextmanager
def minio(directory: Path):
    server = _s3_server()
    env = {
        "MINIO_ROOT_USER": server.env["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": server.env["AWS_SECRET_ACCESS_KEY"],
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{base64.b64encode(bytes(32)).decode()}",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    address = urlsplit(server.endpoint).netloc
    command = [_program("minio"), "server", "data", "--address", address, "--certs-dir", "certs", "--quiet"]
    with _running(command, directory, env, lambda: _answers(f"{server.endpoint}/minio/health/cluster")):
        server.s3_client().create_bucket(Bucket=BUCKET)
        yield server


@contextmanager
def moto(directory: Path):
    server = _s3_server()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(_port(server.endpoint))]
    with _running(command, directory, server.env, lambda: _listens(server.endpoint)):
        server.s3_client().create_bucket(Bucket=BUCKET)
        yield server


@contextmanager
def garage(directory: Path):
    """A server that accepts conditional writes, and ignores the condition."""
    server = _s3_server(key="GK" + "0" * 24, secret="1" * 64)
    directory = Path(directory).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    rpc = f"127.0.0.1:{free_port()}"
    (directory / "garage.toml").write_text(
        f'metadata_dir = "{directory}/meta"\ndata_dir = "{directory}/data"\n'
        'db_engine = "sqlite"\nreplication_factor = 1\n'
        f'rpc_bind_addr = "{rpc}"\nrpc_public_addr = "{rpc}"\nrpc_secret = "{"2" * 64}"\n'
        f'[s3_api]\ns3_region = "us-east-1"\napi_bind_addr = "{urlsplit(server.endpoint).netloc}"\n'
    )
    program = [_program("garage"), "-c", str(directory / "garage.toml")]

    def run(*arguments):
        return subprocess.run([*program, *arguments], check=True, capture_output=True, text=True).stdout

    def ready():
        return _listens(server.endpoint) and _listens(f"tcp://{rpc}")

    with _running([*program, "server"], directory, {}, ready):
        key = server.env["AWS_ACCESS_KEY_ID"]
        run("layout", "assign", "-z", "here", "-c", "1G", run("node", "id", "-q").partition("@")[0])
        run("layout", "apply", "--version", "1")
        run("key", "import", "--yes", key, server.env["AWS_SECRET_ACCESS_KEY"])
        run("bucket", "create", BUCKET)
        run("bucket", "allow", "--read", "--write", BUCKET, "--key", key)
        yield server


@contextmanager
def azurite(directory: Path):
    from azure.storage.blob import ContainerClient

    endpoint = f"http://127.0.0.1:{free_port()}"
    key = base64.b64encode(b"dummy key for tests").decode()
    connection = f"AccountName=tests;AccountKey={key};BlobEndpoint={endpoint}/tests"
    command = [_program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(_port(endpoint))]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent", "--inMemoryPersistence"]
    with _running(command, directory, {"AZURITE_ACCOUNTS": f"tests:{key}"}, lambda: _listens(endpoint)):
        with ContainerClient.from_connection_string(connection, BUCKET) as container:
            container.create_container()
        yield Server("az", endpoint, {"AZURE_STORAGE_CONNECTION_STRING": connection})


@contextmanager
def gcs():
    with gcs_server.serve(BUCKET) as endpoint:
        yield Server("gs", endpoint, {"STORAGE_EMULATOR_HOST": endpoint, "NO_GCE_CHECK": "true"})


def _s3_server(key="dummy-key", secret="dummy-secret"):
    endpoint = f"http://127.0.0.1:{free_port()}"
    env = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    return Server("s3", endpoint, env)


def _program(name):
    if path := find(name):
        return path
    raise FileNotFoundError(f"{name} is not installed (`./dev tools` installs it)")


def _port(endpoint):
    return urlsplit(endpoint).port


def _listens(endpoint):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", _port(endpoint))) == 0


def _answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def _running(command, directory, env, ready):
    log = Path(directory) / "server.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()
