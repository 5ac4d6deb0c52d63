"""Runs the real command with faults wired in from outside. It forks for each, so a mount costs little.

Each line of input is a command: its arguments, its environment, and a plan.
`constants` replaces values such as time limits. `trigger` is a file: once it holds a number N, the daemon
kills itself at its Nth step, where a step is a call that changes a disk. `stalls` are functions that
log "stalled" and never return, and `omitted` ones do nothing. `restarts` is a file that gets a byte
for each restart that restarts.py forces.
"""

import importlib
import itertools
import json
import logging
import os
import pkgutil
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from lakefuse.blocking import before_waiting
from lakefuse.cli.main import main
from lakefuse.operations.table import table
from tests.support.faults.restarts import force_restarts

STEPS = [
    *(f"os.{name}" for name in ("fsync", "fdatasync", "link", "rename", "unlink", "mkdir", "ftruncate")),
    "lakefuse.staging.database.Database._store",
    "lakefuse.objects.index.Index.add_pack",
    "lakefuse.objects.cache.Cache.put",
    "lakefuse.mount.invalidation.Invalidator.settle",
]


def _replace(name, make):
    owner, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    setattr(owner, attribute, make(getattr(owner, attribute)))


def _crash_on(trigger):
    count = itertools.count(1)

    def step(name):
        with suppress(FileNotFoundError, ValueError):
            if int(trigger.read_text()) == next(count):
                trigger.write_text(name)
                os.kill(os.getpid(), signal.SIGKILL)

    def preceded(real):
        def call(*arguments, **options):
            step(real.__name__)
            return real(*arguments, **options)

        return call

    def torn(real):
        def pwrite(fd, data, offset):
            half = real(fd, data[: len(data) // 2], offset)
            step("pwrite")
            return half + real(fd, data[half:], offset + half)

        return pwrite

    for name in STEPS:
        _replace(name, preceded)
    _replace("os.pwrite", torn)


def _stall(*_, **__):
    logging.getLogger("lakefuse").warning("stalled")
    before_waiting(threading.Event().wait)


def _append_byte(path):
    with open(path, "ab") as file:
        file.write(b".")


def _run(command):
    os.environ.clear()
    os.environ.update(command["env"])
    for name, value in command.get("constants", {}).items():
        _replace(name, lambda _, value=value: value)
    for name in command.get("stalls", ()):
        _replace(name, lambda _: _stall)
    for name in command.get("omitted", ()):
        _replace(name, lambda _: lambda *_: None)
    if trigger := command.get("trigger"):
        _crash_on(Path(trigger))
    if restarts := command.get("restarts"):
        force_restarts(setattr, lambda: _append_byte(restarts))
    sys.argv[1:] = command["arguments"]
    try:
        main()
    except SystemExit as ending:
        return ending.code
    return 0


def serve():
    for name in ("lakefuse.mount.daemon", "lakefuse.cli.mounting", "lakefuse.storage.s3"):
        importlib.import_module(name)
    table()
    for line in sys.stdin:
        with open(os.memfd_create("output"), "r+") as output:
            if not (child := os.fork()):
                status = 70
                try:
                    for stream in (1, 2):
                        os.dup2(output.fileno(), stream)
                    status = _run(json.loads(line))
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(status)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            output.seek(0)
            print(json.dumps([status, output.read()]), flush=True)


if __name__ == "__main__":
    serve()
