"""The daemon's life: open the lake, mount it, serve until told to stop, and save."""

import gc
import logging
import os
import re
import signal
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pyfuse3
import trio

from lakefuse.blocking import never_waiting
from lakefuse.errors import MountError
from lakefuse.lake.lake import Lake
from lakefuse.lake.opening import open_lake
from lakefuse.lake.options import Options
from lakefuse.mount import dispatch
from lakefuse.mount.background import Attached
from lakefuse.mount.channel import OperationRunner
from lakefuse.mount.handlers import Handlers
from lakefuse.mount.invalidation import Invalidator
from lakefuse.mount.notify import notify
from lakefuse.platform.disk import memory_file
from lakefuse.platform.mounts import Mount, fuse_descriptors, lake_at
from lakefuse.platform.tuning import tune_process

log = logging.getLogger(__name__)

_FAREWELL_SECONDS = 30.0
_LAST_SECONDS = 75.0
"""From the order to stop until the daemon goes, whatever it is doing. systemd would wait for 90."""


def serve(options: Options, covered: os.stat_result, parent: Attached) -> None:
    assert options.mountpoint is not None
    tune_process()
    with open_lake(options) as lake, ExitStack() as running:
        parent.log_to(lake.state.path / "log")
        runner, initialised = OperationRunner(lake, Invalidator()), trio.Event()
        handlers = Handlers(runner, covered, initialised.set)
        gc.freeze()
        stop = _Stop()
        _mount(handlers, options.mountpoint, _mount_options(lake))
        lake.staging.shared.kernel = runner.kernel
        lake.background.every(0.5, "showing repos", handlers.show_repos)
        lake.background.every(60, "rotating the log", lambda: parent.log_to(lake.state.path / "log"))
        running.callback(_await_calls, runner)
        running.callback(_close, options.mountpoint, lake_at(options.mountpoint))
        running.callback(runner.kernel.close)
        with never_waiting():
            trio.run(_answer_requests, runner, initialised, parent, stop)
        stop.ignore_signals()
    log.info("unmounted %s", options.mountpoint)


class _Stop:
    """From the mount on, a signal starts a clean stop, and cannot cut one short."""

    def __init__(self) -> None:
        # Whoever started the daemon under nohup wants it to outlive the terminal.
        hangup = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)
        self.signals = (signal.SIGTERM, signal.SIGINT, *hangup)
        self.was_signalled = self._has_begun = False
        for number in self.signals:
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.was_signalled = True

    def ignore_signals(self) -> None:
        """Python takes its handlers away as it exits, and a second SIGTERM would then look like a crash."""
        for number in self.signals:
            signal.signal(number, signal.SIG_IGN)

    def begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            notify("STOPPING=1")
            limit = threading.Timer(_LAST_SECONDS, self._give_up)
            limit.daemon = True
            limit.start()

    def _give_up(self) -> None:
        log.warning("exiting with work unfinished, which the next mount takes care of")
        os._exit(1)


def _mount_options(lake: Lake) -> set[str]:
    """Never `ro`: clients ask their questions by writing to a file. Each change is refused instead."""
    name = re.sub(r"[^\w./:@+=-]", "_", lake.store.storage.url, flags=re.ASCII)
    shared = {"allow_other", "default_permissions"} if lake.options.allow_other else set()
    return {"subtype=lakefuse", f"fsname={name}", *shared}


def _mount(handlers: Handlers, path: Path, options: set[str]) -> None:
    # libfuse and fusermount3 give their reasons on standard error only.
    with memory_file() as said:
        stderr = os.dup(2)
        os.dup2(said.fileno(), 2)
        try:
            pyfuse3.init(handlers, str(path), options)
        except RuntimeError:
            said.seek(0)
            reason = " ".join(said.read().decode(errors="replace").split())
            hint = "you need write permission on it, and a container needs --cap-add SYS_ADMIN"
            if "user_allow_other" in reason:
                hint = "as root, add the line user_allow_other to /etc/fuse.conf"
            elif "username" in reason:
                hint = "fusermount3 needs an entry for this user in /etc/passwd"
            raise MountError(f"cannot mount on {path}: {reason}", hint=hint) from None
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    for descriptor in fuse_descriptors():
        dispatch.take_requests_directly(descriptor)


def _close(path: Path, mount: Mount) -> None:
    """Unmounting goes by path, and after a lazy unmount that path may lead to another mount."""
    is_ours = False
    with suppress(MountError, OSError):
        is_ours = lake_at(path) == mount
    pyfuse3.close(unmount=is_ours)


async def _answer_requests(
    runner: OperationRunner, initialised: trio.Event, parent: Attached, stop: _Stop
) -> None:
    async def stop_on_signal() -> None:
        with trio.open_signal_receiver(*stop.signals) as signals:
            await initialised.wait()
            log.info("mounted %s on %s", runner.lake.store.storage.url, runner.lake.options.mountpoint)
            notify("READY=1")
            parent.ready()
            if not stop.was_signalled:
                await anext(signals)
            stop.begin()
            # Calls and invalidations under way may still need their requests answered.
            await trio.to_thread.run_sync(_await_calls, runner)
            await trio.to_thread.run_sync(runner.kernel.close)
            pyfuse3.terminate()
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stop_on_signal)
        await pyfuse3.main(min_tasks=4, max_tasks=dispatch.MAX_REQUESTS)
        nursery.cancel_scope.cancel()
    stop.begin()


def _await_calls(runner: OperationRunner) -> None:
    runner.closing.set()
    deadline = time.monotonic() + _FAREWELL_SECONDS
    for thread in list(runner.running):
        thread.join(max(deadline - time.monotonic(), 0))
    # Actions that came through a control file or an xattr have no thread of their own.
    for workspace in list(runner.lake.staging.branches.values()):
        if workspace.acting.acquire(timeout=max(deadline - time.monotonic(), 0)):
            workspace.acting.release()
