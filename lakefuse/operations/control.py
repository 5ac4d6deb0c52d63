"""A ref's `.lakefuse` directory, and the same actions and queries as xattrs."""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import msgspec

from lakefuse.blocking import on_a_thread
from lakefuse.caller import Caller
from lakefuse.errors import FileError, InvalidValue, LakeError
from lakefuse.fs.locking import Reading, require_current
from lakefuse.fs.virtual import Controls, Inode, OpenFile, Virtual
from lakefuse.history.events import Access
from lakefuse.lake.landing import Outcome
from lakefuse.operations.call import Call
from lakefuse.operations.results import ActionResult
from lakefuse.operations.runner import Runner
from lakefuse.operations.table import MAX_VALUE, Operation
from lakefuse.staging.nodes import Node
from lakefuse.staging.workspace import Workspace

_RESULTS = ("result", "result.json")


def _call_on(runner: Runner, workspace: Workspace, caller: Caller, path: bytes = b"") -> Call:
    return Call(runner.lake, caller, workspace.repo.name, workspace.name, path, workspace)


class _OfRef(Virtual):
    def __init__(self, runner: Runner, workspace: Workspace, name: str, mode: int) -> None:
        access = Access(mode, workspace.access.uid, workspace.access.gid)
        time_ns = workspace.repo.state.order[0].commit.time_ns
        super().__init__(f"control {workspace.key.hex()} {name}", access, time_ns)
        self._runner = runner
        self._workspace = workspace

    @property
    def is_stale(self) -> bool:
        return self._workspace.root.stale


class _ControlDirectory(_OfRef):
    refusal = errno.EINVAL

    def __init__(self, runner: Runner, workspace: Workspace) -> None:
        super().__init__(runner, workspace, "", 0o755)

    def names(self) -> Sequence[str]:
        spellings = (name + ending for name in self._runner.operations for ending in ("", ".json"))
        return sorted([*_RESULTS, *filter(self._runner.spelled, spellings)])

    def child(self, name: str) -> Virtual:
        found = self._runner.spelled(name)
        if found is None and name not in _RESULTS:
            raise FileError(errno.ENOENT)
        return _ControlFile(self._runner, self._workspace, name, found[0] if found else None)


class _ControlFile(_OfRef):
    """Anyone may open it. The operation decides what the caller may do."""

    kind = stat.S_IFREG

    def __init__(self, runner: Runner, workspace: Workspace, name: str, operation: Operation | None) -> None:
        self._is_action = operation is not None and operation.kind == "action"
        super().__init__(runner, workspace, name, 0o222 if self._is_action else 0o444)
        self._as_json = name.endswith(".json")
        self._operation = operation

    def open(self, flags: int, caller: Caller) -> OpenFile:
        if (flags & os.O_ACCMODE == os.O_RDONLY) == self._is_action:
            raise FileError(errno.EACCES)
        runner, operation = self._runner, self._operation
        call = _call_on(runner, self._workspace, caller)
        if operation is None:
            return _Answer(_written(runner.results.last(call), ActionResult.plain, self._as_json))
        if self._is_action:
            return _Action(runner, call, operation)
        on_a_thread()
        answer = runner.run(call, operation, lambda: operation.parse({}))
        return _Answer(_written(answer, operation.plain, self._as_json))


def _written(answer: object, plain: Callable[[Any], str], as_json: bool) -> bytes:
    return msgspec.json.encode(answer) if as_json else plain(answer).encode(errors="backslashreplace")


class _Answer(OpenFile):
    def __init__(self, data: bytes) -> None:
        self._data = data + b"\n" if data else b""

    @property
    def size(self) -> int:
        return len(self._data)

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]


class _Action(OpenFile):
    def __init__(self, runner: Runner, call: Call, operation: Operation) -> None:
        self._runner = runner
        self._call = call
        self._operation = operation
        self._refusal = 0

    def write(self, offset: int, data: bytes) -> None:
        if self._refusal:
            raise FileError(self._refusal)
        on_a_thread()
        self._refusal = errno.EINVAL
        try:
            self._runner.run(self._call, self._operation, lambda: self._operation.parse_write(data))
        except LakeError as error:
            # Python repeats a failed write as it closes the file, and reports only the second failure.
            self._refusal = error.errno
            raise


class OperationControls(Controls):
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def directory(self, workspace: Workspace) -> Virtual:
        return _ControlDirectory(self._runner, workspace)

    def query(self, node: Inode, name: str, caller: Caller) -> bytes:
        runner, call = self._runner, self._call(node, caller, errno.ENODATA)
        found = runner.spelled(name)
        if found is None or found[0].kind != "query":
            raise FileError(errno.ENODATA)
        on_a_thread()
        operation, as_json = found
        data = _written(runner.run(call, operation, lambda: operation.parse({})), operation.plain, as_json)
        if len(data) <= MAX_VALUE:
            return data
        if as_json:
            return _shortened(msgspec.json.decode(data))
        notice = f"\n(cut short: `lakefuse {operation.name}` gives the whole answer)".encode()
        kept = data[: MAX_VALUE - len(notice)]
        return (kept.rpartition(b"\n")[0] or kept.decode(errors="ignore").encode()) + notice

    def act(self, node: Inode, name: str, value: bytes, caller: Caller) -> None:
        runner, call = self._runner, self._call(node, caller, errno.EINVAL)

        def refuse(message: str, hint: str) -> NoReturn:
            error = InvalidValue(message, hint=hint)
            runner.results.keep(call, ActionResult.failed(error))
            raise error

        on_a_thread()
        found = runner.spelled(name)
        if found is None or found[0].kind != "action":
            actions = ", ".join(one.name for one in runner.operations.values() if one.kind == "action")
            refuse(f"there is no action {name!r}", f"the actions are {actions}")
        if isinstance(node, Node) and node.extra.links:
            refuse(
                "this file has hard links, and an xattr cannot tell which name you mean",
                f"use `lakefuse {name}`",
            )
        runner.run(call, found[0], lambda: found[0].parse_value(value))

    def record(self, caller: Caller, repo: str, ref: str, action: Callable[[], Outcome]) -> None:
        self._runner.results.run(
            Call(self._runner.lake, caller, repo, ref), lambda: ActionResult.of(action())
        )

    def _call(self, node: Inode, caller: Caller, refusal: int) -> Call:
        if isinstance(node, Virtual):
            if not node.repo_name:
                raise FileError(refusal)
            return Call(self._runner.lake, caller, node.repo_name)
        with Reading(node.workspace) as workspace:
            require_current(node)
            if not node.is_attached:
                raise FileError(errno.ENOENT)
            return _call_on(self._runner, workspace, caller, node.path())


def _shortened(answer: dict[str, Any]) -> bytes:
    """Still JSON of the same shape, with its largest field cut until the whole fits."""
    answer["truncated"] = True
    while len(data := msgspec.json.encode(answer)) > MAX_VALUE:
        sizes = {key: len(msgspec.json.encode(value)) for key, value in answer.items()}
        key = max(sizes, key=sizes.__getitem__)
        whole = answer[key]
        share = max(sizes[key] - (len(data) - MAX_VALUE), sizes[key] // 8) / sizes[key]
        count = int(len(whole) * share)
        answer[key] = dict(list(whole.items())[:count]) if isinstance(whole, dict) else whole[:count]
    return data
