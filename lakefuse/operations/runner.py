"""Running an operation, so that the lake shows its outcome when it returns."""

import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from lakefuse.caller import Caller
from lakefuse.errors import InvalidValue, LakeError
from lakefuse.fs.action_log import DENIALS, log_action
from lakefuse.lake.lake import Lake
from lakefuse.names import path_from_json
from lakefuse.operations.call import Call
from lakefuse.operations.confining import confine
from lakefuse.operations.results import ActionResult, Results
from lakefuse.operations.table import Operation, table
from lakefuse.progress import Progress

_CHANGING_COMMANDS = {
    "config", "delete_branch", "delete_repo", "delete_tag", "fsck", "gc", "import", "pipeline_apply",
    "pipeline_delete", "pipeline_retry", "purge",
}  # fmt: skip
"""They are logged as actions are."""


class _Request(msgspec.Struct):
    operation: str
    repo: str
    ref: str
    path: str
    arguments: msgspec.Raw
    plain: bool


def _changes(operation: Operation) -> bool:
    return operation.kind == "action" or operation.name in _CHANGING_COMMANDS


def _place(call: Call) -> str:
    return "/".join(filter(None, [call.repo_name, call.ref and f"@{call.ref}", os.fsdecode(call.path)]))


def _summary(operation: Operation, value: Any) -> str:
    return value.message if isinstance(value, ActionResult) else operation.plain(value)


class Runner:
    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.results = Results()

    @property
    def operations(self) -> dict[str, Operation]:
        """Loaded on first use, since a process that only reads files needs none."""
        return table()

    def spelled(self, name: str) -> tuple[Operation, bool] | None:
        """The action or query that a control file or an xattr names, and whether JSON is wanted."""
        bare = name.removesuffix(".json")
        found = self.operations.get(bare)
        if found is None or found.kind == "command" or (found.kind == "action" and bare != name):
            return None
        return found, bare != name

    def run(self, call: Call, operation: Operation, arguments: Callable[[], object]) -> Any:
        """`arguments` parses them, so that a malformed value is an action's result too."""

        def run() -> Any:
            return confine(call, operation) or operation.run(call, arguments())

        try:
            value = self.results.run(call, run) if operation.kind == "action" else run()
        except Exception as error:
            # Its frames hold staged files on disk, and on its way to the loop it joins a reference cycle.
            traceback.clear_frames(error.__traceback__)
            if isinstance(error, LakeError) and (_changes(operation) or error.errno in DENIALS):
                log_action(call.caller, operation.name, _place(call), error)
            raise
        else:
            if _changes(operation) and getattr(value, "changed", True):
                log_action(call.caller, operation.name, _place(call), _summary(operation, value))
            return value
        finally:
            self._show(call)

    def _show(self, call: Call) -> None:
        for repo in list(self.lake.store.opened.values()):
            if repo.name == call.repo_name:
                # The outcome stands whatever happens here, and the next poll tries again.
                with suppress(LakeError):
                    self.lake.show_changes(repo)

    def answer(self, body: bytes | bytearray, caller: Caller, progress: Progress) -> bytes:
        """A session's request. The reply is JSON too: the value, and its plain form if that is asked for."""
        try:
            request = msgspec.json.decode(body, type=_Request)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidValue(
                f"the request is malformed: {error}", hint="use the lakefuse command"
            ) from None
        operation = self.operations.get(request.operation)
        if operation is None:
            raise InvalidValue(
                f"this mount has no operation {request.operation!r}", hint="mount again after an upgrade"
            )
        path = path_from_json(request.path)
        call = Call(self.lake, caller, request.repo, request.ref, path, progress=progress)

        def arguments() -> object:
            parsed = operation.parse(request.arguments)
            if operation.kind == "action":
                operation.check_size(len(msgspec.json.encode(msgspec.json.decode(request.arguments))))
            return parsed

        value = self.run(call, operation, arguments)
        text = operation.plain(value) if request.plain else ""
        return msgspec.json.encode({"value": value, "text": text.encode(errors="backslashreplace").decode()})
