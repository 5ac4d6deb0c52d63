"""Gives the lake's branches, with their staged changes, to the rules of staleness."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

from lakefuse.blocking import run_locked
from lakefuse.caller import Caller
from lakefuse.errors import UnknownRef
from lakefuse.history.diff import diff
from lakefuse.lake.lake import Lake
from lakefuse.objects.model import Content, Entry, Reader
from lakefuse.objects.writer import ScratchWriter
from lakefuse.provenance.queries.query_context import QueryContext
from lakefuse.provenance.recording.ledger import staged_key
from lakefuse.provenance.recording.recorder import Recorder
from lakefuse.provenance.records.model import Output
from lakefuse.provenance.records.outside import OutsideChanges
from lakefuse.provenance.staleness.rules import Staleness
from lakefuse.provenance.staleness.views import View, stand_in
from lakefuse.staging import snapshot
from lakefuse.staging.ignoring import ignored
from lakefuse.staging.snapshot import StagedFile
from lakefuse.staging.workspace import Workspace


def staleness_in(
    lake: Lake, caller: Caller, context: QueryContext, supposed: View | None = None
) -> Staleness:
    """`supposed` takes the place of its branch, as the result of a merge would."""

    def branch(repo_id: str, name: str) -> View | None:
        if supposed is not None and (repo_id, name) == (supposed.repo, supposed.ref):
            return supposed
        return _branch_view(lake, context, repo_id, name)

    def asking_jobs() -> set[bytes]:
        return lake.watcher.jobs_around(caller.pid) if isinstance(lake.watcher, Recorder) else set()

    return Staleness(context, branch, OutsideChanges(caller), asking_jobs)


def preview(lake: Lake, context: QueryContext, files: Sequence[StagedFile]) -> list[Output]:
    """Staged files with the records that they have so far, which go into the context's scratch."""
    if files and isinstance(lake.watcher, Recorder):
        return lake.watcher.preview(files, context.put_scratch)
    return [Output(file.path, None, b"") for file in files]


def _branch_view(lake: Lake, context: QueryContext, repo_id: str, name: str) -> View | None:
    workspace = None if context.is_deleted(repo_id) else lake.branch(context.repo(repo_id), name)
    if workspace is None:
        return None
    # A check in CI must see what another machine committed a moment ago.
    with suppress(UnknownRef):
        lake.refresh(workspace)
    view = _view(lake, context, workspace)
    view.ignores = run_locked(workspace.lock, lambda: ignored(workspace))
    view.with_ignored = cache(lambda: _view(lake, context, workspace, with_ignored=True))
    return view


def _view(lake: Lake, context: QueryContext, workspace: Workspace, *, with_ignored: bool = False) -> View:
    taken, writer = snapshot.take(workspace, with_ignored=with_ignored), ScratchWriter(workspace.repo.objects)
    staged, unhashed = preview(lake, context, taken.files), {}
    for file, output in zip(taken.files, staged, strict=True):
        file.content = output.content or stand_in(staged_key(file.layers, file.version), file.layers[-1].size)
        file.origin = output.origin
        if output.content is None:
            unhashed[file.content.id] = file.identify
    return View(
        workspace.repo_id, workspace.name, writer, taken.build_root(writer), staged, unhashed=unhashed
    )


def renews_records(
    lake: Lake, workspace: Workspace, caller: Caller, reader: Reader, old: Entry, new: Entry
) -> bool:
    """For two trees with the same bytes: whether the new one's records bring an output up to date."""
    renewed = [
        path
        for path, before, after in diff(reader, old, new, hidden=True)
        if before and after and isinstance(after.data, Content) and before.origin not in (b"", after.origin)
    ]
    if not renewed:
        return False
    repo, name = workspace.repo_id, workspace.name
    context = QueryContext(lake.store, lambda version, ref: True)
    context.read_also(repo, reader)
    views = [View(repo, name, reader, root) for root in (old, new)]
    then, now = (partial(_severity, staleness_in(lake, caller, context, view), view) for view in views)
    return any(then(path) > 0 and now(path) < then(path) for path in renewed)


def _severity(staleness: Staleness, view: View, path: bytes) -> int:
    file = staleness.file(view, path)
    return [None, "maybe", "stale"].index(staleness.state(file) if file else None)
