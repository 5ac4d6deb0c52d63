"""Collecting garbage, and deleting repos."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import msgspec

from lakefuse.errors import Busy, Corrupt, LakeError, UnsupportedFormat
from lakefuse.gc.collection import Collector
from lakefuse.gc.grace import parse_grace
from lakefuse.gc.leases import Needs, staged_needs
from lakefuse.gc.sweeping import Collected
from lakefuse.history.events import Event, RepoDeleted
from lakefuse.history.repo import Repo
from lakefuse.lake.lake import Lake
from lakefuse.names import show_text
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.pipelines.planner import planner_of
from lakefuse.pipelines.schedule import JobState
from lakefuse.purge.purging import finish_erasures
from lakefuse.units import format_size


class GcRequest(Arguments, frozen=True, kw_only=True):
    dry_run: bool = False
    grace: str = "14d"


class GcResult(msgspec.Struct):
    ok: bool
    dry_run: bool
    bytes_freed: int
    repos: list[Collected]
    warnings: list[str]

    def plain(self) -> str:
        freed, repacked = ("would free", "repack") if self.dry_run else ("freed", "repacked")
        lines = []
        for one in self.repos:
            name = f"{one.repo} (deleted)" if one.deleted else one.repo
            if one.packs_removed:
                lines.append(
                    f"{name}: {freed} {format_size(one.bytes_freed)}, "
                    f"and {repacked} {format_size(one.bytes_repacked)}"
                )
            elif not one.deleted and not one.problems:
                lines.append(f"{name}: nothing to free")
            lines += [f"{name}: keeping {kept}"] if (kept := _kept(one)) else []
            lines += [
                f"{name}: keeping what staged changes on {lease.host} need, until {lease.expires[:10]}"
                for lease in one.leases
            ]
            lines += [f"{name}: {problem}" for problem in one.problems]
        warnings = [f"warning: {text}" for text in self.warnings]
        return "\n".join(map(show_text, [*(lines or ["nothing to free"]), *warnings]))


def _kept(done: Collected) -> str:
    held, readers = done.held, f" (read by {', '.join(done.read_by)})" if done.read_by else ""
    parts = [
        (held.heads, "for the heads of branches"),
        (held.other_refs, "for tags, staged changes and pipelines"),
        (held.recent, "that a ref showed within the grace"),
        (held.history, "for history"),
        (held.provenance, f"for provenance{readers}"),
        (held.garbage, "of garbage"),
    ]
    return "; ".join(f"{format_size(size)} {text}" for size, text in parts if size)


@operation("gc", "command", GcRequest, GcResult.plain)
def gc(call: Call, request: GcRequest) -> GcResult:
    store = call.lake.store
    grace = parse_grace(request.grace)
    store.refresh()
    repo_ids = _permitted_repos(call)
    collector, done = collector_for(call, grace, dry_run=request.dry_run), []
    for repo_id in repo_ids:
        try:
            done.append(collector.collect(repo_id))
        except (Corrupt, UnsupportedFormat) as error:
            if call.repo_name:
                raise
            problems = [f"not collected: {error}"]
            done.append(Collected(store.ids[repo_id], repo_id, repo_id in store.deleted, problems=problems))
    ok = not any(one.problems for one in done)
    freed = sum(one.bytes_freed for one in done)
    return GcResult(ok, request.dry_run, freed, done, list(store.storage.warnings()))


def _permitted_repos(call: Call) -> list[str]:
    store, guard = call.lake.store, call.lake.guard
    if not call.repo_name:
        guard.require_admin(None, call.caller, "collect garbage")
        return sorted(store.ids, key=store.ids.__getitem__)
    repo_id = store.names.get(call.repo_name)
    # The collector reads the journal for itself, and the owner's rights do not depend on it.
    if repo_id and repo_id not in store.opened and call.is_owner:
        return [repo_id]
    call.repo.refresh()
    guard.require_admin(call.repo, call.caller, "collect garbage")
    return [call.repo.id]


def collector_for(call: Call, grace: float, *, dry_run: bool) -> Collector:
    lake, who = call.lake, call.caller.committer
    own = lake.state.is_own_lease, partial(_needs, lake)
    return Collector(lake.store, who, grace, own, finish_erasures, call.progress, dry_run=dry_run)


def _needs(lake: Lake) -> dict[str, Needs]:
    """Those of this machine's staging and of all pipelines, by repo id."""
    needs = staged_needs(lake.store, lake.staging, lake.watcher)
    schedule = planner_of(lake.store).schedule(refresh=True)
    for pipeline in schedule.pipelines.values():
        # A job may yet run or be retried, and each new one takes over the inputs that have not moved.
        for _, job in schedule.newest_first(pipeline):
            for source in job.version.inputs:
                if source.name in job.inputs and source.node.repo not in lake.store.deleted:
                    needs.setdefault(source.node.repo, Needs()).inputs.add(job.inputs[source.name].id)
            if job.state is JobState.DONE:
                break
    return needs


class DeleteRepoRequest(Arguments, frozen=True, kw_only=True):
    dry_run: bool = False
    expect: str | None = None
    """The repo's id, so that one which has taken the name since the user was asked is spared."""


class RepoDeletion(msgspec.Struct):
    ok: bool
    repo: str
    repo_id: str
    warnings: list[str]

    def plain(self) -> str:
        return f"deleted {self.repo}; `lakefuse gc` on the mount point frees its data after the grace period"


@operation("delete_repo", "command", DeleteRepoRequest, RepoDeletion.plain)
def delete_repo(call: Call, request: DeleteRepoRequest) -> RepoDeletion:
    lake, store = call.lake, call.lake.store
    store.refresh()
    # The owner can be rid of a repo that is too damaged to open.
    if not call.is_owner:
        call.repo.refresh()
        lake.guard.require_admin(call.repo, call.caller, "delete a repo")
    store.require_write_support()
    repo_id = store.repo_id(call.repo_name)
    if request.expect not in (None, repo_id):
        raise Busy(f"another repo has taken the name {call.repo_name} meanwhile", hint="look at it first")
    warnings = list(_pipeline_warnings(call, repo_id))
    if not request.dry_run:
        store.delete_repo(repo_id, call.caller.committer)
        with suppress(LakeError):
            _close(store.repo_by_id(repo_id), call.caller.committer)
        for workspace in list(lake.staging.branches.values()):
            if workspace.repo_id == repo_id:
                with workspace.acting:
                    lake.drop(workspace)
    return RepoDeletion(True, call.repo_name, repo_id, warnings)


def _close(repo: Repo, who: str) -> None:
    """Its writers read its own journal at each write, and the list of repos only now and then."""

    def decide(_: int) -> list[Event]:
        repo.state.requirements.check("write")
        return [] if repo.state.is_closed else [RepoDeleted(repo.id)]

    repo.journal.require_no_gap()
    repo.journal.append(who, decide)


def _pipeline_warnings(call: Call, repo_id: str) -> Iterator[str]:
    try:
        schedule = planner_of(call.lake.store).schedule(refresh=True)
    except (Corrupt, UnsupportedFormat):
        yield f"a repo cannot be read, so it is unknown whether pipelines read {call.repo_name}"
        return
    for name, pipeline in schedule.pipelines.items():
        if pipeline.repo.id == repo_id:
            yield f"this also deletes the pipeline {name}"
        elif pipeline.version and any(source.node.repo == repo_id for source in pipeline.version.inputs):
            is_seen = call.lake.guard.admits(pipeline.repo.state.access, call.caller, os.X_OK)
            reader = f"the pipeline {name}" if is_seen else "a private pipeline"
            yield f"{reader} reads {call.repo_name}, and cannot run until it is applied again"
