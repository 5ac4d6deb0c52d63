"""The daemon's part in `lakefuse refresh`: the plan, a private copy for each step, and taking its outputs.

It runs nothing. The command does that, with its caller's own rights.
"""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache

from lakefuse.blocking import run_locked
from lakefuse.errors import InvalidValue, NotFound
from lakefuse.fs.permissions import Permissions
from lakefuse.history.diff import Change, diff
from lakefuse.names import path_from_json, path_to_json, show_path
from lakefuse.objects.model import Content, Entry, is_directory
from lakefuse.objects.writer import ScratchWriter
from lakefuse.operations.call import Call
from lakefuse.operations.provenance import staleness_for
from lakefuse.operations.queries import require_path
from lakefuse.operations.table import Arguments, operation
from lakefuse.provenance.rerun.commands import CannotReplay, Key
from lakefuse.provenance.rerun.messages import Begun, Ended, RefreshPlan
from lakefuse.provenance.rerun.refresh_plan import DueCommand, RefreshPlanner
from lakefuse.provenance.staleness.views import is_private
from lakefuse.staging.ignoring import ignored
from lakefuse.staging.nodes import Directory
from lakefuse.staging.scratch import Outline, Scratch, take_over
from lakefuse.staging.workspace import Workspace

_SECONDS_TO_CLOSE = 2.0


class PlanArguments(Arguments, frozen=True, kw_only=True):
    to_run: bool = False
    """Refuse now if the plan could not be run here."""


class BeginArguments(Arguments, frozen=True, kw_only=True):
    key: Key
    outdated: list[str]


class EndArguments(Arguments, frozen=True, kw_only=True):
    scratch: str
    keep: bool


class _Attempt(Scratch):
    """One step's copy of the branch, and what is needed to check what it did there."""

    def __init__(self, call: Call, branch: Workspace) -> None:
        super().__init__(branch, call.caller.pid)
        self.uid, self.writer = call.caller.uid, ScratchWriter(branch.repo.objects)

    def prepare(self, call: Call, due: DueCommand) -> None:
        self.step = due.command.key
        self.old_outputs = [execution.paths for execution in due.executions]
        self.own = set[bytes]().union(*self.old_outputs)
        self.lists_its_outputs = due.lists_its_outputs
        self.forked = Outline(self, self.writer)
        # From nothing, as it first ran: make then rebuilds, and what is no longer written goes.
        directories = {path for execution in due.executions for path in execution.directories}
        self.clear(self.own, directories)
        top = os.fsencode(f"{call.lake.options.mountpoint}/{self.repo.name}/@{self.name}/")
        if due.command.directory.startswith(top):
            self.make_way(due.command.directory.removeprefix(top), call.caller.uid, call.caller.gid)
        self.cleared = self.forked.updated()


def _planner(call: Call) -> RefreshPlanner:
    staleness, mountpoint = staleness_for(call), os.fsencode(call.lake.options.mountpoint or "")
    return RefreshPlanner(staleness, staleness.view(call.repo.id, call.ref), call.commit.root, mountpoint)


def _writable(call: Call) -> Workspace:
    branch = call.branch()
    if call.lake.options.mountpoint is None or call.lake.options.provenance != "full":
        raise CannotReplay(
            "refresh needs a mount that records commands", hint="mount with `--provenance full`, the default"
        )
    branch.require_writable()
    return branch


@operation("refresh_plan", "command", PlanArguments)
def refresh_plan(call: Call, arguments: PlanArguments) -> RefreshPlan:
    call.repo.refresh()
    call.lake.show_latest(_writable(call) if arguments.to_run else call.branch())
    require_path(call)
    planner = _planner(call)
    files = planner.staleness.outdated(planner.view, call.path)
    return planner.plan(file for file in files if call.may_read(file.path))


@operation("refresh_begin", "command", BeginArguments)
def refresh_begin(call: Call, arguments: BeginArguments) -> Begun:
    """Judges the step anew, since those before it may have made the same bytes again."""
    # Copied first, so that whatever is edited after the judgement differs from the copy.
    attempt = _Attempt(call, _writable(call))
    with ExitStack() as unless_needed:
        unless_needed.callback(attempt.end)
        planner = _planner(call)
        files = (planner.staleness.file(planner.view, path_from_json(path)) for path in arguments.outdated)
        plan = planner.plan(
            [one for one in files if one and planner.staleness.state(one)], with_upstream=False
        )
        step = next((step for step in plan.steps if step.key == arguments.key), None)
        if step is None:
            return Begun()
        attempt.prepare(call, planner.due[step.key])
        unless_needed.pop_all()
    return Begun(step, call.lake.staging.add_scratch(attempt))


@operation("refresh_end", "command", EndArguments)
def refresh_end(call: Call, arguments: EndArguments) -> Ended:
    attempt = call.lake.staging.scratches.get(arguments.scratch)
    if not isinstance(attempt, _Attempt) or attempt.uid != call.caller.uid:
        raise NotFound("the step's copy of the branch has gone", hint="run refresh again")
    if (attempt.repo_id, attempt.name) != (call.repo.id, call.ref):
        raise InvalidValue("that copy is of another branch")
    try:
        return _keep(call, attempt) if arguments.keep else Ended()
    except _Refused as refusal:
        return Ended(refusal=str(refusal))
    finally:
        call.lake.staging.drop_scratch(arguments.scratch)


class _Refused(Exception):
    pass


def _keep(call: Call, attempt: _Attempt) -> Ended:
    branch, writer = _writable(call), attempt.writer
    _await_closing(attempt)
    result = attempt.cleared.updated()
    made = {change.path: change.new for change in diff(writer, attempt.cleared.root, result.root)}
    # Where none came back, it names its outputs by the date or by a variable, and they are not its to remove.
    renewed = [paths for paths in attempt.old_outputs if not paths.isdisjoint(made)]
    if not renewed:
        raise _Refused("its command wrote none of the files that it wrote before, so nothing was kept")
    wanted = dict.fromkeys(set().union(*renewed)) | made
    changes = [Change(path, attempt.forked.entry(path), new) for path, new in wanted.items()]
    is_ignored = run_locked(branch.lock, lambda: ignored(branch))
    may_replace = _replaceable(call, attempt, result, is_ignored)
    changes = [change for change in changes if (change.old or change.new) and may_replace(change)]
    gone = (one.path for one in changes if _is_file(one.old) and not one.new)
    removed = [path for path in gone if not _is_by_product(path, is_ignored)]
    # A build makes again what its earlier runs left. A daily load does not, and that is the only copy.
    may_lose = removed or (attempt.lists_its_outputs and renewed != attempt.old_outputs)
    if may_lose and (left := _planner(call).left_by_earlier_run(attempt.step)):
        raise _Refused(f"an earlier run of its command left {show_path(left)}, so a rebuild may lose a load")

    def apply() -> None:
        for change in changes:
            if not _is_by_product(change.path, is_ignored):
                _require_untouched(branch, change, attempt.forked)
            _require_way(call, branch, change.path)
        with attempt.lock:
            take_over(attempt, branch, changes)

    with branch.acting:
        run_locked(branch.lock, apply)
    written = (path for path, new in made.items() if _is_file(new) and not _is_by_product(path, is_ignored))
    return Ended(tuple(map(path_to_json, sorted(written))), tuple(map(path_to_json, sorted(removed))))


def _await_closing(attempt: _Attempt) -> None:
    """The kernel tells of a close some time after the process has ended, and that completes the record."""
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    while True:
        with attempt.lock:
            held = next((node.path() for node in attempt.staged_nodes() if node.writers), None)
        if held is None:
            return
        if time.monotonic() > deadline:
            raise _Refused(f"its command left a process that is still writing {show_path(held)}")
        time.sleep(0.002)


def _is_file(entry: Entry | None) -> bool:
    return entry is not None and isinstance(entry.data, Content)


def _is_by_product(path: bytes, is_ignored: Callable[[bytes, bool], bool]) -> bool:
    return is_private(path) or is_ignored(path, False)


def _replaceable(
    call: Call, attempt: _Attempt, result: Outline, is_ignored: Callable[[bytes, bool], bool]
) -> Callable[[Change], bool]:
    """Raises for a file that is somebody else's. False for one that the step only wrote as it already was."""
    # The plan has checked the step's own old outputs, and most steps write no others.
    planner = cache(lambda: _planner(call))

    def may_replace(change: Change) -> bool:
        path = change.path
        if path in attempt.own and change.old and isinstance(change.old.data, bytes):
            raise _Refused(f"its command would overwrite {show_path(path)}, which has become a symlink")
        if not _is_file(change.old) or _is_by_product(path, is_ignored) or path in attempt.own:
            return True
        file = planner().staleness.file(planner().view, path)
        if file is None or planner().may_overwrite(attempt.step, file):
            return True
        if _is_file(change.new) and result.content(path) == attempt.forked.content(path):
            return False
        if change.new is None and attempt.cleared.entry(path) is None:
            return False
        verb = "overwrite" if change.new else "remove"
        raise _Refused(
            f"its command would {verb} {show_path(path)}, which it did not make or has been edited since"
        )

    return may_replace


def _require_untouched(branch: Workspace, change: Change, forked: Outline) -> None:
    path, node = change.path, branch.find(change.path)
    if isinstance(node, Directory) and change.new:
        if not is_directory(change.new) and not node.is_empty:
            raise _Refused(f"its command would replace the directory {show_path(path)}")
    elif not forked.still_shows(path, node):
        raise _Refused(f"{show_path(path)} was changed on the branch while its command ran")


def _require_way(call: Call, branch: Workspace, path: bytes) -> None:
    names, permissions = path.split(b"/"), Permissions(call.lake)
    for depth in reversed(range(len(names))):
        parent = branch.find(b"/".join(names[:depth]))
        if isinstance(parent, Directory):
            permissions.change_name(parent, names[depth], call.caller)
            return
        if parent is not None:
            raise _Refused(f"a file stands where {show_path(path)} needs a directory")
