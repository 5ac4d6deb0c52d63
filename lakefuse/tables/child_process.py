"""Table work in a child process, which keeps DuckDB's memory and crashes away from whoever asks.

The child has no way into the lake. It asks for the blocks of a file when it must read it, so it needs no
mount, and can read only what it was given. It may have parsed a hostile file, so it replies in plain JSON.
"""

import importlib
import io
import json
import os
import pickle
import pkgutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast, get_type_hints

import msgspec

from lakefuse.caller import Caller
from lakefuse.errors import LakeError, as_lake_error, error_from_json, error_to_json
from lakefuse.tables.errors import reading
from lakefuse.tables.source import Blocks

P = ParamSpec("P")
T = TypeVar("T")

_TICK_SECONDS = 0.25
_VARIABLES = ("PYTHONPATH", "LD_LIBRARY_PATH", "LAKEFUSE_TABLE_MEMORY")
"""All that the child inherits. The rest may hold the store's keys."""
_LOADED_ON_DEMAND = (
    "bs4", "datetime", "decimal", "deltalake", "duckdb", "gzip", "pyarrow.parquet", "pyiceberg.catalog.noop",
    "pyiceberg.io.pyarrow", "pyiceberg.serializers", "python_calamine", "uuid",
)  # fmt: skip


class TableProcess:
    """Starts on first use. `tick` is called during long work, and raises to end it.

    Under root, the child takes the identity of `user` before it parses anything.
    """

    def __init__(self, tick: Callable[[], None], user: Caller | None = None) -> None:
        self._tick = tick
        self._user = user if user and user.uid and os.geteuid() == 0 else None
        self._running = ExitStack()
        self._child: tuple[Connection, Path] | None = None

    def close(self) -> None:
        self._child = None
        self._running.close()

    @property
    def scratch(self) -> Path:
        """A directory in which the child may leave files, until it fails or is closed."""
        return self._started()[1]

    def run(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Calls a module's function there. Its result must be annotated with a type that msgspec knows."""
        try:
            kind, answer = self._exchange(partial(function, *arguments, **keywords))
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | ConnectionError):
                raise LakeError("the process that reads tables ended, perhaps for lack of memory") from None
            raise
        if kind == "error":
            raise error_from_json(answer)
        return cast(T, msgspec.convert(answer, get_type_hints(function)["return"]))

    def _started(self) -> tuple[Connection, Path]:
        if self._child is None:
            user = self._user
            # Another user may have no way into root's own TMPDIR.
            made = tempfile.TemporaryDirectory(prefix="lakefuse-tables-", dir="/tmp" if user else None)
            scratch = self._running.enter_context(made)
            ours, theirs = socket.socketpair()
            link = self._running.enter_context(Connection(ours.detach()))
            variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
            variables["MIMALLOC_ALLOW_THP"] = "0"  # Arrow's huge pages cost more to clear than they save.
            command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
            if user:
                os.chown(scratch, user.uid, user.gid)
                command += map(str, (user.uid, user.gid, *user.groups))
            with theirs:
                # Its own scratch files go in ours, so that they are removed however it ends.
                variables["TMPDIR"] = scratch
                child = subprocess.Popen(command, stdin=theirs.fileno(), env=variables, cwd="/")
            self._running.callback(child.wait)
            self._running.callback(child.kill)
            self._child = link, Path(scratch)
        return self._child

    def _exchange(self, work: Callable[[], object]) -> tuple[str, Any]:
        link, _ = self._started()
        files: list[Blocks] = []

        class Sender(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                if not isinstance(value, Blocks):
                    return None
                files.append(value)
                return len(files) - 1

        Sender(request := io.BytesIO()).dump(work)
        link.send_bytes(request.getvalue())
        blocks: Iterator[bytes] = iter(())
        block = b""
        while True:
            while not link.poll(_TICK_SECONDS):
                self._tick()
            self._tick()
            kind, value = json.loads(link.recv_bytes())
            if kind == "open":
                blocks = iter(files[value].read())
                block = next(blocks, b"")
            elif kind != "read":
                return kind, value
            link.send_bytes(block)
            block = next(blocks, b"")  # While the child stores the last.


def main() -> None:
    link = Connection(sys.stdin.fileno())

    def send(kind: str, value: object = None) -> None:
        link.send_bytes(json.dumps((kind, msgspec.to_builtins(value))).encode())

    def read(number: int) -> Iterator[bytes]:
        send("open", number)
        while block := link.recv_bytes():
            yield block
            send("read")

    class Receiver(pickle.Unpickler):
        def persistent_load(self, number: int) -> Blocks:
            return Blocks(partial(read, number))

    with suppress(EOFError, ConnectionError):
        while True:
            work = Receiver(io.BytesIO(link.recv_bytes())).load()
            if sys.argv[1:] and os.geteuid() == 0:
                _become(*map(int, sys.argv[1:]))
            try:
                with reading("the table"):
                    send("result", work())
            except Exception as error:
                send("error", error_to_json(as_lake_error(error)))


def _become(uid: int, gid: int, *groups: int) -> None:
    os.setgroups(groups)
    os.setgid(gid)
    os.setreuid(uid, 0)  # `os.access` goes by the real user.
    places = [__file__, *filter(os.path.exists, sys.path)]
    if not all(os.access(place, os.R_OK) for place in places):
        _load_everything()
    os.setuid(uid)


def _load_everything() -> None:
    """Whatever would be loaded on demand, for a user who has no access to this Python."""
    names = list(_LOADED_ON_DEMAND)
    for package in map(importlib.import_module, ("lakefuse.tables", "encodings")):
        names += [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in names:
        with suppress(ImportError):  # The extras may be absent, and some encodings are for Windows only.
            importlib.import_module(name)
