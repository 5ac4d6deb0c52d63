"""`lakefuse://` paths on MinIO, with no mount, beside the Python library s3fs."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.files import Timings, beside_peers, medians
from benchmarks.support import large_repos
from benchmarks.support.harness import Bench, Row, seconds
from benchmarks.support.large_repos import NAME, path_of
from benchmarks.support.latency import delayed
from tests.support.commands import BIN
from tests.support.programs import CHECKOUT
from tests.support.servers import Store

READ = "Read 2,000 files of 4 KiB one by one, cold"
TRANSACTION = "Write them in a transaction"
COPY = "Write them with `cp -r`"
WRITE = "Write them one by one, each durable at `close`"
LARGE = "Read 512 MiB, cold"
TARGETS = {READ: 10, TRANSACTION: 5, COPY: 5, WRITE: 0.5, LARGE: 1}

_PEER = "s3fs (Python)"
_CLIENT = Path(__file__).with_name("url_client.py")
_MAIN = "lakefuse://bench/@main"


@contextmanager
def _cold(bench: Bench, store: Store) -> Iterator[dict[str, str]]:
    """The environment of a process that finds nothing cached."""
    with bench.scratch() as home:
        homes = dict.fromkeys(("XDG_STATE_HOME", "XDG_CACHE_HOME"), str(home))
        yield {**os.environ, **store.env, **homes, "LAKEFUSE_STORE": store.url}


def _run(bench: Bench, store: Store, *command: object) -> str:
    with _cold(bench, store) as env:
        return subprocess.check_output(list(map(str, command)), env=env, text=True)


def _ours(bench: Bench) -> Timings:
    store, files, size = bench.minio.fresh_store(), bench.scaled(2000), bench.scaled(512)
    lakefuse = partial(_run, bench, store, BIN / "lakefuse")
    client = partial(_run, bench, store, sys.executable, _CLIENT)
    lakefuse("mkdir", "lakefuse://bench")
    yield TRANSACTION, float(client("write-in-transaction", f"{_MAIN}/small", files))
    yield READ, float(client("read", f"{_MAIN}/small", files))
    yield WRITE, float(client("write", f"{_MAIN}/single", files))
    lakefuse("commit", _MAIN, "-m", "Write")
    with bench.scratch() as local:
        for number in range(files):
            (local / str(number)).write_bytes(os.urandom(4096))
        yield COPY, seconds(lambda: lakefuse("cp", "-r", local, f"{_MAIN}/copied"))
    client("fill-large", f"{_MAIN}/large", size)
    lakefuse("commit", _MAIN, "-m", "Write")
    yield LARGE, float(client("read-large", f"{_MAIN}/large", size))


def _theirs(bench: Bench) -> Timings:
    store, files, size = bench.minio.fresh_store(), bench.scaled(2000), bench.scaled(512)
    client = partial(_run, bench, store, CHECKOUT / ".tools/python-s3fs/bin/python", _CLIENT)
    written = float(client("write", f"{store.url}/small", files))
    yield from ((work, written) for work in (TRANSACTION, COPY, WRITE))
    yield READ, float(client("read", f"{store.url}/small", files))
    client("fill-large", f"{store.url}/large", size)
    yield LARGE, float(client("read-large", f"{store.url}/large", size))


def _racing(bench: Bench) -> Iterator[Row]:
    store, each = bench.minio.fresh_store(), bench.scaled(100)
    _run(bench, store, BIN / "lakefuse", "mkdir", "lakefuse://bench")
    with delayed(store) as far, _cold(bench, far) as env:
        commands = ([sys.executable, _CLIENT, "write-racing", f"{_MAIN}/{n}", str(each)] for n in range(16))
        writers = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for command in commands]
        slowest = max(float(writer.communicate()[0]) for writer in writers)
    landed = json.loads(_run(bench, store, BIN / "lakefuse", "status", _MAIN, "--json"))["changes"]
    assert len(landed) == 16 * each
    yield Row.under("The longest write, of 16 processes that write 100 files each, 20 ms away", slowest, 5)


def _in_large_repos(bench: Bench) -> Iterator[Row]:
    store, count = bench.minio.fresh_store(), bench.scaled(1_000_000)
    with large_repos.new_repo(bench, store) as repo:
        large_repos.fill(repo, count, "nested")
    main = f"lakefuse://{NAME}/@main"
    first_byte = partial(_run, bench, store, sys.executable, _CLIENT, "first-byte")
    taken = bench.median(lambda: seconds(lambda: first_byte(f"{main}/{path_of(count // 2, 'nested')}", 0)))
    yield Row.under("A new process's first byte, at a million files", taken, 1.5)
    store = bench.minio.fresh_store()
    with large_repos.new_repo(bench, store) as repo:
        large_repos.fill(repo, count // 10, "nested")
    lakefuse = partial(_run, bench, store, BIN / "lakefuse")
    lakefuse("mkdir", f"lakefuse://{NAME}/@other")
    names = iter(range(bench.rounds))
    copy = partial(lakefuse, "cp", "-r", f"{main}/top")
    taken = bench.median(lambda: seconds(lambda: copy(f"lakefuse://{NAME}/@other/{next(names)}")))
    yield Row.under("`cp -r` of 100,000 files to another branch", taken, 1)


def run(bench: Bench) -> list[Row]:
    found = medians(bench.rounds, {"lakefuse": partial(_ours, bench), _PEER: partial(_theirs, bench)})
    beside = [beside_peers(work, found[work], (_PEER,), times) for work, times in TARGETS.items()]
    return [*beside, *_racing(bench), *_in_large_repos(bench)]
