"""Applying, showing, retrying and deleting pipelines, and flushing commits through them."""

import os
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

import msgspec

from lakefuse.errors import Busy, InvalidValue, NotFound, UnknownRef
from lakefuse.history.repo import Repo
from lakefuse.names import path_to_json
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.pipelines import claims, defining, job_status, records, uploading, views
from lakefuse.pipelines.assigning import await_change, schedule_for
from lakefuse.pipelines.flushing import downstream_jobs, pending_for
from lakefuse.pipelines.messages import TIMED_OUT, FlushTarget, PinnedCommit
from lakefuse.pipelines.planner import planner_of
from lakefuse.pipelines.schedule import JobState, PipelineJob, Schedule
from lakefuse.pipelines.spec import CodeFile, parse_spec
from lakefuse.pipelines.timeline import Timeline
from lakefuse.units import counted, format_time

_FOR_ADMINS = "only the mount's owner and the repo's admins may see why"
_WORKER_CHECK_SECONDS = 1.0
_WORKER_START_SECONDS = 1.5
"""So that `lakefuse worker & lakefuse flush` works."""


class NoWorker(Busy):
    code = "no_worker"
    hint = "start `lakefuse worker` on the mount point, or add --run"


class FlushTimedOut(Busy):
    code = "timed_out"
    hint = "flush again to go on waiting; `lakefuse pipeline list` shows the jobs"


def _schedule(call: Call) -> Schedule:
    return planner_of(call.lake.store).schedule(refresh=True)


def _may_enter(call: Call, repo: Repo) -> bool:
    return call.lake.guard.admits(repo.state.access, call.caller, os.X_OK)


class Apply(Arguments, frozen=True):
    text: str
    code: tuple[CodeFile, ...] = ()


@operation("pipeline_apply", "command", Apply, views.Applied.plain)
def apply(call: Call, arguments: Apply) -> views.Applied:
    spec = parse_spec(arguments.text)
    change, version = defining.apply(call.lake, call.caller, spec, arguments.code)
    return views.Applied(spec.name, change, version.code.hex())


class Named(Arguments, frozen=True):
    name: str


@operation("pipeline_retry", "command", Named, views.Changed.plain)
def retry(call: Call, arguments: Named) -> views.Changed:
    repo = _schedule(call).pipeline(arguments.name).repo
    call.lake.guard.require_admin(repo, call.caller, "retry its pipeline")
    if not (count := defining.retry(call.caller, repo)):
        raise InvalidValue(
            f"{repo.name} has no failed job to retry",
            hint="a job can run again only until a later one succeeds; see `lakefuse pipeline list`",
        )
    return views.Changed(repo.name, f"{counted(count, 'failed job')} will run again")


@operation("pipeline_delete", "command", Named, views.Changed.plain)
def delete(call: Call, arguments: Named) -> views.Changed:
    schedule = _schedule(call)
    pipeline = schedule.pipeline(arguments.name)
    call.lake.guard.require_admin(pipeline.repo, call.caller, "delete its pipeline")
    defining.delete(call.lake, call.caller, schedule, pipeline)
    return views.Changed(arguments.name, "the pipeline is deleted, and its repo is now an ordinary one")


def _is_running(schedule: Schedule, pipeline: Timeline, number: int) -> bool:
    ready = schedule.next_job(pipeline)
    return ready is not None and ready[0] == number and claims.is_claimed(pipeline.repo, pipeline.turn)


def _job_view(call: Call, schedule: Schedule, job: PipelineJob, number: int) -> views.JobView:
    store, pipeline, ending = schedule.store, job.pipeline, job.ending
    note = ending.note if ending else None
    failure = note.failure if note else None
    state = "queued" if job.state is JobState.READY else str(job.state)
    reason = failure.reason if failure else None
    if state == "queued" and _is_running(schedule, pipeline, number):
        state, reason = "running", job_status.trouble(pipeline.repo, pipeline.turn)
    inputs = []
    for source in job.version.inputs:
        repo, commit = store.repo_by_id(source.node.repo), job.inputs.get(source.name)
        shown = commit.hex if commit and _may_enter(call, repo) else None
        inputs.append(views.JobInput(source.name, repo.name, shown))
    is_admin = call.lake.guard.is_admin(pipeline.repo, call.caller)
    causes = [cause for cause in job.causes() if cause is not job]
    return views.JobView(
        job=number,
        state=state,
        code_version=job.version.code.hex(),
        inputs=inputs,
        commit=job.commit.hex if job.commit else None,
        exit_code=failure.exit_code if failure else 0 if note else None,
        reason=reason if is_admin or reason is None else _FOR_ADMINS,
        skipped_for=[cause.name for cause in causes],
        ran=note.ran if note else 0,
        reused=note.reused if note else 0,
        attempts=note.attempts if note else 0,
        started=format_time(note.started) if note else None,
        ended=format_time(ending.time_ns) if ending else None,
        failed_jobs=[views.JobName(cause.name, cause.ending.note.number) for cause in causes if cause.ending],
    )


def _pipeline_view(call: Call, schedule: Schedule, pipeline: Timeline, limit: int) -> views.PipelineView:
    version, pending = pipeline.version, schedule.pending(pipeline)
    assert version is not None
    latest = list(islice(schedule.newest_first(pipeline), max(limit, 1)))
    current = [_job_view(call, schedule, job, number) for number, job in pending[:1] or latest[:1]]
    # A command or a glob can name paths that access rules hide.
    is_admin = call.lake.guard.is_admin(pipeline.repo, call.caller)
    inputs = []
    for one in version.inputs:
        repo, branch = schedule.timelines[one.node.repo].repo, one.node.branch
        is_gone = repo.deleted or branch not in repo.state.refs
        inputs.append(views.InputView(one.name, repo.name, branch, one.glob if is_admin else None, is_gone))
    return views.PipelineView(
        pipeline.repo.name, version.command if is_admin else None, version.code.hex(), inputs,
        pipeline.limits.timeout, pipeline.limits.retries, current[0].state if current else "waiting",
        len(pending), [_job_view(call, schedule, job, number) for number, job in latest[:limit]],
    )  # fmt: skip


class JobListing(Arguments, frozen=True):
    jobs: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 5


@operation("pipeline_list", "command", JobListing, views.Pipelines.plain)
def list_pipelines(call: Call, arguments: JobListing) -> views.Pipelines:
    schedule = _schedule(call)
    visible = (one for one in schedule.pipelines.values() if _may_enter(call, one.repo))
    found = [_pipeline_view(call, schedule, one, arguments.jobs) for one in visible]
    return views.Pipelines(found, claims.live_workers(schedule.store.storage))


class LogsOf(Named, frozen=True):
    job: int | None = None


@operation("pipeline_logs", "command", LogsOf, views.Logs.plain)
def logs(call: Call, arguments: LogsOf) -> views.Logs:
    schedule = _schedule(call)
    pipeline = schedule.pipeline(arguments.name)
    repo = pipeline.repo
    call.lake.guard.require_admin(repo, call.caller, "read its pipeline's logs, which can quote any input")
    ready = schedule.next_job(pipeline)
    running = ready[0] if ready and _is_running(schedule, pipeline, ready[0]) else None
    settled = (held for held, job in schedule.newest_first(pipeline) if not job.is_pending)
    number = arguments.job or running or next(settled, 1)
    job = next((job for held, job in schedule.newest_first(pipeline) if held == number), None)
    if job is None:
        raise NotFound(f"{repo.name} has no job {number}", hint="see `lakefuse pipeline list`")
    ended = records.read_runs(repo, job.ending.note) if job.ending else ()
    runs = [_ended_run(repo, run, number) for run in ended]
    runs += map(_live_run, job_status.live_logs(repo, pipeline.turn) if number == running else ())
    runs.sort(key=lambda run: run.name)
    return views.Logs(repo.name, _job_view(call, schedule, job, number), runs)


def _ended_run(repo: Repo, run: records.RunRecord, job: int) -> views.RunView:
    status, reason = (run.failure.exit_code, run.failure.reason) if run.failure else (0, None)
    log = records.read_log(repo, run.log)
    is_cut = len(log.encode()) >= uploading.LOG_BYTES
    return views.RunView(*_named(run.matches), run.job != job, status, reason, log, is_cut)


def _live_run(live: job_status.LiveLog) -> views.RunView:
    log, is_cut = live.log.decode(errors="replace"), len(live.log) >= job_status.LOG_BYTES
    return views.RunView(*_named(live.matches), False, None, None, log, is_cut)


def _named(matches: tuple[records.Match, ...]) -> tuple[str, list[views.MatchView]]:
    return records.describe(matches), [views.MatchView(one.input, path_to_json(one.path)) for one in matches]


class FlushRefs(Arguments, frozen=True):
    refs: tuple[tuple[str, str], ...]
    """Each is a repo's name and a ref."""


@operation("flush_target", "command", FlushRefs)
def flush_target(call: Call, arguments: FlushRefs) -> FlushTarget:
    """Pin what a flush waits for, so that it and its own worker mean the same jobs."""
    pins = []
    for name, ref in arguments.refs:
        inner = Call(call.lake, call.caller, name, ref)
        inner.repo.refresh()
        commit = call.lake.resolve(inner.repo, ref)
        inner.require_sight()
        pins.append(PinnedCommit(name, inner.repo.id, commit.hex, ref))
    schedule = schedule_for(call.lake.store, FlushTarget(tuple(pins), {}), refresh=True)
    lengths = {repo: timeline.length for repo, timeline in schedule.timelines.items()}
    target = FlushTarget(tuple(pins), lengths)
    downstream_jobs(schedule, target)
    return target


class Flush(Arguments, frozen=True):
    target: FlushTarget
    timeout: Annotated[float, msgspec.Meta(ge=0)] | None = None
    has_worker: bool = False


@operation("flush", "command", Flush, views.Flushed.plain)
def flush(call: Call, arguments: Flush) -> views.Flushed:
    store, target = call.lake.store, arguments.target
    for pin in target.commits:
        inner = Call(call.lake, call.caller, pin.repo, pin.commit)
        if inner.repo.id != pin.repo_id or inner.commit.hex != pin.commit:
            raise UnknownRef(f"{pin.repo} has no commit {pin.commit}")
    started, total, troubles = time.monotonic(), 0, ""
    patience = float("inf") if arguments.timeout is None else arguments.timeout
    next_check = min(_WORKER_START_SECONDS, patience)
    while True:
        waited = time.monotonic() - started
        if is_due := waited >= next_check:
            next_check = waited + _WORKER_CHECK_SECONDS
        # Looked at first: a worker that has left by now has also landed all that it did.
        has_no_worker = is_due and not arguments.has_worker and not claims.live_workers(store.storage)
        schedule = schedule_for(store, target, refresh=True)
        jobs = downstream_jobs(schedule, target)
        if not (pending := pending_for(schedule, jobs)):
            return _flushed(call, jobs)
        names = ", ".join(sorted({job.name for job in pending}))
        if has_no_worker:
            raise NoWorker(f"no worker is running, and there are jobs to do for {names}")
        if is_due:
            troubles = "".join(_troubles(call, {job.pipeline for job in pending}))
        if waited >= patience:
            raise FlushTimedOut(f"timed out after {patience:g}s, still waiting for {names}{troubles}")
        total = max(total, len(pending))
        call.progress(f"waiting for {names}{troubles}", total - len(pending), total)
        await_change(store, schedule)


def _troubles(call: Call, pipelines: Iterable[Timeline]) -> Iterator[str]:
    for pipeline in sorted(pipelines, key=lambda one: one.repo.name):
        if text := job_status.trouble(pipeline.repo, pipeline.turn):
            is_admin = call.lake.guard.is_admin(pipeline.repo, call.caller)
            yield f"; {pipeline.repo.name}: {text if is_admin else 'its worker had trouble'}"


def _flushed(call: Call, jobs: list[PipelineJob]) -> views.Flushed:
    commits = []
    for job in jobs:
        if job.commit and _may_enter(call, job.pipeline.repo):
            if workspace := call.lake.branch(job.pipeline.repo, "main"):
                call.lake.show_latest(workspace)
            commits.append(views.OutputCommit(job.name, job.commit.hex))
    skipped = [job for job in jobs if job.state is JobState.SKIPPED]
    failed = [
        _failed_step(call, cause, [job.name for job in skipped if cause in job.causes()])
        for cause in dict.fromkeys(cause for job in jobs for cause in job.causes())
    ]
    return views.Flushed(commits, failed, [job.name for job in skipped])


def _failed_step(call: Call, job: PipelineJob, skipped: list[str]) -> views.FailedStep:
    assert job.ending is not None and job.ending.note.failure is not None
    repo, failure = job.pipeline.repo, job.ending.note.failure
    reason, log = _FOR_ADMINS, ""
    if call.lake.guard.is_admin(repo, call.caller):
        reason, log = failure.reason, views.tail(records.read_log(repo, failure.log))
        if failure.exit_code in (None, TIMED_OUT):
            log += "\n" * (log[-1:] not in "\n") + views.note_in_log(reason)
    return views.FailedStep(job.name, job.ending.note.number, failure.exit_code, reason, log, skipped)
