"""Starting the daemon in the background, and hearing from it whether the mount came up."""

import fcntl
import io
import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from lakefuse.errors import LakeError, MountError, as_lake_error

_LARGEST_LOG = 8 << 20


class Attached:
    """A daemon in the foreground, which logs to standard error."""

    def __init__(self) -> None:
        self._handler = logging.StreamHandler()
        stamp = "" if os.environ.get("JOURNAL_STREAM") else "%(asctime)s "
        logging.basicConfig(format=stamp + "%(levelname)s %(message)s", handlers=[self._handler])
        logging.getLogger("lakefuse").setLevel(logging.INFO)

    def log_to(self, path: Path) -> None:
        pass

    def ready(self) -> None:
        pass


class _Detached(Attached):
    def __init__(self, pipe: int) -> None:
        super().__init__()
        self._pipe: int | None = pipe
        self._early = io.StringIO()
        self._handler.setStream(self._early)

    def log_to(self, path: Path) -> None:
        """Call it again from time to time, to start a new file once the old one is large."""
        self._handler.setStream(sys.stderr)
        # On a full disk, a mount is the only way to delete staged files.
        with suppress(OSError):
            if path.exists() and path.stat().st_size > _LARGEST_LOG:
                path.replace(path.with_suffix(".old"))
            fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            os.dup2(fd, 2)
            os.close(fd)
            sys.stderr.write(self._early.getvalue())
            self._early.truncate(0)

    def ready(self) -> None:
        # Not sooner: until the mount is up, autofs lets only the automounter's process group at its path.
        os.setsid()
        self._tell({})

    def failed(self, error: LakeError) -> None:
        logging.getLogger("lakefuse").warning("stopped: %s", error)
        has_log = self._handler.stream is not self._early
        hint = error.hint if has_log or error.code != LakeError.code else "--foreground shows the details"
        self._tell({"code": error.code, "message": error.message, "hint": hint})

    def _tell(self, message: dict[str, str]) -> None:
        if self._pipe is not None:
            fd, self._pipe = self._pipe, None
            with suppress(BrokenPipeError), open(fd, "w") as pipe:
                json.dump(message, pipe)


def start(serve: Callable[[Attached], None]) -> None:
    """Run `serve` in a new process. Return when it is ready, or raise what stopped it."""
    readable, writable = os.pipe()
    sys.stdout.flush()
    if not os.fork():
        _become_daemon(serve, writable)
    os.close(writable)
    with open(readable) as pipe:
        told = pipe.read()
    if not told:
        raise MountError("the daemon ended before the mount was up", hint="--foreground shows why")
    if message := json.loads(told):
        error = LakeError(message["message"], hint=message["hint"])
        error.code = message["code"]
        raise error


def _become_daemon(serve: Callable[[Attached], None], pipe: int) -> NoReturn:
    status = 1
    try:
        os.chdir("/")
        pipe = fcntl.fcntl(pipe, fcntl.F_DUPFD_CLOEXEC, 3)  # It has a stream's number if that one was closed.
        # Whoever reads the command's output would otherwise wait for the daemon too.
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        sys.stderr = sys.stderr or open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        parent = _Detached(pipe)
        try:
            serve(parent)
            status = 0
        except Exception as error:
            parent.failed(as_lake_error(error))
    finally:
        os._exit(status)
