"""Reach outside the daemon on behalf of a check, in bounded time and memory."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from lakefuse.caller import Caller
from lakefuse.errors import CheckRefused
from lakefuse.platform.disk import memory_file
from lakefuse.platform.processes import has_exited

_OUTPUT_BYTES = 4096
_POLL_SECONDS = 0.01


class CheckCannotRun(CheckRefused):
    """A check gave no verdict, which refuses the action as a failure would."""


def run_command(
    command: str, directory: Path, caller: Caller, variables: Mapping[str, str], stdin: bytes, timeout: float
) -> tuple[int, str]:
    """Run by `sh` in `directory`, as the caller, without the daemon's environment and the keys in it.

    Gives the exit status and the end of the output. The child's whole process group ends with it.
    """
    if os.geteuid() not in (0, caller.uid):
        raise CheckCannotRun(
            f"this mount cannot start a command as {caller.login}",
            hint="use a mount of your own, or one that root started",
        )
    environment = {
        "PATH": os.environ.get("PATH", os.defpath),
        "LANG": os.environ.get("LANG", "C.UTF-8"),
        "HOME": caller.account.pw_dir if caller.account else "/",
        "USER": caller.login,
        "LOGNAME": caller.login,
        **variables,
    }
    # Until it calls exec, a child holds up the daemon, which must be free to answer this `cd`.
    arguments = ["/bin/sh", "-c", 'cd "$1" && exec /bin/sh -c "$2"', "sh", str(directory), command]
    user = None if caller.uid == os.geteuid() else caller
    try:
        with memory_file(stdin) as source:
            process = subprocess.Popen(
                arguments,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd="/",
                env=environment,
                start_new_session=True,
                user=user.uid if user else None,
                group=user.gid if user else None,
                extra_groups=sorted(user.groups) if user else None,
            )
    except OSError as error:
        raise CheckCannotRun(f"its process did not start: {error.strerror}") from error
    assert process.stdout is not None
    try:
        output = _await_exit(process, process.stdout.fileno(), timeout)
    finally:
        # The child is not reaped yet, so its id cannot have passed to another group.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdout.close()
        if process.poll() is None:
            # It may be waiting, beyond the reach of signals, for a lock that this action's caller holds.
            threading.Thread(target=process.wait, name="check-reaper", daemon=True).start()
    return process.returncode, for_terminal(output)


def _await_exit(process: subprocess.Popen[bytes], pipe: int, timeout: float) -> bytes:
    """Waits for the exit, not for the pipe to close: a process left in the background may hold it."""
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    deadline = time.monotonic() + timeout
    output = b""
    while time.monotonic() < deadline:
        exited = has_exited(process)
        if poller.poll(0 if exited else _POLL_SECONDS * 1000):
            block = os.read(pipe, 1 << 20)
            output = (output + block)[-_OUTPUT_BYTES:]
            if not block:
                poller.unregister(pipe)
        if exited:
            return output
    raise timed_out(timeout)


def post(url: str, payload: bytes, timeout: float) -> tuple[int, str]:
    """The HTTP status and the start of the answer. A redirect is an answer, and is not followed."""
    from urllib import request

    opener = request.OpenerDirector()
    for handler in (request.ProxyHandler(), request.HTTPHandler(), request.HTTPSHandler()):
        opener.add_handler(handler)
    headers = {"Content-Type": "application/json", "User-Agent": "lakefuse"}
    answer: Future[tuple[int, str]] = Future()

    def ask() -> None:
        try:
            with opener.open(request.Request(url, payload, headers), timeout=timeout) as response:
                answer.set_result((response.status, for_terminal(response.read(_OUTPUT_BYTES))))
        except Exception as error:
            answer.set_exception(error)

    # A socket's timeout starts again with every byte, and does not cover the name lookup.
    threading.Thread(target=ask, name="check-url", daemon=True).start()
    try:
        return answer.result(timeout)
    except TimeoutError:
        raise timed_out(timeout) from None
    except Exception as error:
        # The path and the query are left out, since they often hold a token.
        cause = getattr(error, "reason", error)
        raise CheckCannotRun(f"{urlsplit(url).netloc} gave no answer: {cause}") from error


def timed_out(timeout: float) -> CheckCannotRun:
    return CheckCannotRun(f"it timed out after {timeout:g}s", hint="an admin can raise the check's timeout")


def for_terminal(output: bytes) -> str:
    """The text reaches terminals, which would obey its escape sequences."""
    text = output.decode("utf-8", "replace").replace("\r\n", "\n").strip()
    return "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in text)
