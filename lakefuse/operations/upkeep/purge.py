"""Purging a path: who may, what this machine has staged of it, and what to tell of the outcome."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from lakefuse.errors import Busy, ContentCollected, Corrupt, InvalidValue, NotFound, UnsupportedFormat
from lakefuse.gc.marking import Repos
from lakefuse.history.repo import Repo
from lakefuse.lake.lake import Lake
from lakefuse.lake.staleness import preview
from lakefuse.names import show_path
from lakefuse.objects.model import EMPTY_ROOT, Content, Reader, chunk_id
from lakefuse.objects.writer import ScratchWriter
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.operations.upkeep.purge_answer import Purged, answer, digest_of
from lakefuse.pipelines import records
from lakefuse.provenance.queries.query_context import QueryContext
from lakefuse.purge.plan import OwnFile, PurgePlan
from lakefuse.purge.purging import carry_out
from lakefuse.purge.survey import FoundFile, new_files
from lakefuse.staging import snapshot, transitions
from lakefuse.staging.snapshot import StagedFile

_LONGEST_REASON = 1000


class PurgeRequest(Arguments, frozen=True, kw_only=True):
    reason: str
    derived: bool = False
    dry_run: bool = False
    expect: str | None = None
    """A dry run's `plan`, so that no more is erased than the user was shown."""


@operation("purge", "command", PurgeRequest, Purged.plain)
def purge(call: Call, request: PurgeRequest) -> Purged:
    done = _purge(call, request)
    call.lake.staging.sweep()  # Only now has the plan let go of the staged bytes.
    return done


def _purge(call: Call, request: PurgeRequest) -> Purged:
    lake, caller, reason = call.lake, call.caller, request.reason.strip()
    if not reason or len(reason) > _LONGEST_REASON:
        raise InvalidValue(
            f"a purge needs a reason, of at most {_LONGEST_REASON:,} characters",
            hint="name the request or the ticket; it stays in the audit trail, so leave personal data out",
        )
    if not call.path:
        raise InvalidValue("a purge needs a file or a directory", hint="end the path with REPO/@REF/PATH")
    plan = _plan(call, request)
    if request.expect not in (None, digest_of(plan)):
        raise Busy("what would be purged has changed since it was shown", hint="run the purge again")
    if request.dry_run:
        return answer(call, plan, [], dry_run=True)
    # What waits in memory to be uploaded early would go to the store with some later commit.
    lake.uploads.pause()
    lake.uploads.tidy(everything=True)
    is_admin = partial(lake.guard.is_admin, caller=caller)
    purges = carry_out(lake.store, plan, is_admin, caller, reason, call.progress)
    lake.forgetter.catch_up()
    for one in purges:
        lake.show_changes(lake.store.repo_by_id(one.repo.id))
    # Last, since until then those that were asked for may be all that tells a second run what is meant.
    own = sorted(plan.own, key=lambda one: plan.is_asked_for(one.found))
    _unstage(lake, [one for one in own if is_admin(one.found.repo)])
    return answer(call, plan, purges, dry_run=False)


def _plan(call: Call, request: PurgeRequest) -> PurgePlan:
    lake, store = call.lake, call.lake.store
    store.refresh()
    store.requirements.check("collect")
    if not request.dry_run:
        store.require_writable()
    repos, context = Repos(store), QueryContext(store, lambda version, ref: True)
    subject = repos.get(_subject_id(call))
    lake.guard.require_admin(subject, call.caller, "purge")
    readable, unreadable = {subject.id: subject}, {}
    for repo_id in sorted(store.ids, key=store.ids.__getitem__):
        try:
            readable[repo_id] = repos.get(repo_id)
        except (Corrupt, UnsupportedFormat) as error:
            unreadable[repo_id] = error.message
    own = list(_own_files(lake, readable, context))
    others = [repo for repo in readable.values() if repo is not subject]
    plan = PurgePlan(
        subject, call.path, others, own, _of_failed_jobs, context, call.progress, with_derived=request.derived
    )
    plan.unreadable |= unreadable
    if not plan.versions:
        raise NotFound(
            f"no commit or staged change of {subject.name} has had a file at {show_path(call.path)}",
            hint="check the path",
        )
    return plan


def _subject_id(call: Call) -> str:
    """A deleted repo is known by its name, or as `NAME~ID` once another has taken that."""
    store, (name, _, digits) = call.lake.store, call.repo_name.partition("~")
    deleted = [one for one in store.deleted if store.ids.get(one) == name and one.startswith(digits)]
    return deleted[-1] if deleted and call.repo_name not in store.names else store.repo_id(call.repo_name)


def _own_files(lake: Lake, repos: dict[str, Repo], context: QueryContext) -> Iterator[OwnFile]:
    for (repo_id, name), kept in list(lake.staging.branches.items()):
        if not kept.root.staged or repo_id not in repos:
            continue
        repo = lake.store.repo_by_id(repo_id)
        if (workspace := lake.branch(repo, name)) is None:
            continue
        taken, writer = snapshot.take(workspace, with_ignored=True), ScratchWriter(repo.objects)
        _identify(taken.files)
        for file, output in zip(taken.files, preview(lake, context, taken.files), strict=True):
            file.origin = output.origin
        with_bytes = {file.path: file for file in taken.files}
        for found in new_files(repos[repo_id], writer, taken.base_root, taken.build_root(writer)):
            staged = with_bytes.get(found.path)
            below = staged.entry.data if staged and all(layer.floor for layer in staged.layers) else None
            yield OwnFile(found, name, partial(_lists, repo, staged), below)


def _of_failed_jobs(repo: Repo) -> Iterator[FoundFile]:
    """A pipeline's job that fails still stores what its other runs wrote."""
    for _, body in list(repo.state.notes.get(records.TOPIC, ())):
        if isinstance(note := records.decode_note(body), records.Finished) and not note.commit:
            for output in filter(None, (run.output for run in records.read_runs(repo, note))):
                yield from new_files(repo, repo.objects, None, replace(EMPTY_ROOT, data=output))


def _identify(files: list[StagedFile]) -> None:
    """One that rests on content which has gone is a copy of nothing, so it gets an id of its own."""
    for file in files:
        try:
            file.content = file.identify()
        except ContentCollected:
            top = file.layers[-1]
            file.content = Content(chunk_id(b"%b %d" % (top.name, file.version)), top.size)


def _lists(repo: Repo, file: StagedFile | None) -> Reader:
    writer = ScratchWriter(repo.objects)
    if file is not None:
        file.write(writer)
    return writer


def _unstage(lake: Lake, files: list[OwnFile]) -> None:
    for file in files:
        if workspace := lake.staging.branches.get((file.found.repo.id, file.branch)):
            with workspace.acting, suppress(NotFound):
                lake.catch_up(workspace)
                taken = snapshot.take(workspace, file.found.path, with_ignored=True)
                _identify(taken.files)
                now = taken.build(ScratchWriter(workspace.repo.objects))
                # What has been written there since is another file.
                if now and now.data == file.found.entry.data:
                    transitions.reset(workspace, file.found.path, with_ignored=True)
    lake.staging.sync()
