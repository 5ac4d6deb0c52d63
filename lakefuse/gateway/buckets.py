"""From a bucket and a key to a path in the lake."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from lakefuse.errors import InvalidValue
from lakefuse.gateway.errors import S3Error
from lakefuse.names import CONTROL_DIRECTORY, MAX_FILE_NAME, is_file_name, show_path

MAX_KEY = 1024


class Address(NamedTuple):
    repo: str
    ref: str
    path: bytes
    is_directory: bool
    """The key ends in a slash, as the markers do with which clients stand in for directories."""

    @property
    def location(self) -> bytes:
        """As below a mount point."""
        return os.fsencode(f"{self.repo}/@{self.ref}/") + self.path

    @property
    def is_control(self) -> bool:
        return self.path.startswith(CONTROL_DIRECTORY + b"/")


class Bucket(NamedTuple):
    name: str
    repo: str
    ref: str = ""
    """Set for a bucket that is one ref, whose keys are plain paths."""

    @property
    def location(self) -> bytes:
        return os.fsencode(f"{self.repo}/@{self.ref}" if self.ref else self.repo)

    def address(self, key: bytes) -> Address:
        if len(key) > MAX_KEY:
            raise S3Error("KeyTooLongError", f"a key is limited to {MAX_KEY} bytes")
        names = key.removesuffix(b"/").split(b"/") if key else []
        if not all(map(is_file_name, names)):
            raise S3Error(
                "InvalidArgument",
                f"the key {show_path(key)} cannot be a path: each part between slashes needs 1 to"
                f" {MAX_FILE_NAME} bytes, none of them NUL, and cannot be . or ..",
            )
        ref = self.ref or os.fsdecode(names.pop(0)).removeprefix("@")
        # An upload's parts lie under a name that starts with a dot, out of reach of access rules.
        if not ref or ref.startswith("."):
            raise S3Error("InvalidArgument", f"the key {show_path(key)} does not start with a ref's name")
        return Address(self.repo, ref, b"/".join(names), key.endswith(b"/"))


class Buckets:
    """Every repo, and the refs in `named`, which maps a bucket's name to `REPO/@REF`."""

    def __init__(self, named: Mapping[str, str]) -> None:
        self.named: dict[str, Bucket] = {}
        for name, text in named.items():
            repo, _, ref = text.rstrip("/").partition("/@")
            if not (repo and ref) or "/" in name + repo + ref:
                raise InvalidValue(
                    f"{name}={text} does not name a bucket and a ref", hint="give NAME=REPO/@REF"
                )
            self.named[name] = Bucket(name, repo, ref)

    def split(self, path: bytes) -> tuple[Bucket, bytes]:
        """A bucket, which has no name for the path of the service itself, and a key."""
        first, _, key = path.removeprefix(b"/").partition(b"/")
        if first.startswith(b".") or (key and not first):
            raise S3Error("InvalidBucketName", "a bucket's name cannot be empty, or start with a dot")
        name = os.fsdecode(first)
        return self.named.get(name) or Bucket(name, name), key
