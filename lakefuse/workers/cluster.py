"""Runs on a Dask cluster. Each Dask worker mounts the store itself, and only ids come back."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lakefuse.errors import LakeError, MissingExtra, MountError
from lakefuse.pipelines.messages import MountInfo, Uploaded
from lakefuse.session import Mounted, Place
from lakefuse.workers.batches import RunBatch, Signal, run_batch
from lakefuse.workers.worker import RunsLost, mount_info

_CONNECT_SECONDS = 10
_MOUNT_SCRIPT = """
cd "$1" && shift && mkdir mount || exit
if "$@" mount --state state; then
    echo mounted
    read -r _
    "$1" -m lakefuse unmount mount || fusermount3 -uz mount
fi
rmdir mount && rm -rf state && rmdir "$PWD"
"""
"""Its standard input closes when the Dask worker ends, however that ends. Then it clears the mount away."""
_mounts: dict[tuple[str, tuple[str, ...]], tuple[Place, subprocess.Popen[bytes]]] = {}
"""This Dask worker's mount of each lake, with the shell that will unmount it."""
_mounting = threading.Lock()


class ClusterError(LakeError):
    code = "cluster_error"


@contextmanager
def _asking_dask() -> Iterator[None]:
    try:
        yield
    except LakeError:
        raise
    except Exception as error:
        if type(error).__name__ == "KilledWorker":
            raise RunsLost("each Dask worker that took one of its runs died") from error
        raise ClusterError(f"the Dask cluster failed: {error!r}") from error


class _ClusterSignal:
    def __init__(self, event: Any) -> None:
        self._event = event
        self.name: str = event.name

    @_asking_dask()
    def set(self) -> None:
        self._event.set()

    @_asking_dask()
    def is_set(self) -> bool:
        return bool(self._event.is_set())


class ClusterRunner:
    def __init__(self, address: str, info: MountInfo) -> None:
        try:
            import distributed
        except ImportError as error:
            raise MissingExtra("dask", "--scheduler") from error
        self._dask: Any = distributed
        self._info = info
        try:
            # A client that fails on the address itself hangs when it is collected.
            self._dask.comm.get_address_host_port(address)
            self._client = self._dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, NotImplementedError) as error:
            raise ClusterError(
                f"cannot reach a Dask scheduler at {address}: {error}",
                hint="give the address that `dask scheduler` prints, such as tcp://HOST:8786",
            ) from None

    @_asking_dask()
    def slots(self) -> int:
        return int(sum(self._client.nthreads().values()))

    def signal(self) -> Signal:
        return _ClusterSignal(self._dask.Event(client=self._client))

    def check(self) -> None:
        if self._client.status == "closed":
            raise ClusterError("the Dask scheduler has gone", hint="start it, and then this worker again")

    @_asking_dask()
    def submit(self, batch: RunBatch, started: Signal, stop: Signal) -> Future[Uploaded]:
        assert isinstance(started, _ClusterSignal) and isinstance(stop, _ClusterSignal)
        task = self._client.submit(_run_there, self._info, batch, started.name, stop.name, pure=False)
        result: Future[Uploaded] = Future()

        def pass_on(_: object) -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(_asking_dask()(task.result)())
                except LakeError as error:
                    result.set_exception(error)

        task.add_done_callback(pass_on)
        result.add_done_callback(lambda _: task.release())
        return result

    def close(self) -> None:
        self._client.close()


def _own_mount(like: MountInfo) -> tuple[Place, MountInfo]:
    key = like.lake, like.options
    with _mounting:
        if key in _mounts:
            mount, shell = _mounts[key]
            try:
                return mount, mount_info(mount)
            except MountError:
                del _mounts[key]
                shell.communicate()
        mount, _ = _mounts[key] = _mount(like)
        return mount, mount_info(mount)


def _mount(like: MountInfo) -> tuple[Place, subprocess.Popen[bytes]]:
    hint = "every Dask worker needs FUSE, and the store at the same address with its credentials"
    if like.store.startswith("/") and not os.path.isdir(like.store):
        raise ClusterError(f"a Dask worker has no directory {like.store}", hint=hint)
    # Not in Dask's own directory: Dask empties that of a dead worker, and would go on into the lake.
    directory = Path(tempfile.mkdtemp(prefix="lakefuse-dask-")).resolve()
    command = [sys.executable, "-m", "lakefuse", "mount", *like.options, like.store]
    with tempfile.TemporaryFile() as said:
        shell = subprocess.Popen(
            ["sh", "-c", _MOUNT_SCRIPT, "sh", directory, *command],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=said, start_new_session=True,
        )  # fmt: skip
        assert shell.stdout is not None
        if shell.stdout.readline() != b"mounted\n":
            shell.communicate()
            said.seek(0)
            cause = " ".join(said.read().decode(errors="replace").split())
            raise ClusterError(f"a Dask worker cannot mount {like.store}: {cause}", hint=hint)
    return Place(Mounted(directory / "mount")), shell


def _run_there(like: MountInfo, batch: RunBatch, started: str, stop: str) -> Uploaded:
    import distributed

    dask: Any = distributed
    mount, info = _own_mount(like)
    if info.lake != like.lake:
        raise ClusterError(f"for a Dask worker, {like.store} is another lake", hint="check its environment")
    return run_batch(mount, info, batch, dask.Event(started), dask.Event(stop))
