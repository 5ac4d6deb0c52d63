"""Starting a command as a job that has instructions: for `run --input`, `rerun` and `refresh`."""

import marshal
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO, NoReturn

from msgspec.structs import astuple, replace

from lakefuse.caller import Caller
from lakefuse.errors import InvalidValue, NotFound
from lakefuse.names import is_within
from lakefuse.platform import namespace
from lakefuse.platform.disk import memory_file
from lakefuse.platform.namespace import Layout
from lakefuse.provenance.recording import supervisor
from lakefuse.provenance.records.instructions import Instructions
from lakefuse.provenance.records.model import OutsideFile
from lakefuse.provenance.records.outside import Rights, hash_of, stamps
from lakefuse.provenance.rerun.commands import CannotReplay, ReplayCommand, Reread, shown
from lakefuse.session import find_mount

INSIDE = "LAKEFUSE_RERUN"
_SECONDS_TO_STOP = 5.0


def require_outside_a_replay() -> None:
    if INSIDE in os.environ:
        raise CannotReplay(
            "this command is itself part of a rerun or a refresh",
            hint="put `lakefuse run --` before the step that you want to run again",
        )


def run_with_inputs(paths: Sequence[str], words: Sequence[str], *, as_json: bool) -> NoReturn:
    declared = tuple(dict.fromkeys(os.path.abspath(os.fsencode(path)) for path in paths))
    told, reads = _with_declared(Instructions(declared), [], [])
    os.set_inheritable(reads.fileno(), True)
    argv = supervisor.command(words, told.word(), reads.fileno(), as_json=as_json)
    os.execv(argv[0], argv)


def start(command: ReplayCommand, layout: Layout, variables: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """In a mount namespace and a process group of its own. Its output goes to standard error."""
    told, reads = _with_declared(command.instructions, command.rereads, layout.points)
    argv = supervisor.command(["sh", "-c", os.fsdecode(command.script)], told.word(), reads.fileno())
    env = {**os.environ, INSIDE: "1", **variables}
    with reads:
        return namespace.start(
            layout, command.directory, argv, env, stdout=sys.stderr.fileno(), keep=[reads.fileno()]
        )


def stop(processes: Sequence["subprocess.Popen[bytes]"]) -> None:
    """End them, with all that they started."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))


def unwind_on_signals() -> None:
    """So that being told to end tidies up, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _with_declared(
    told: Instructions, rereads: Iterable[Reread], mountpoints: Sequence[bytes]
) -> tuple[Instructions, IO[bytes]]:
    """Hashes the declared inputs that lie outside the lake, and lists the rest for the supervisor to read."""
    in_lake = [
        path for path in told.declared if any(is_within(path, p) for p in mountpoints) or _is_in_a_lake(path)
    ]
    outside = [_hashed(path) for path in told.declared if path not in in_lake]
    reads = [("tree", path, "above job") for path in in_lake] + list(map(astuple, rereads))
    return replace(told, outside=(*told.outside, *outside)), memory_file(marshal.dumps(reads))


def _is_in_a_lake(path: bytes) -> bool:
    place = find_mount(os.path.realpath(path))
    if place is not None and not place.ref:
        raise InvalidValue(f"the input {shown(path)} is not in a ref", hint="give MOUNTPOINT/REPO/@REF/PATH")
    return place is not None


def _hashed(path: bytes) -> OutsideFile:
    rights = Rights.of(Caller.current())
    stamp = stamps([path], rights).get(path)
    if stamp is None or not (found := hash_of(path, stamp, rights)):
        raise NotFound(f"the input {shown(path)} holds no file that you can read", hint="check the path")
    return OutsideFile(path, found, stamp.changed_ns)
