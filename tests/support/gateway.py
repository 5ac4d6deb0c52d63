"""Real gateways for tests and benchmarks. Each fails its test if it logged a traceback or a secret."""

import json
import subprocess
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.support.commands import BIN, environment

KEYS = {"spark": ("etl", ["data-eng"]), "guest": ("guest", [])}
"""Each id with its user and groups."""


def secret_of(key_id):
    return f"not-a-secret-of-{key_id}"


def write_keys(path: Path) -> Path:
    path.touch(0o600)
    path.write_text(
        "".join(
            f'[[key]]\nid = "{name}"\nsecret = "{secret_of(name)}"\nuser = "{user}"\ngroups = {groups}\n'
            for name, (user, groups) in KEYS.items()
        )
    )
    return path


def certificate(stem: Path, address="127.0.0.1"):
    """The paths of a self-signed one, and of its key."""
    cert, key = stem.with_suffix(".pem"), stem.with_suffix(".key")
    subject = ["-subj", f"/CN={stem.name}", "-addext", f"subjectAltName=IP:{address}"]
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", cert]
    subprocess.run([*command, *subject], check=True, capture_output=True)
    return cert, key


def s3_client(url, key_id, secret, token=None, verify=None, **config):
    settings = {"retries": {"total_max_attempts": 1}, "signature_version": "s3v4", "proxies": {}, **config}
    return boto3.client(
        "s3", "us-east-1", endpoint_url=url, aws_access_key_id=key_id, aws_secret_access_key=secret,
        aws_session_token=token, verify=verify, config=Config(**settings),
    )  # fmt: skip


def refusal(call, **arguments):
    """The code and the message of the error that a call gives."""
    try:
        call(**arguments)
    except ClientError as error:
        return error.response["Error"]["Code"], error.response["Error"]["Message"]
    raise AssertionError("it was not refused")


class Gateway:
    def __init__(self, directory: Path, store, *flags):
        directory.mkdir(parents=True, exist_ok=True)
        self._log = directory / "gateway.log"
        variables = environment(**getattr(store, "env", {}), XDG_CACHE_HOME=str(directory / "cache"))
        command = [BIN / "lakefuse", "gateway", getattr(store, "url", store), "--json", *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=variables)
        with self.process.stdout as answers:
            first = answers.readline()
        assert first, self.log
        self.said = said = json.loads(first)
        self.url = said["url"]
        self.key = said["access_key"] or "spark"
        self.secret = said["secret_key"] or secret_of("spark")
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self, key=None, **settings):
        return s3_client(self.url, key or self.key, secret_of(key) if key else self.secret, **settings)

    @property
    def log(self):
        return self._log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.log and self.secret not in self.log, self.log
