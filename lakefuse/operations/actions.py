"""The actions of the interface: commit, merge, cherry_pick, reset, revert, rollback, branch and tag."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from lakefuse.errors import AccessDenied, InvalidValue
from lakefuse.history.state import Recorded
from lakefuse.lake import branches, commits, merges, requests
from lakefuse.lake.history_action import HistoryAction
from lakefuse.lake.landing import Outcome
from lakefuse.names import join_path, path_from_json, show_path
from lakefuse.operations.call import Call
from lakefuse.operations.queries import require_path
from lakefuse.operations.results import ActionResult
from lakefuse.operations.table import Kind, operation
from lakefuse.sharing.log import upgrade_notice
from lakefuse.staging.workspace import Workspace

A = TypeVar("A")


def action(
    name: str, arguments: type[A], value_field: str = ""
) -> Callable[[Callable[[Call, A], Outcome]], object]:
    """One with no field for a bare value has no control file or xattr."""
    kind: Kind = "action" if value_field else "command"
    declare = operation(name, kind, arguments, ActionResult.plain, value_field)
    return lambda act: declare(lambda call, request: ActionResult.of(act(call, request)))


@action("commit", requests.CommitRequest, "message")
def commit(call: Call, request: requests.CommitRequest) -> Outcome:
    return commits.commit(call.lake, call.branch(), call.caller, request, call.path, call.progress)


@action("reset", requests.ResetRequest, "path")
def reset(call: Call, request: requests.ResetRequest) -> Outcome:
    # With no mount, every change is a shared one.
    shared = request.shared or call.lake.options.mountpoint is None
    return commits.reset(call.lake, call.branch(), call.caller, _below(call, request.path), shared=shared)


@action("share", requests.ShareRequest, "path")
def share(call: Call, request: requests.ShareRequest) -> Outcome:
    was_shared, path = call.repo.state.is_shared, _below(call, request.path)
    if not call.may_see(path):
        raise AccessDenied(f"you may not read {show_path(path)}", hint="share only paths that you may read")
    done = commits.share(call.lake, call.branch(), call.caller, path, call.progress)
    is_first = call.repo.state.is_shared and not was_shared
    return replace(done, warnings=(upgrade_notice(call.repo),)) if is_first else done


def _below(call: Call, path: str) -> bytes:
    below = path_from_json(path)
    return join_path(call.path, below) if below else call.path


def _whole_branch(call: Call, name: str) -> Workspace:
    workspace = call.branch()
    if call.path:
        raise InvalidValue(
            f"{name} acts on a whole branch, not on a path in it", hint=f"aim it at @{call.ref}"
        )
    return workspace


def _history_action(
    name: str, kind: type[HistoryAction], arguments: type[requests.NewCommitRequest], value_field: str
) -> None:
    @action(name, arguments, value_field)
    def act(call: Call, request: requests.NewCommitRequest) -> Outcome:
        return kind(call.lake, _whole_branch(call, name), call.caller, request, call.progress).run()


_history_action("merge", merges.Merging, requests.MergeRequest, "source")
_history_action("cherry_pick", merges.CherryPick, requests.CherryPickRequest, "commit")
_history_action("revert", merges.Revert, requests.RevertRequest, "commit")
_history_action("rollback", merges.Rollback, requests.RollbackRequest, "to")


def _start_of_new_ref(call: Call) -> Recorded:
    """It takes write permission on the repo's directory, as mkdir does, or on the ref that it starts from."""
    guard = call.lake.guard
    call.repo.require_writable()
    call.repo.refresh()
    guard.require_mode(call.access, call.caller, os.R_OK | os.X_OK, f"@{call.ref}")
    if not guard.admits(call.repo.state.access, call.caller, os.W_OK):
        guard.require_mode(call.access, call.caller, os.W_OK, f"@{call.ref}")
    if call.workspace is not None:
        call.lake.show_latest(call.workspace)
    require_path(call)
    return call.commit


@action("branch", requests.BranchRequest, "name")
def branch(call: Call, request: requests.BranchRequest) -> Outcome:
    name = request.name.removeprefix("@")
    if request.with_staged:
        workspace = _whole_branch(call, "with_staged")
        return branches.branch_with_staged(call.lake, workspace, call.caller, name)
    start = _start_of_new_ref(call)
    mode = call.access.mode | 0o700
    return branches.create_ref(call.lake, call.repo, call.caller, name, start, mode, may_run_commands=True)


@action("tag", requests.TagRequest, "name")
def tag(call: Call, request: requests.TagRequest) -> Outcome:
    name, start = request.name.removeprefix("@"), _start_of_new_ref(call)
    mode = call.access.mode & 0o755
    return branches.create_ref(call.lake, call.repo, call.caller, name, start, mode, is_tag=True)


def _delete(call: Call, *, is_tag: bool, force: bool) -> Outcome:
    if call.path or not call.ref:
        raise InvalidValue("this needs the directory of a branch or tag", hint="end the path with REPO/@NAME")
    return branches.delete_ref(call.lake, call.repo, call.caller, call.ref, is_tag=is_tag, force=force)


@action("delete_branch", requests.DeleteRequest)
def delete_branch(call: Call, request: requests.DeleteRequest) -> Outcome:
    return _delete(call, is_tag=False, force=request.force)


@action("delete_tag", requests.DeleteRequest)
def delete_tag(call: Call, request: requests.DeleteRequest) -> Outcome:
    return _delete(call, is_tag=True, force=request.force)
