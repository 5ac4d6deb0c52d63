"""Running some of a job's runs, one after another, on this machine's mount."""

import fcntl
import marshal
import os
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Protocol

import msgspec

from lakefuse.errors import LakeError
from lakefuse.pipelines.messages import (
    CopyOrder,
    FinishedRun,
    JobSpec,
    LogUpdate,
    MountInfo,
    Reads,
    ReadsQuery,
    RunOrder,
    Upload,
    Uploaded,
)
from lakefuse.pipelines.records import Failure
from lakefuse.platform import linux
from lakefuse.provenance.recording import supervisor
from lakefuse.session import Place, ask

STOPPED = Failure("it was stopped")


_LAUNCHER = linux.script("lakefuse.workers.launcher")
_LOOK_SECONDS = 0.2
_FIRST_POST_SECONDS = 1.0
_POST_SECONDS = 5.0
_Pairs = list[tuple[bytes, bytes]]


class Signal(Protocol):
    """An event of threads, or of a Dask cluster."""

    def set(self) -> object: ...

    def is_set(self) -> bool: ...


class RunBatch(msgspec.Struct, frozen=True):
    """Its runs share their packs, so that a thousand small runs are not a thousand uploads."""

    spec: JobSpec
    runs: tuple[RunOrder, ...]
    stop_at_failure: bool
    origin: bytes
    """The mount point of the worker that leads the job."""


def run_batch(mount: Place, info: MountInfo, batch: RunBatch, started: Signal, stop: Signal) -> Uploaded:
    if stop.is_set():
        return Uploaded()
    started.set()
    with _scratch(Path(os.fsdecode(info.scratch))) as scratch:
        ask(NoneType, mount, "worker_copy", CopyOrder(batch.spec.code, b"", bytes(scratch / "code")))
        done: list[FinishedRun] = []
        for order in batch.runs:
            if done and stop.is_set():
                break
            directory = scratch / str(len(done))
            shutil.copytree(scratch / "code", directory / "work")
            done.append(_run(mount, info, batch, order, directory, stop))
            for part in ("work", "in", "copies"):
                _remove(directory / part)
            if done[-1].failure and batch.stop_at_failure:
                break
        return ask(Uploaded, mount, "worker_upload", Upload(batch.spec, tuple(done)))


def _run(
    mount: Place, info: MountInfo, batch: RunBatch, order: RunOrder, directory: Path, stop: Signal
) -> FinishedRun:
    here, matches, unwatched = bytes(mount.mountpoint), [], []
    for match in order.matches:
        pin = batch.spec.inputs[match.input]
        root = os.path.join(here, f"{pin.repo}/@{pin.commit}".encode())
        source = os.path.join(root, match.path)
        if _is_closed(root):
            (directory / "copies").mkdir(exist_ok=True)
            source = bytes(directory / "copies" / match.input)
            ask(NoneType, mount, "worker_copy", CopyOrder(pin, match.path, source))
            unwatched.append(match)
        matches.append((source.rstrip(b"/"), os.path.join(match.input.encode(), match.path).rstrip(b"/")))
    # Whatever the command reads by the leading worker's paths must pass through the mount that is asked.
    covers = [(here, batch.origin)] if here != batch.origin and os.path.isdir(batch.origin) else []
    bind, started = can_bind(directory.parents[1]), time.time_ns()
    with (
        _launched(directory, batch.spec.command, matches, bind, covers, mount.mountpoint) as process,
        _posting_log(mount, batch.spec, order, directory) as post,
    ):
        failure = _outcome(process, stop, post)
        reads = ask(Reads, mount, "worker_reads", ReadsQuery(info.daemon, process.pid))
    return FinishedRun(order, bytes(directory), failure, reads, started, time.time_ns(), tuple(unwatched))


def _is_closed(ref: bytes) -> bool:
    """On a shared mount, the kernel keeps even its owner out of another user's private repo."""
    try:
        os.close(os.open(ref + b"/.", os.O_RDONLY))
    except PermissionError:
        return True
    return False


@contextmanager
def _posting_log(
    mount: Place, spec: JobSpec, order: RunOrder, directory: Path
) -> Iterator[Callable[[], None]]:
    """Gives a function to call now and then. Short and silent runs cost the store nothing."""
    due, posted = time.monotonic() + _FIRST_POST_SECONDS, 0

    def send(place: bytes | None) -> None:
        with suppress(LakeError):
            ask(NoneType, mount, "worker_printing", LogUpdate(spec.job_turn, order, place))

    def post() -> None:
        nonlocal due, posted
        with suppress(FileNotFoundError):
            if time.monotonic() >= due and (size := (directory / "log").stat().st_size) != posted:
                send(bytes(directory))
                due, posted = time.monotonic() + _POST_SECONDS, size

    try:
        yield post
    finally:
        if posted:
            send(None)


@contextmanager
def _launched(
    directory: Path, command: str, matches: _Pairs, bind: bool, covers: _Pairs, mountpoint: Path
) -> Iterator[subprocess.Popen[bytes]]:
    places = {"LAKEFUSE_IN": directory / "in", "LAKEFUSE_OUT": directory / "out", "PWD": directory / "work"}
    for place in places.values():
        place.mkdir(exist_ok=True)
    environment: dict[str, str | Path] = {**os.environ, **places, "LAKEFUSE_MOUNT": mountpoint}
    (directory / "plan").write_bytes(
        marshal.dumps((supervisor.NAME, command.encode(), matches, bind, covers))
    )
    with (
        open(directory / "log", "a+b") as log,
        subprocess.Popen(
            [*_LAUNCHER, directory], bufsize=0, stdin=subprocess.PIPE,
            stdout=subprocess.PIPE, stderr=log, cwd=places["PWD"], start_new_session=True,
            env=environment,
        ) as process,
    ):  # fmt: skip
        yield process


def _outcome(process: subprocess.Popen[bytes], stop: Signal, meanwhile: Callable[[], None]) -> Failure | None:
    assert process.stdin is not None and process.stdout is not None
    answers = select.poll()
    answers.register(process.stdout, select.POLLIN)
    while not answers.poll(_LOOK_SECONDS * 1000):
        if stop.is_set():
            with suppress(BrokenPipeError):
                process.stdin.write(b"\n")
            break
        meanwhile()
    match os.read(process.stdout.fileno(), 4096).decode(errors="replace").partition(" "):
        case "exit", _, "0":
            return None
        case "exit", _, status:
            return Failure(f"it exited with status {status}", int(status))
        case "stopped", _, _:
            return STOPPED
        case "error", _, cause:
            return Failure(f"it could not be started: {cause}")
        case _:
            return Failure("the process that watched it was killed")


@cache
def can_bind(scratch: Path) -> bool:
    """Whether this user may have a mount namespace. Without one, a run gets copies of its inputs."""
    with _scratch(scratch) as directory, _launched(directory, "true", [], True, [], directory) as process:
        assert process.stdout is not None
        return os.read(process.stdout.fileno(), 4096) == b"exit 0"


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A directory that is locked while in use. Those that killed workers left are cleared first."""
    parent.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as in_use:
        with _locked(parent, fcntl.LOCK_EX):
            for old in parent.iterdir():
                with suppress(OSError), _locked(old, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    _remove(old)
            directory = Path(tempfile.mkdtemp(dir=parent))
            in_use.enter_context(_locked(directory, fcntl.LOCK_EX))
        in_use.callback(_remove, directory)
        yield directory


@contextmanager
def _locked(directory: Path, how: int) -> Iterator[None]:
    held = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(held, how)
        yield
    finally:
        os.close(held)


def _remove(directory: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(directory, ignore_errors=True)
    if directory.is_dir() and not directory.is_symlink():
        # Read-only directories keep their files, and only `rm` copes with any depth.
        subprocess.run(["chmod", "-R", "u+rwx", directory], capture_output=True)
        subprocess.run(["rm", "-rf", "--one-file-system", directory], capture_output=True)
