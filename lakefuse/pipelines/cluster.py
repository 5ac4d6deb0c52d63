"""Runs on a Dask cluster. Each Dask worker mounts the store itself, and only ids come back."""

import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from lakefuse.client import Place
from lakefuse.errors import LakeError, MissingExtra, MountError
from lakefuse.pipelines.batches import Batch, Signal, run_batch
from lakefuse.pipelines.messages import Site, Uploaded
from lakefuse.pipelines.worker import RunsLost, site_of

_CONNECT_SECONDS = 10
_KEEPER = """
cd "$1" && shift && mkdir mount || exit
if "$@" mount --state state; then
    echo mounted
    read -r _
    "$1" -m lakefuse unmount mount || fusermount3 -uz mount
fi
rmdir mount && rm -rf state && rmdir "$PWD"
"""
"""Its standard input closes when the Dask worker ends, however that ends. Then it clears the mount away."""


class ClusterError(LakeError):
    code = "cluster_error"


class ClusterRunner:
    def __init__(self, address: str, site: Site) -> None:
        try:
            import distributed
        except ImportError as error:
            raise MissingExtra("dask", "--scheduler") from error
        self._dask: Any = distributed
        self._site = site
        try:
            self._client = self._dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ClusterError(
                f"cannot reach a Dask scheduler at {address}: {error}",
                hint="give the address that `dask scheduler` prints, such as tcp://HOST:8786",
            ) from None

    def slots(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    def signal(self) -> Signal:
        event: Signal = self._dask.Event(client=self._client)
        return event

    def check(self) -> None:
        if self._client.status == "closed":
            raise ClusterError("the Dask scheduler has gone", hint="start it, and then this worker again")

    def submit(self, batch: Batch, started: Signal, stop: Signal) -> Future[Uploaded]:
        names = started.name, stop.name  # type: ignore[attr-defined]
        task = self._client.submit(_run_there, self._site, batch, *names, pure=False)
        result: Future[Uploaded] = Future()

        def pass_on(_: object) -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(task.result())
                except Exception as error:
                    result.set_exception(self._translated(error))

        task.add_done_callback(pass_on)
        result.add_done_callback(lambda _: task.release())
        return result

    def _translated(self, error: Exception) -> LakeError:
        if isinstance(error, self._dask.KilledWorker):
            return RunsLost("each Dask worker that took one of its runs died")
        return error if isinstance(error, LakeError) else ClusterError(f"the Dask cluster failed: {error!r}")

    def close(self) -> None:
        self._client.close()


class _Mounts:
    """This Dask worker's mount of each lake."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[tuple[str, tuple[str, ...]], tuple[Place, subprocess.Popen[bytes]]] = {}

    def of(self, like: Site) -> tuple[Place, Site]:
        with self._lock:
            key = like.lake, like.options
            if key in self._held:
                mount, keeper = self._held[key]
                try:
                    return mount, site_of(mount)
                except MountError:
                    del self._held[key]
                    keeper.communicate()
            mount, _ = self._held[key] = _mount(like)
            return mount, site_of(mount)


def _mount(like: Site) -> tuple[Place, subprocess.Popen[bytes]]:
    hint = "every Dask worker needs FUSE, and the store at the same address with its credentials"
    if like.store.startswith("/") and not os.path.isdir(like.store):
        raise ClusterError(f"a Dask worker has no directory {like.store}", hint=hint)
    # Not in Dask's own directory: Dask empties that of a dead worker, and would go on into the lake.
    directory = Path(tempfile.mkdtemp(prefix="lakefuse-dask-")).resolve()
    command = [sys.executable, "-m", "lakefuse", "mount", *like.options, like.store]
    with tempfile.TemporaryFile() as said:
        keeper = subprocess.Popen(
            ["sh", "-c", _KEEPER, "sh", directory, *command],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=said, start_new_session=True,
        )  # fmt: skip
        assert keeper.stdout is not None
        if keeper.stdout.readline() != b"mounted\n":
            keeper.communicate()
            said.seek(0)
            cause = " ".join(said.read().decode(errors="replace").split())
            raise ClusterError(f"a Dask worker cannot mount {like.store}: {cause}", hint=hint)
    return Place(directory / "mount"), keeper


_mounts = _Mounts()


def _run_there(like: Site, batch: Batch, started: str, stop: str) -> Uploaded:
    import distributed

    dask: Any = distributed
    mount, site = _mounts.of(like)
    if site.lake != like.lake:
        raise ClusterError(f"for a Dask worker, {like.store} is another lake", hint="check its environment")
    return run_batch(mount, site, batch, dask.Event(started), dask.Event(stop))
