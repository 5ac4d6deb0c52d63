"""Handing jobs to a worker."""

import time

from lakefuse.errors import ContentCollected, Corrupt
from lakefuse.history.following import IN_USE_SECONDS
from lakefuse.history.store import Store
from lakefuse.pipelines import claims
from lakefuse.pipelines.flushing import downstream_jobs, pending_for
from lakefuse.pipelines.matching import JobCannotRun
from lakefuse.pipelines.messages import (
    Assignment,
    Assignments,
    FlushTarget,
    JobSpec,
    JobTurn,
    PinnedCommit,
    Poll,
)
from lakefuse.pipelines.planner import planner_of
from lakefuse.pipelines.runs import orders_to_run
from lakefuse.pipelines.schedule import PipelineJob, Schedule
from lakefuse.pipelines.timeline import turn_of

POLL_SECONDS = 0.25
"""How long a poll waits for a commit."""


def schedule_for(store: Store, target: FlushTarget | None, *, refresh: bool) -> Schedule:
    repos = [store.repo_by_id(pin.repo_id) for pin in target.commits] if target else []
    return planner_of(store).schedule(refresh=refresh, also=repos)


def await_change(store: Store, schedule: Schedule) -> None:
    deadline = time.monotonic() + POLL_SECONDS
    while not planner_of(store).is_behind(schedule) and time.monotonic() < deadline:
        time.sleep(0.01)


def poll(store: Store, asked: Poll) -> Assignments:
    """Claim what is ready. With nothing to give, wait a little, as the worker asks in a loop."""
    store.require_writable()
    if asked.renew:
        claims.renew(store.storage, asked.worker, asked.pid)
    # An idle worker leaves it to its mount to follow the store, but claims nothing on old news.
    schedule = schedule_for(store, asked.target, refresh=False)
    is_active = asked.target or asked.busy or time.monotonic() - planner_of(store).changed < IN_USE_SECONDS
    if is_active or any(map(schedule.next_job, schedule.pipelines.values())):
        schedule = schedule_for(store, asked.target, refresh=True)
    if not (new := _claim_ready(schedule, asked)):
        await_change(store, schedule)
    wanted = {JobTurn(one.repo.id, one.turn): one.limits.timeout for one in schedule.pipelines.values()}
    return Assignments(
        new, tuple((job_turn, wanted[job_turn]) for job_turn in asked.busy if job_turn in wanted)
    )


def _claim_ready(schedule: Schedule, asked: Poll) -> tuple[Assignment, ...]:
    needed = pending_for(schedule, downstream_jobs(schedule, asked.target)) if asked.target else None
    claimed = []
    for pipeline in schedule.pipelines.values():
        repo, ready = pipeline.repo, schedule.next_job(pipeline)
        if ready is None or (needed is not None and ready[1] not in needed):
            continue
        is_busy = JobTurn(repo.id, pipeline.turn) in asked.busy
        if not is_busy and claims.claim(repo, pipeline.turn, asked.worker):
            # Another worker may have ended the job, and dropped its claim, since the schedule was made.
            repo.refresh()
            if turn_of(repo) == pipeline.turn:
                claimed.append(_assignment(schedule.store, *ready))
            else:
                claims.drop_claims(repo, pipeline.turn)
    return tuple(claimed)


def _assignment(store: Store, number: int, job: PipelineJob) -> Assignment:
    pipeline = job.pipeline
    inputs = {
        one.name: PinnedCommit(
            store.ids[one.node.repo], one.node.repo, job.inputs[one.name].hex, one.node.branch
        )
        for one in job.version.inputs
    }
    code = PinnedCommit(job.name, pipeline.repo.id, job.version.code.hex())
    spec = JobSpec(JobTurn(pipeline.repo.id, pipeline.turn), code, number, job.version.command, inputs)
    try:
        runs, problem = tuple(orders_to_run(store, job)), ""
    except (JobCannotRun, Corrupt, ContentCollected) as error:
        runs, problem = (), error.message
    limits = pipeline.limits
    return Assignment(job.basis, spec, runs, limits.retries, limits.timeout, problem)
