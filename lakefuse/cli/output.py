"""Answers on standard output; messages and progress on standard error."""

import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, cast

from lakefuse.errors import LakeError
from lakefuse.names import show_text
from lakefuse.progress import Progress
from lakefuse.session import Place, request
from lakefuse.units import format_size

_QUIET_SECONDS = 0.5


class Declined(LakeError):
    code = "declined"
    hint = "answer y, or give --yes"


def say(text: str) -> None:
    """A message for the person at the terminal, as opposed to the command's answer."""
    print(text, file=sys.stderr)


def print_text(text: str) -> None:
    if text:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.removesuffix("\n").encode(errors="backslashreplace") + b"\n")


def print_json(value: object) -> None:
    indent = 2 if sys.stdout.isatty() else None
    print_text(json.dumps(value, ensure_ascii=False, indent=indent, default=_to_builtins))


def _to_builtins(value: object) -> object:
    import msgspec

    return msgspec.to_builtins(value)


def print_answer(value: object, text: str, as_json: bool) -> None:
    """`value` may hold msgspec structs."""
    if as_json:
        print_json(value)
    else:
        print_text(text)


def print_ok(as_json: bool) -> None:
    print_answer({"ok": True}, "", as_json)


def confirm(question: str, refusal: str) -> None:
    """Ask, and raise unless the answer is yes."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline() if sys.stdin else b""
    if not (answer.endswith(b"\n") and sys.stdin.isatty()):
        say("")
    if answer.strip().lower() not in (b"y", b"yes"):
        raise Declined(refusal)


def fail(error: LakeError, *, as_json: bool) -> NoReturn:
    details = cast(dict[str, Any], error.details)
    conflicts = details.get("conflicts", [])
    if as_json:
        failure = {"ok": False, "error": error.code, "message": error.message, "hint": error.hint or None}
        names = "conflicts", "cell_conflicts", "open_files", *["changes"] * ("changes" in details)
        print_json({**failure, "commit": None, **{name: details.get(name, []) for name in names}})
    else:
        changes = details.get("changes", ())
        print_text("\n".join(f"{one['change']:<9}{show_text(one['path'])}" for one in changes))
        sys.stdout.flush()
    say("error: " + "\n".join(map(show_text, error.message.split("\n"))))
    if len(conflicts) > 5:
        say("\n".join(f"conflict: {show_text(path)}" for path in conflicts))
    if error.hint:
        say(f"hint: {show_text(error.hint)}")
    sys.exit(1)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Shows on a terminal, once the work has proved slow. A step that mentions bytes counts in bytes."""
    started = time.monotonic()
    bar: Any = None
    tasks: dict[str, Any] = {}

    def report(step: str, done: int, total: int | None) -> None:
        nonlocal bar
        if not sys.stderr.isatty() or time.monotonic() - started < _QUIET_SECONDS:
            return
        bar = bar or stack.enter_context(_new_bar())
        if step not in tasks:
            for finished in tasks.values():
                bar.remove_task(finished)
            tasks.clear()
            tasks[step] = bar.add_task(show_text(step), total=total, amount="")
        amounts = [format_size(n) if "bytes" in step else f"{n:,}" for n in (done, total) if n is not None]
        bar.update(tasks[step], completed=done, total=total, amount=" of ".join(amounts))

    with ExitStack() as stack:
        yield report


def _new_bar() -> Any:
    from rich import console, progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[amount]}"),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


def report(place: Place, name: str, arguments: Mapping[str, object] | None, as_json: bool) -> Any:
    """Run an operation, print its answer, and return that as JSON has it."""
    with progress_bar() as progress:
        reply = request(place, name, arguments, progress, plain=not as_json)
    print_answer(reply.value, reply.text, as_json)
    return reply.value
