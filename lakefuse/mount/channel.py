"""`MOUNTPOINT/.lakefuse/call`, through which the command and the Python API run operations.

`lakefuse.session.mounted` is the other end. The work is done in reads, because the kernel would let only
one write at a time into the file, and each read returns soon, so that a client can be interrupted.
"""

import errno
import json
import os
import stat
import threading
from collections.abc import Callable, Sequence

from lakefuse.blocking import on_a_thread
from lakefuse.caller import Caller
from lakefuse.errors import FileError, LakeError, as_lake_error, error_to_json
from lakefuse.fs.repos import Top
from lakefuse.fs.virtual import Controls, OpenFile, Virtual
from lakefuse.history.events import Access
from lakefuse.lake.lake import Lake
from lakefuse.mount.invalidation import Invalidator
from lakefuse.names import CONTROL_DIRECTORY
from lakefuse.operations.call import Call
from lakefuse.operations.runner import Runner
from lakefuse.operations.table import table

_MAX_REQUEST = 64 << 20
_HEARTBEAT = 0.25


class Interrupted(LakeError):
    code = "interrupted"
    errno = errno.EINTR


class OperationRunner(Runner):
    """The kernel too shows an operation's outcome when it returns."""

    def __init__(self, lake: Lake, kernel: Invalidator) -> None:
        super().__init__(lake)
        table()  # On the loop, loading it would hold up every request.
        self.kernel = kernel
        self.show_repos: Callable[[], None] = lambda: None
        self.closing = threading.Event()
        self.running: set[threading.Thread] = set()
        """Clients' calls, which outlive the requests that started them."""

    def _show(self, call: Call) -> None:
        super()._show(call)
        self.show_repos()
        self.kernel.settle()


class MountPoint(Top):
    """It takes the mode and owner of the directory that it covers."""

    def __init__(self, runner: OperationRunner, controls: Controls, covered: os.stat_result) -> None:
        access = Access(covered.st_mode & 0o7777, covered.st_uid, covered.st_gid)
        super().__init__(runner.lake, controls, access, covered.st_mtime_ns)
        self._runner = runner

    def child(self, name: str) -> Virtual:
        is_ours = name == CONTROL_DIRECTORY.decode()
        return _ChannelDirectory(self._runner, self) if is_ours else super().child(name)


class _ChannelDirectory(Virtual):
    def __init__(self, runner: OperationRunner, top: Virtual) -> None:
        super().__init__("channel", Access(0o555, top.access.uid, top.access.gid), top.time_ns)
        self._runner = runner

    def names(self) -> Sequence[str]:
        return ["call"]

    def child(self, name: str) -> Virtual:
        if name != "call":
            raise FileError(errno.ENOENT)
        return _ChannelFile(self._runner, self)


class _ChannelFile(Virtual):
    kind = stat.S_IFREG

    def __init__(self, runner: OperationRunner, parent: Virtual) -> None:
        super().__init__("channel call", Access(0o666, parent.access.uid, parent.access.gid), parent.time_ns)
        self._runner = runner

    def open(self, flags: int, caller: Caller) -> OpenFile:
        return _Channel(self._runner, caller)


class _Channel(OpenFile):
    def __init__(self, runner: OperationRunner, caller: Caller) -> None:
        self._runner = runner
        self._caller = caller
        self._request = bytearray()
        self._is_started = self._is_abandoned = False
        self._progress = b""
        self._reply = memoryview(b"")
        self._done = threading.Event()

    def write(self, offset: int, data: bytes) -> None:
        if self._is_started or len(self._request) + len(data) > _MAX_REQUEST:
            raise FileError(errno.EINVAL)
        self._request += data

    def read(self, offset: int, size: int) -> bytes:
        if not self._is_started:
            self._is_started = True
            thread = threading.Thread(target=self._serve, name="call", daemon=True)
            thread.start()
        if not self._done.is_set():
            on_a_thread()
        if not self._done.wait(_HEARTBEAT):
            return self._progress + b"\n" if len(self._progress) < size else b"\n"
        data, self._reply = self._reply[:size], self._reply[size:]
        return bytes(data)

    def close(self) -> None:
        self._is_abandoned = True

    def _report(self, step: str, done: int, total: int | None) -> None:
        if self._is_abandoned or self._runner.closing.is_set():
            raise Interrupted("it was interrupted", hint="run it again")
        self._progress = json.dumps({"progress": (step, done, total)}).encode()

    def _serve(self) -> None:
        self._runner.running.add(threading.current_thread())
        try:
            reply = self._runner.answer(self._request, self._caller, self._report)
        except Exception as error:
            reply = _failure(as_lake_error(error))
        finally:
            self._runner.running.discard(threading.current_thread())
        self._reply = memoryview(reply + b"\n")
        self._done.set()


def _failure(error: LakeError) -> bytes:
    return json.dumps(error_to_json(error), default=str).encode()
