"""Commits made from history: merge, revert and rollback."""

import os
from collections.abc import Callable
from functools import partial

from lakefuse.caller import Caller
from lakefuse.errors import (
    InvalidValue,
    MergeConflict,
    NotFound,
    NothingToCommit,
    ProtectedBranch,
    StagedChanges,
)
from lakefuse.history import graph
from lakefuse.history.diff import diff
from lakefuse.history.merge import Merge, Side, merge_base
from lakefuse.history.publish import NewCommit
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import reservation, settings_of
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import (
    Outcome,
    acting_on,
    checked,
    conflict,
    expected_head,
    land,
    no_progress,
    require_uncollected,
    with_writer,
)
from lakefuse.lake.requests import MergeRequest, RevertRequest, RollbackRequest
from lakefuse.names import path_from_json, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, same
from lakefuse.objects.writer import PackWriter, ScratchWriter
from lakefuse.progress import Progress
from lakefuse.staging import snapshot, transitions
from lakefuse.staging.workspace import Workspace

_Request = MergeRequest | RevertRequest | RollbackRequest


class _Rewrite:
    """The steps that all three share. Each brings the tree that the branch should get."""

    def __init__(
        self,
        lake: Lake,
        workspace: Workspace,
        caller: Caller,
        request: _Request,
        action: str,
        progress: Progress,
    ) -> None:
        self._progress = progress
        self._lake = lake
        self._workspace = workspace
        self._repo = workspace.repo
        self._caller = caller
        self._request = request
        self._action = action

    def source(self, expression: str) -> Recorded:
        expression = expression.strip().removeprefix("@")
        commit = self._lake.resolve(self._repo, expression)
        access = self._lake.access_to(self._repo, expression, commit)
        self._lake.guard.require_mode(access, self._caller, os.R_OK | os.X_OK, f"@{expression}")
        return commit

    def three_way(self, merge: Merge, sides: tuple[Entry, Entry, Entry], text: str) -> Entry:
        root = merge.roots(*sides)
        if merge.conflicts:
            error = conflict(MergeConflict, self._lake, self._repo, self._caller, text, merge.conflicts)
            if self._action != "merge":
                error.hint = "revert the later commits first, or roll back"
            raise error
        return root

    def land(
        self,
        source: Recorded,
        message: str,
        root_for: Callable[[Recorded, PackWriter], Entry | None],
        *,
        needs_checks: bool = True,
    ) -> Recorded | None:
        lake, workspace, caller, request = self._lake, self._workspace, self._caller, self._request
        check_head = expected_head(lake, self._repo, workspace.name, request.expect)

        def propose(writer: PackWriter, head: Recorded) -> NewCommit | None:
            check_head(head)
            if refusal := reservation(self._repo, workspace.name):
                raise refusal
            lake.guard.require_merger(self._repo, workspace.name, caller)
            root = root_for(head, writer)
            if root is None:
                return None
            self._require_rights(writer, head, root)
            cure = f"copy what is left out of {self._repo.name}/@{source.hex[:8]}"
            require_uncollected(lake, self._repo, caller, writer, head, root, cure)
            self._require_clear_way(writer, root)
            new = NewCommit(
                self._action, root, (head, source) if self._action == "merge" else (head,),
                request.author or caller.login, caller.committer,
                request.message if request.message.strip() else message, request.metadata,
            )  # fmt: skip
            return checked(lake, workspace, caller, new, writer, "merge") if needs_checks else new

        return with_writer(
            self._repo, lambda writer: land(workspace, writer, partial(propose, writer), self._progress)
        )

    def _require_rights(self, writer: PackWriter, head: Recorded, root: Entry) -> None:
        settings = settings_of(self._repo)
        # Promoting what others wrote is what a named merger is for.
        if not (settings.protects(self._workspace.name) and settings.mergers is not None):
            paths = (change.path for change in diff(writer, head.root, root))
            self._lake.guard.require_writes(self._repo, self._caller, paths)

    def _require_clear_way(self, writer: PackWriter, root: Entry) -> None:
        workspace = self._workspace
        if workspace.root.staged:
            writer.flush()
            self._lake.catch_up(workspace)
            if paths := transitions.in_the_way(workspace, root):
                text = f"{workspace.name} has staged changes or open files in the way: {{}}"
                raise conflict(StagedChanges, self._lake, self._repo, self._caller, text, paths)


def merge(
    lake: Lake, workspace: Workspace, caller: Caller, request: MergeRequest, progress: Progress = no_progress
) -> Outcome:
    repo, name = workspace.repo, request.source.strip().removeprefix("@")
    chosen = {path_from_json(path): side for path, side in request.resolve.items()}

    def choose(path: bytes) -> Side | None:
        while path and path not in chosen:
            path = path.rpartition(b"/")[0]
        return chosen.get(path, request.strategy)

    with acting_on(lake, workspace, caller):
        rewrite = _Rewrite(lake, workspace, caller, request, "merge", progress)
        source = rewrite.source(name)
        other = lake.branch(repo, name)
        if other is not None and other.root.staged and snapshot.take(other).has_changes():
            raise StagedChanges(
                f"{name} has staged changes, which a merge would leave out",
                hint=f"commit them first, or merge {name}~0 to go without them",
            )

        def root_for(head: Recorded, writer: PackWriter) -> Entry | None:
            if graph.reaches([head], source):
                return None
            scratch = ScratchWriter(repo.objects)
            base = merge_base(scratch, [head], [source])
            for path in chosen:
                # Beside a strategy, a mistyped path would quietly go to the other side.
                if not any(trees.find(scratch, root, path) for root in (head.root, source.root, base)):
                    raise NotFound(
                        f"neither {name} nor {workspace.name} has {show_path(path)}",
                        hint="give the path to resolve from the ref's root",
                    )
            text = f"{name} and {workspace.name} both changed {{}}"
            return rewrite.three_way(
                Merge(scratch.writing_to(writer), choose), (base, head.root, source.root), text
            )

        recorded = rewrite.land(source, f"Merge {name} into {workspace.name}", root_for)
    if recorded is None:
        return Outcome(f"{workspace.name} already has all of {name}", repo.branch(workspace.name).head)
    return Outcome(f"merged {name} into {workspace.name} as {recorded.hex[:8]}", recorded)


def revert(
    lake: Lake, workspace: Workspace, caller: Caller, request: RevertRequest, progress: Progress = no_progress
) -> Outcome:
    with acting_on(lake, workspace, caller):
        rewrite = _Rewrite(lake, workspace, caller, request, "revert", progress)
        undone = rewrite.source(request.commit)
        short = undone.hex[:8]
        if request.parent > len(undone.parents):
            raise InvalidValue(f"{short} has no parent number {request.parent}", hint="see `lakefuse log`")
        parent = undone.parents[request.parent - 1]

        def root_for(head: Recorded, writer: PackWriter) -> Entry:
            text = f"{workspace.name} has changed {{}} again since {short}"
            root = rewrite.three_way(Merge(writer), (undone.root, head.root, parent.root), text)
            if same(root, head.root):
                raise NothingToCommit(
                    f"undoing {short} changes nothing on {workspace.name}",
                    hint="`lakefuse log` shows whether it is there, or has been undone already",
                )
            return root

        title = undone.title
        recorded = rewrite.land(parent, f'Revert {short} "{title}"', root_for)
    assert recorded is not None
    return Outcome(f"reverted {short} on {workspace.name} as {recorded.hex[:8]}", recorded)


def rollback(
    lake: Lake,
    workspace: Workspace,
    caller: Caller,
    request: RollbackRequest,
    progress: Progress = no_progress,
) -> Outcome:
    repo, branch = workspace.repo, workspace.name
    with acting_on(lake, workspace, caller):
        rewrite = _Rewrite(lake, workspace, caller, request, "rollback", progress)
        target = rewrite.source(request.to)
        is_own = _was_head(repo, branch, target)

        def root_for(head: Recorded, writer: PackWriter) -> Entry:
            if not is_own and settings_of(repo).protects(branch):
                raise ProtectedBranch(
                    f"{branch} is protected, and was never at {target.hex[:8]}",
                    hint="roll back to one of its own earlier states, or merge",
                )
            return target.root

        recorded = rewrite.land(target, f"Roll back to {target.hex[:8]}", root_for, needs_checks=not is_own)
    assert recorded is not None
    return Outcome(f"rolled {branch} back to {target.hex[:8]} as {recorded.hex[:8]}", recorded)


def _was_head(repo: Repo, branch: str, commit: Recorded) -> bool:
    """Since the branch was last created: an earlier branch of that name passed none of today's checks."""
    for _, head in reversed(repo.state.moves[branch]):
        if head is None or head is commit:
            return head is commit
    return False
