"""Committing and resetting what is staged."""

import os
from functools import partial

from lakefuse.caller import Caller
from lakefuse.errors import CommitConflict, InvalidValue, NotFound, NothingToCommit
from lakefuse.history.diff import diff
from lakefuse.history.merge import Merge
from lakefuse.history.publish import NewCommit
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import write_refusal
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import (
    Outcome,
    acting_on,
    checked,
    conflict,
    expected_head,
    land,
    no_progress,
    outcome_stands,
    require_uncollected,
    with_writer,
)
from lakefuse.lake.requests import CommitRequest
from lakefuse.names import is_within, show_path
from lakefuse.objects.model import same
from lakefuse.objects.writer import PackWriter
from lakefuse.progress import Progress
from lakefuse.staging import snapshot, transitions
from lakefuse.staging.snapshot import Snapshot
from lakefuse.staging.workspace import Workspace


def commit(
    lake: Lake,
    workspace: Workspace,
    caller: Caller,
    request: CommitRequest,
    scope: bytes = b"",
    progress: Progress = no_progress,
) -> Outcome:
    repo, branch = workspace.repo, workspace.name
    _require_unprotected(workspace)
    if not request.message.strip():
        raise InvalidValue("a commit needs a message", hint="say in a line what changed")
    with acting_on(lake, workspace, caller):
        check_head = expected_head(lake, repo, branch, request.expect)
        check_head(repo.branch(branch).head)
        if contested := _still_contested(workspace, scope):
            raise _conflict(lake, workspace, caller, contested)
        if workspace.contested:
            transitions.forget_conflicts(workspace, scope)
        taken = snapshot.take(workspace, scope, seal=True)

        def write(writer: PackWriter) -> Recorded | None:
            _store_files(taken, writer, progress)
            origins = lake.watcher.originate(workspace, taken.files, writer)
            staged_root = taken.build_root(writer)

            def propose(head: Recorded) -> NewCommit | None:
                check_head(head)
                _require_unprotected(workspace)
                merge = Merge(writer)
                root = merge.roots(taken.base_root, head.root, staged_root)
                if merge.conflicts:
                    raise _conflict(lake, workspace, caller, merge.conflicts)
                if same(root, head.root) and not request.allow_empty:
                    return None
                lake.guard.require_writes(
                    repo, caller, (change.path for change in diff(writer, head.root, root))
                )
                cure = "write each such file anew, or remove it; the rest stays staged"
                require_uncollected(lake, repo, caller, writer, head, root, cure)
                new = NewCommit(
                    "commit", root, (head,), request.author or caller.login, caller.committer,
                    request.message, request.metadata, provenance=origins.record, inputs=origins.inputs,
                )  # fmt: skip
                new = checked(lake, workspace, caller, new, writer, "commit")
                transitions.intend(workspace, taken, staged_root)
                return new

            return land(workspace, writer, propose, progress, partial(transitions.announce, workspace))

        recorded = with_writer(repo, write)
        if recorded is not None:
            with outcome_stands(f"note the provenance of {recorded.hex[:8]}"):
                lake.watcher.committed(workspace, taken.files, recorded)
    open_files = tuple(sorted(taken.open_files))
    if recorded is not None:
        return Outcome(f"committed {recorded.hex[:8]} to {branch}", recorded, open_files)
    nothing = f"nothing to commit on {branch}" + (f" in {show_path(scope)}" if scope else "")
    if not request.if_changed:
        raise NothingToCommit(nothing)
    return Outcome(nothing, repo.branch(branch).head, open_files)


def _require_unprotected(workspace: Workspace) -> None:
    if refusal := write_refusal(workspace.repo, workspace.name):
        raise refusal


def _conflict(lake: Lake, workspace: Workspace, caller: Caller, paths: list[bytes]) -> Exception:
    text = f"{workspace.name} has moved, and its new commits also changed {{}}"
    return conflict(CommitConflict, lake, workspace.repo, caller, text, paths)


def _still_contested(workspace: Workspace, scope: bytes) -> list[bytes]:
    def differs(path: bytes) -> bool:
        try:
            return snapshot.take(workspace, path).has_changes()
        except NotFound:
            return False

    overlapping = (path for path in workspace.contested if is_within(path, scope) or is_within(scope, path))
    return [path for path in overlapping if differs(path)]


def _store_files(taken: Snapshot, writer: PackWriter, progress: Progress) -> None:
    total = sum(file.layers[-1].size for file in taken.files)
    writer.on_progress = lambda done: progress("storing bytes", min(done, total), total)
    # In the order of a listing, so that files which are read together lie together.
    for file in sorted(taken.files, key=lambda file: file.path.rpartition(b"/")):
        file.content = file.write(writer)
    # Provenance and checks use the writer too, and would take an interruption for a failure of their own.
    writer.on_progress = lambda done: None


def reset(lake: Lake, workspace: Workspace, caller: Caller, path: bytes) -> Outcome:
    """It writes nothing to the store, so it also works on a branch that has become protected."""
    lake.store.require_write_support()
    if not workspace.root.staged:
        _require_unprotected(workspace)
    lake.guard.require_mode(workspace.access, caller, os.W_OK, f"@{workspace.name}")
    with workspace.acting:
        if workspace.intended:
            lake.catch_up(workspace)
        changes = snapshot.take(workspace, path).changes()
        lake.guard.require_writes(workspace.repo, caller, (change.path for change in changes))
        transitions.reset(workspace, path)
    lake.staging.sync()
    count = f"{len(changes)} staged change{'s' * (len(changes) != 1)}"
    return Outcome(f"discarded {count} on {workspace.name}", workspace.repo.state.commits.get(workspace.base))
