"""Committing, sharing and resetting what is staged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace

import msgspec

from lakefuse.caller import Caller
from lakefuse.errors import InvalidValue, NotFound, NothingToCommit
from lakefuse.history.diff import diff
from lakefuse.history.mtimes import is_replaced
from lakefuse.history.publish import NewCommit
from lakefuse.history.state import Recorded
from lakefuse.lake import iceberg_paths
from lakefuse.lake.guard import require_unprotected
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import Landing, Outcome, acting_on, outcome_stands, with_writer
from lakefuse.lake.own_changes import OwnChanges
from lakefuse.lake.requests import CommitRequest
from lakefuse.lake.staleness import renews_records
from lakefuse.names import show_path
from lakefuse.objects.model import Content, Entry, same
from lakefuse.objects.writer import PackWriter
from lakefuse.progress import Progress, no_progress
from lakefuse.provenance.recording.direct import extend_manifest
from lakefuse.provenance.records.model import Output
from lakefuse.sharing.batches import NewProvenance, Payload
from lakefuse.sharing.draft import TreeDraft
from lakefuse.staging import snapshot, transitions
from lakefuse.staging.workspace import Workspace
from lakefuse.units import counted


def require_message(request: CommitRequest) -> None:
    if not request.message.strip():
        raise InvalidValue("a commit needs a message", hint="say in a line what changed")


def commit(
    lake: Lake,
    workspace: Workspace,
    caller: Caller,
    request: CommitRequest,
    scope: bytes = b"",
    progress: Progress = no_progress,
) -> Outcome:
    repo, branch = workspace.repo, workspace.name
    require_unprotected(repo, workspace.name)
    require_message(request)
    with acting_on(lake, workspace, caller):
        landing = _Commit(lake, workspace, caller, request, progress)
        landing.expected_head()
        landing.own = OwnChanges(lake, workspace, caller, scope)
        taken = landing.own.taken
        landing.only_shared = not taken.is_staged and branch in repo.state.summaries
        with _following(workspace) if landing.only_shared else nullcontext():
            recorded = landing.land()
        if recorded is not None:
            with outcome_stands(f"note the provenance of {recorded.hex[:8]}"):
                lake.watcher.committed(workspace, taken.files, recorded)
            written = (file.path for file in taken.files) if same(taken.shared, taken.old) else None
            warnings = iceberg_paths.warnings(repo, recorded, written)
            taken.drop_files()
        elif taken.is_staged and not same(taken.shared, taken.old):
            share(lake, workspace, caller, scope)  # They undo the shared ones, so neither need stay staged.
    open_files = tuple(sorted(taken.open_files))
    if recorded is not None:
        return Outcome(f"committed {recorded.hex[:8]} to {branch}", recorded, open_files, warnings=warnings)
    nothing = f"nothing to commit on {branch}" + (f" in {show_path(scope)}" if scope else "")
    if not request.if_changed:
        raise NothingToCommit(nothing)
    return Outcome(nothing, repo.branch(branch).head, open_files)


@contextmanager
def _following(workspace: Workspace) -> Iterator[None]:
    """Let it follow its branch meanwhile, so that this process's writers need not wait for the checks."""
    workspace.acting.release()
    try:
        yield
    finally:
        workspace.acting.acquire()


@dataclass
class _Commit(Landing):
    request: CommitRequest
    own: OwnChanges = field(init=False)
    only_shared = False
    """It takes nothing out of this machine's staging."""

    def store(self, writer: PackWriter) -> None:
        self.own.store(writer, self.progress)

    def prepare(self, head: Recorded, writer: PackWriter) -> NewCommit | None:
        self._whole = root = self.own.laid_over(self.shared, writer)
        if (scope := self.own.taken.scope) and self.shared.root != head.root:
            part = TreeDraft(writer, head.root, self._whole)
            part.reset(scope)
            root = part.root
        is_empty = same(root, head.root) and not self.request.allow_empty
        if is_empty and not renews_records(self.lake, self.workspace, self.caller, writer, head.root, root):
            return None
        origins = self.own.origins
        new = replace(
            self.new_commit("commit", root, (head,)), provenance=origins.record, inputs=origins.inputs
        )
        return with_records(new, self.shared.made(self.repo), writer)

    def still_shared(self, new: NewCommit, writer: PackWriter) -> Entry:
        return self._whole

    def validate(self, new: NewCommit, writer: PackWriter) -> NewCommit:
        self.require_writes(new, writer)
        self.own.require_uncollected(self.shared.head.root, new.root, writer)
        new = self.checked(new, writer, "commit")
        if not self.only_shared:
            self.own.intend()
        return new

    def confirm(self, commit_id: bytes) -> tuple[()]:
        if not self.only_shared:
            transitions.announce(self.workspace, commit_id)
        return ()


def with_records(new: NewCommit, made: NewProvenance, writer: PackWriter) -> NewCommit:
    """Add the shared files that it takes to a commit's provenance."""
    outputs = [
        Output(path, entry.data, entry.origin)
        for path, _, entry in (
            diff(writer, new.parents[0].root, new.root, hidden=True) if made.origins else ()
        )
        if entry is not None and isinstance(entry.data, Content) and entry.origin in made.origins
    ]
    if not outputs:
        return new
    inputs = tuple(sorted({*new.inputs, *made.inputs}))
    return replace(new, provenance=extend_manifest(writer, new.provenance, outputs, inputs), inputs=inputs)


def share(
    lake: Lake, workspace: Workspace, caller: Caller, scope: bytes = b"", progress: Progress = no_progress
) -> Outcome:
    """It takes a commit's steps, but what it puts in the journal is a summary of the shared log."""
    repo, log = workspace.repo, lake.sharing.log(workspace.repo, workspace.name)

    def write(writer: PackWriter) -> int:
        own.store(writer, progress)
        origins = frozenset(file.origin for file in own.taken.files if file.origin)
        while True:
            view, collected = log.view(), len(repo.state.packs.removed)
            root = own.laid_over(view, writer)
            if root == view.root:
                return 0
            paths = [change.path for change in diff(writer, view.root, root)]
            lake.guard.require_writes(repo, caller, paths)
            view.store(writer)
            own.require_uncollected(view.root, root, writer)
            summary = log.summary_of(
                view, writer, root, [NewProvenance(origins, frozenset(own.origins.inputs))]
            )
            summary = msgspec.structs.replace(summary, share=os.urandom(32))
            own.intend()
            writer.flush()
            progress("landing", 0, None)
            transitions.announce(workspace, summary.share)

            def confirm(collected: int = collected) -> tuple[()] | None:
                require_unprotected(repo, workspace.name)
                return () if collected == len(repo.state.packs.removed) else None

            if log.bar_for(view, writer, root) and log.record(
                caller.committer, view, writer, summary, confirm
            ):
                return len(paths)
            log.refresh()

    require_unprotected(repo, workspace.name)
    with acting_on(lake, workspace, caller):
        own = OwnChanges(lake, workspace, caller, scope)
        count = with_writer(repo, write) if own.taken.is_staged else 0
    message = f"shared {counted(count, 'staged change')} on {workspace.name}"
    return Outcome(message, repo.branch(workspace.name).head, tuple(sorted(own.taken.open_files)))


def reset(lake: Lake, workspace: Workspace, caller: Caller, path: bytes, *, shared: bool = False) -> Outcome:
    """It also works on a branch that has become protected, and without `shared` it needs no store."""
    lake.store.require_write_support()
    repo, branch = workspace.repo, workspace.name
    lake.guard.require_mode(workspace.access, caller, os.W_OK, f"@{branch}")
    with workspace.acting:
        if shared:
            lake.sharing.log(repo, branch).refresh()
        if shared or workspace.intended:
            lake.catch_up(workspace)
        if not workspace.has_staged:
            require_unprotected(repo, workspace.name)
        taken = snapshot.take(workspace, path)
        own = taken.changes(own=True)
        changed = {change.path for change in own}
        staying = {change.path for change in diff(repo.objects, taken.old, taken.shared, path)}
        lake.guard.require_writes(repo, caller, changed | staying if shared else changed)
        if shared and taken.old != taken.shared and branch in repo.state.summaries:
            repo.require_writable()

            def drop(draft: TreeDraft) -> None:
                # Others may have written since.
                dropped = diff(draft.objects, taken.old, draft.find(path), path)
                lake.guard.require_writes(repo, caller, (change.path for change in dropped))
                draft.reset(path)

            lake.sharing.appender(repo, branch).write(drop, Payload(), caller.committer)
            changed, staying = changed | staying, set()
        coming_back = ((path, old) for path, old, new in own if old and is_replaced(new, old))
        lake.staging.shared.mtimes.set((repo.id, branch), coming_back)
        with suppress(NotFound):  # Only the commit has it.
            transitions.reset(workspace, path)
        if shared:
            with outcome_stands(f"show the new state of {branch} yet"):
                lake.catch_up(workspace)
    lake.staging.sync()
    message = f"discarded {counted(len(changed), 'staged change')} on {branch}"
    if staying:
        message += f", and left {counted(len(staying), 'shared change')}, which --shared would discard"
    return Outcome(message, repo.state.commits.get(workspace.base))
