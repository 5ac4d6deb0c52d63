"""The file systems that lakefuse is measured beside. Each start has an empty cache."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.support.harness import Bench
from tests.support.mounts import eventually
from tests.support.programs import find
from tests.support.servers import Store


@dataclass(frozen=True)
class Mounted:
    path: Path
    upload: Callable[[int], object] = lambda files: None
    """Returns when the bucket holds all that was written, which is this many files."""


def program(name: str) -> str:
    return find(name) or sys.exit(f"{name} is not installed: run the benchmarks with `./dev bench`")


@contextmanager
def _serving(command: list[str | Path], point: Path, env: dict[str, str]) -> Iterator[None]:
    point.mkdir()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, env={**os.environ, **env}, stdout=quiet, stderr=quiet)
    try:
        eventually(point.is_mount)
        yield
    finally:
        subprocess.run(["fusermount3", "-uzq", point], check=False)
        process.kill()
        process.wait()


def _split(store: Store) -> tuple[str, str]:
    bucket, _, prefix = store.url.removeprefix("s3://").partition("/")
    return bucket, prefix


@contextmanager
def lakefuse(bench: Bench, store: Store, *flags: str) -> Iterator[Mounted]:
    with bench.mount(store, *flags) as mount:
        if not os.listdir(mount):
            mount.repo("bench")
        # Nothing has opened the repo yet, so a cold measurement includes reading its journal.
        yield Mounted(mount / "bench/@main", lambda files: mount.call("commit", "bench/@main", message="Add"))


@contextmanager
def rclone(bench: Bench, store: Store, write_back: str = "1ms") -> Iterator[Mounted]:
    """By default it would wait five seconds before each upload."""
    bucket, prefix = _split(store)
    listing = bench.minio.s3_client().get_paginator("list_objects_v2")

    def upload(files: int) -> None:
        def stored() -> int:
            return sum(page["KeyCount"] for page in listing.paginate(Bucket=bucket, Prefix=f"{prefix}/"))

        # Listing often would slow the uploads, so look again only when the rest may be done.
        while (missing := files - stored()) > 0:
            time.sleep(min(max(missing * 0.001, 0.05), 1))

    with bench.scratch() as directory:
        command = [
            program("rclone"), "mount", f":s3:{bucket}/{prefix}", directory / "mnt", "--config", os.devnull,
            "--vfs-cache-mode", "full", "--cache-dir", directory / "cache", "--vfs-write-back", write_back,
            "--s3-provider", "Minio", "--s3-env-auth", "--s3-endpoint", store.endpoint,
            "--s3-no-check-bucket",
        ]  # fmt: skip
        with _serving(command, directory / "mnt", store.env):
            yield Mounted(directory / "mnt", upload)


@contextmanager
def s3fs(bench: Bench, store: Store) -> Iterator[Mounted]:
    """It uploads each file as it is closed."""
    bucket, prefix = _split(store)
    bench.minio.s3_client().put_object(Bucket=bucket, Key=f"{prefix}/")
    with bench.scratch() as directory:
        keys = directory / "keys"
        keys.touch(0o600)
        keys.write_text(f"{store.env['AWS_ACCESS_KEY_ID']}:{store.env['AWS_SECRET_ACCESS_KEY']}\n")
        options = (
            f"url={store.endpoint},use_path_request_style,use_cache={directory}/cache,passwd_file={keys}"
        )
        command = [program("s3fs"), f"{bucket}:/{prefix}", directory / "mnt", "-f", "-o", options]
        with _serving(command, directory / "mnt", store.env):
            yield Mounted(directory / "mnt")


@contextmanager
def ext4(bench: Bench, store: Store) -> Iterator[Mounted]:
    """The disk beneath all the others, whatever its file system."""
    with bench.scratch() as directory:
        yield Mounted(directory)


@contextmanager
def nothing(bench: Bench, store: Store) -> Iterator[Mounted]:
    with bench.scratch() as directory:
        point = directory / "mnt"
        with _serving([sys.executable, "-m", "benchmarks.support.nothing", point], point, {}):
            yield Mounted(point)
