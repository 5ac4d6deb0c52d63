"""Committing and resetting what is staged."""

import os
from dataclasses import replace

from lakefuse.caller import Caller
from lakefuse.errors import CommitConflict, InvalidValue, NotFound, NothingToCommit
from lakefuse.history.merge import Merge
from lakefuse.history.publish import NewCommit
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import write_refusal
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import Landing, Outcome, acting_on, outcome_stands
from lakefuse.lake.requests import CommitRequest
from lakefuse.names import is_within, show_path
from lakefuse.objects.model import same
from lakefuse.objects.writer import PackWriter
from lakefuse.progress import Progress, no_progress
from lakefuse.staging import snapshot, transitions
from lakefuse.staging.snapshot import Snapshot
from lakefuse.staging.workspace import Workspace
from lakefuse.units import counted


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
        landing = _Commit(lake, workspace, caller, request, progress)
        taken = landing.take(scope)
        if recorded := landing.land():
            with outcome_stands(f"note the provenance of {recorded.hex[:8]}"):
                lake.watcher.committed(workspace, taken.files, recorded)
    open_files = tuple(sorted(taken.open_files))
    if recorded is not None:
        return Outcome(f"committed {recorded.hex[:8]} to {branch}", recorded, open_files)
    nothing = f"nothing to commit on {branch}" + (f" in {show_path(scope)}" if scope else "")
    if not request.if_changed:
        raise NothingToCommit(nothing)
    return Outcome(nothing, repo.branch(branch).head, open_files)


class _Commit(Landing):
    request: CommitRequest

    def take(self, scope: bytes) -> Snapshot:
        """Hold what is staged still. Writers carry on in new layers."""
        self.expected_head()
        if contested := _still_contested(self.workspace, scope):
            raise self._conflict(contested)
        if self.workspace.contested:
            transitions.forget_conflicts(self.workspace, scope)
        self._taken = snapshot.take(self.workspace, scope, seal=True)
        return self._taken

    def store(self, writer: PackWriter) -> None:
        _store_files(self._taken, writer, self.progress)
        self._origins = self.lake.watcher.originate(self.workspace, self._taken.files, writer)
        self._staged_root = self._taken.build_root(writer)

    def prepare(self, head: Recorded, writer: PackWriter) -> NewCommit | None:
        _require_unprotected(self.workspace)
        merge = Merge(writer)
        root = merge.roots(self._taken.base_root, head.root, self._staged_root)
        if merge.conflicts:
            raise self._conflict(merge.conflicts)
        if same(root, head.root) and not self.request.allow_empty:
            return None
        new = self.new_commit("commit", root, (head,))
        return replace(new, provenance=self._origins.record, inputs=self._origins.inputs)

    def validate(self, new: NewCommit, writer: PackWriter) -> NewCommit:
        self.require_writes(new, writer)
        self.require_uncollected(
            new, writer, "write each such file anew, or remove it; the rest stays staged"
        )
        new = self.checked(new, writer, "commit")
        transitions.intend(self.workspace, self._taken, self._staged_root)
        return new

    def confirm(self, commit_id: bytes) -> tuple[()]:
        transitions.announce(self.workspace, commit_id)
        return ()

    def _conflict(self, paths: list[bytes]) -> Exception:
        text = f"{self.workspace.name} has moved, and its new commits also changed {{}}"
        return self.conflict(CommitConflict, text, paths)


def _require_unprotected(workspace: Workspace) -> None:
    if refusal := write_refusal(workspace.repo, workspace.name):
        raise refusal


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
    count = counted(len(changes), "staged change")
    return Outcome(f"discarded {count} on {workspace.name}", workspace.repo.state.commits.get(workspace.base))
