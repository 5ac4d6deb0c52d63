"""The actions of the interface: commit, merge, reset, revert, rollback, branch and tag."""

import os

from lakefuse.errors import InvalidValue
from lakefuse.history.state import Recorded
from lakefuse.lake import branches, commits, merges, requests
from lakefuse.names import join_path, path_from_json
from lakefuse.operations.call import Call
from lakefuse.operations.queries import require_path
from lakefuse.operations.results import ActionResult
from lakefuse.operations.table import operation
from lakefuse.staging.workspace import Workspace


@operation("commit", "action", requests.CommitRequest, ActionResult.plain, "message")
def commit(call: Call, request: requests.CommitRequest) -> ActionResult:
    return ActionResult.of(
        commits.commit(call.lake, call.branch(), call.caller, request, call.path, call.progress)
    )


@operation("reset", "action", requests.ResetRequest, ActionResult.plain, "path")
def reset(call: Call, request: requests.ResetRequest) -> ActionResult:
    below = path_from_json(request.path)
    path = join_path(call.path, below) if below else call.path
    return ActionResult.of(commits.reset(call.lake, call.branch(), call.caller, path))


def _whole_branch(call: Call, action: str) -> Workspace:
    workspace = call.branch()
    if call.path:
        raise InvalidValue(
            f"{action} acts on a whole branch, not on a path in it", hint=f"aim it at @{call.ref}"
        )
    return workspace


@operation("merge", "action", requests.MergeRequest, ActionResult.plain, "source")
def merge(call: Call, request: requests.MergeRequest) -> ActionResult:
    return ActionResult.of(
        merges.merge(call.lake, _whole_branch(call, "merge"), call.caller, request, call.progress)
    )


@operation("revert", "action", requests.RevertRequest, ActionResult.plain, "commit")
def revert(call: Call, request: requests.RevertRequest) -> ActionResult:
    return ActionResult.of(
        merges.revert(call.lake, _whole_branch(call, "revert"), call.caller, request, call.progress)
    )


@operation("rollback", "action", requests.RollbackRequest, ActionResult.plain, "to")
def rollback(call: Call, request: requests.RollbackRequest) -> ActionResult:
    return ActionResult.of(
        merges.rollback(call.lake, _whole_branch(call, "rollback"), call.caller, request, call.progress)
    )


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


@operation("branch", "action", requests.BranchRequest, ActionResult.plain, "name")
def branch(call: Call, request: requests.BranchRequest) -> ActionResult:
    name = request.name.removeprefix("@")
    if request.with_staged:
        workspace = _whole_branch(call, "with_staged")
        return ActionResult.of(branches.branch_with_staged(call.lake, workspace, call.caller, name))
    start = _start_of_new_ref(call)
    mode = call.access.mode | 0o700
    return ActionResult.of(
        branches.create_ref(call.lake, call.repo, call.caller, name, start, mode, may_run_commands=True)
    )


@operation("tag", "action", requests.TagRequest, ActionResult.plain, "name")
def tag(call: Call, request: requests.TagRequest) -> ActionResult:
    name, start = request.name.removeprefix("@"), _start_of_new_ref(call)
    mode = call.access.mode & 0o755
    return ActionResult.of(
        branches.create_ref(call.lake, call.repo, call.caller, name, start, mode, is_tag=True)
    )


def _delete(call: Call, *, is_tag: bool, force: bool) -> ActionResult:
    if call.path or not call.ref:
        raise InvalidValue("this needs the directory of a branch or tag", hint="give MOUNTPOINT/REPO/@NAME")
    return ActionResult.of(
        branches.delete_ref(call.lake, call.repo, call.caller, call.ref, is_tag=is_tag, force=force)
    )


@operation("delete_branch", "command", requests.DeleteRequest, ActionResult.plain)
def delete_branch(call: Call, request: requests.DeleteRequest) -> ActionResult:
    return _delete(call, is_tag=False, force=request.force)


@operation("delete_tag", "command", requests.DeleteRequest, ActionResult.plain)
def delete_tag(call: Call, request: requests.DeleteRequest) -> ActionResult:
    return _delete(call, is_tag=True, force=request.force)
