"""How an action ended, in the one shape that `.lakefuse/result` and `--json` share."""

import threading
from collections.abc import Callable
from typing import Any, cast

import msgspec

from lakefuse.errors import LakeError, as_lake_error
from lakefuse.lake.landing import Outcome
from lakefuse.names import path_to_json, show_text
from lakefuse.operations.call import Call

_REMEMBERED = 4096
_LONGEST_LINE = 1600


class ActionResult(msgspec.Struct, frozen=True):
    ok: bool
    error: str | None
    message: str
    hint: str | None = None
    commit: str | None = None
    conflicts: list[str] = []
    open_files: list[str] = []
    cell_conflicts: list[dict[str, Any]] = []
    changes: list[dict[str, str]] | msgspec.UnsetType = msgspec.UNSET
    """Only a dry run has them."""
    warnings: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET

    @staticmethod
    def of(outcome: Outcome) -> "ActionResult":
        commit = outcome.commit.hex if outcome.commit else None
        open_files = list(map(path_to_json, outcome.open_files))
        changes = msgspec.UNSET if outcome.changes is None else outcome.changes
        warnings = outcome.warnings or msgspec.UNSET
        return ActionResult(True, None, outcome.message, None, commit, [], open_files, [], changes, warnings)

    @staticmethod
    def failed(error: LakeError) -> "ActionResult":
        lists = cast(dict[str, Any], error.details)
        given = {name: lists[name] for name in ("conflicts", "cell_conflicts", "changes") if name in lists}
        message, hint = (
            text.encode(errors="backslashreplace").decode() for text in (error.message, error.hint)
        )
        return ActionResult(False, error.code, message, hint or None, **given)

    def plain(self) -> str:
        lines = list(map(show_text, (self.message if self.ok else f"error: {self.message}").split("\n")))
        lines += [f"{one['change']:<9}{show_text(one['path'])}" for one in self.changes or ()]
        lines += [f"conflict: {show_text(path)}" for path in self.conflicts]
        lines += [f"still open for writing: {show_text(path)}" for path in self.open_files]
        lines += [f"warning: {show_text(text)}" for text in self.warnings or ()]
        return "\n".join([*lines, f"hint: {show_text(self.hint)}"] if self.hint else lines)


def _clipped(line: str) -> str:
    """A message may quote a value of any length, and says what is wrong before or after it."""
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]}...{line[-half:]}"


class Results:
    """Each user's last action on each ref."""

    def __init__(self) -> None:
        self._last: dict[tuple[int, str, str], ActionResult] = {}
        self._lock = threading.Lock()

    def last(self, call: Call) -> ActionResult:
        nothing = ActionResult(True, None, "you have run no action on this ref since it was mounted")
        return self._last.get((call.caller.uid, call.repo_name, call.ref), nothing)

    def keep(self, call: Call, result: ActionResult) -> None:
        key = call.caller.uid, call.repo_name, call.ref
        with self._lock:
            self._last.pop(key, None)
            self._last[key] = result
            if len(self._last) > _REMEMBERED:
                del self._last[next(iter(self._last))]

    def run(self, call: Call, action: Callable[[], ActionResult]) -> ActionResult:
        try:
            result = action()
        except Exception as error:
            failure = as_lake_error(error)
            failure.message = "\n".join(map(_clipped, failure.message.split("\n")))
            self.keep(call, ActionResult.failed(failure))
            raise failure from None
        self.keep(call, result)
        return result
