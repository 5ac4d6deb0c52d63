"""Finding the one consistent set of jobs downstream of some commits."""

from collections.abc import Iterable, Sequence

from lakefuse.errors import InvalidValue, NotFound
from lakefuse.history import graph
from lakefuse.history.state import Recorded
from lakefuse.pipelines.messages import FlushTarget
from lakefuse.pipelines.records import PipelineBranch
from lakefuse.pipelines.schedule import PipelineJob, Schedule
from lakefuse.pipelines.timeline import Timeline


class NoJob(NotFound):
    code = "no_job"


def downstream_jobs(schedule: Schedule, target: FlushTarget) -> list[PipelineJob]:
    """For each pipeline downstream, its last job on these commits, such that all of them agree."""
    _refuse_if_replaced(schedule, target)
    heads = schedule.heads()
    upstream = {one: dict(schedule.project([one.main], heads)) for one in schedule.pipelines.values()}
    wanted = _wanted(
        schedule, target, {node for one, cut in upstream.items() for node in cut if node != one.main}
    )
    candidates = {}
    for pipeline, cut in upstream.items():
        given = {node: commit for node, commit in wanted.items() if node in cut}
        if given.keys() - {pipeline.main}:
            candidates[pipeline] = _jobs_on(schedule, pipeline, given)
    try:
        # Later commits and code are left out, or a flush might never catch up with them.
        return _agreeing({one: _known_to(target, jobs) for one, jobs in candidates.items()})
    except NoJob:
        # A commit that came after the flush began can still bear an earlier time.
        return _agreeing(candidates)


def _refuse_if_replaced(schedule: Schedule, target: FlushTarget) -> None:
    """Or the flush would succeed, and leave outputs that were made from the repo's namesake."""
    store = schedule.store
    names = {pin.repo for pin in target.commits if pin.repo_id not in store.deleted}
    for name, pipeline in schedule.pipelines.items():
        for source in pipeline.version.inputs if pipeline.version else ():
            if source.node.repo in store.deleted and (read := store.ids[source.node.repo]) in names:
                raise NoJob(
                    f"the pipeline {name} reads an earlier repo named {read}, which has been deleted",
                    hint="apply it again to make it read this one, or delete it",
                )


def _known_to(target: FlushTarget, jobs: list[PipelineJob]) -> list[PipelineJob]:
    return [
        job for job in jobs if all(at <= target.journal_lengths.get(node.repo, 0) for node, at in job.basis)
    ]


def _wanted(
    schedule: Schedule, target: FlushTarget, read: set[PipelineBranch]
) -> dict[PipelineBranch, Recorded]:
    """The branches on which pipelines met each commit."""
    wanted: dict[PipelineBranch, Recorded] = {}
    options: dict[PipelineBranch, list[Recorded]] = {}
    for pin in target.commits:
        timeline = schedule.timelines[pin.repo_id]
        commit = timeline.repo.state.commits[bytes.fromhex(pin.commit)]
        branches = sorted(node for node in read | {timeline.main} if node.repo == pin.repo_id)
        holding = [node for node in branches if _has_been_at(timeline, node.branch, commit)]
        if not holding:
            _refuse_if_merged(timeline, [node for node in branches if node in read], commit)
        # Branches share the commit at which they forked, so a branch that was named counts alone.
        named = [node for node in holding if node.branch == pin.branch]
        for node in named or holding:
            options.setdefault(node, []).append(commit)
    for node, (commit, *more) in options.items():
        if more := [other for other in more if other is not commit]:
            raise InvalidValue(
                f"{commit.hex[:8]} and {more[0].hex[:8]} are both of {node.branch} in "
                f"{schedule.store.ids[node.repo]}, and no job sees two",
                hint="flush them one at a time",
            )
        wanted[node] = commit
    return wanted


def _has_been_at(timeline: Timeline, branch: str, commit: Recorded) -> bool:
    return any(moved is commit for _, moved in timeline.repo.state.moves.get(branch, [])[::-1])


def _refuse_if_merged(timeline: Timeline, nodes: Iterable[PipelineBranch], commit: Recorded) -> None:
    for node in nodes:
        ref = timeline.repo.state.refs.get(node.branch)
        if ref is not None and graph.reaches([ref.head], commit):
            raise NoJob(
                f"{_spelled(timeline, commit)} was never the head of {node.branch}, so no job ran on it",
                hint=f"flush the merge that brought it to {node.branch}",
            )


def _spelled(timeline: Timeline, commit: Recorded) -> str:
    return f"{timeline.repo.name}/@{commit.hex[:8]}"


def _jobs_on(
    schedule: Schedule, pipeline: Timeline, given: dict[PipelineBranch, Recorded]
) -> list[PipelineJob]:
    found = []
    seen: set[PipelineBranch] = set()
    for _, job in schedule.newest_first(pipeline):
        cut = dict(job.basis)
        fitting = {node for node in given if node in cut and schedule.commit_at(node, cut) is given[node]}
        seen |= fitting
        if len(fitting) == len(given):
            found.append(job)
        elif found:
            break
    if found:
        return found[::-1]
    name, store = pipeline.repo.name, schedule.store
    for node, _ in schedule.project([pipeline.main], schedule.heads()):
        if node.repo in store.deleted:
            raise NoJob(
                f"{name} has no job on that, and depends on the deleted repo {store.ids[node.repo]}",
                hint="apply it with inputs that exist, or delete it",
            )
    spelled = {node: _spelled(schedule.timelines[node.repo], commit) for node, commit in given.items()}
    if unseen := given.keys() - seen:
        raise NoJob(
            f"{spelled[min(unseen)]} is older than the pipeline {name}, which has no job on it",
            hint="a pipeline starts from the heads at the time it is applied; flush a newer commit",
        )
    raise NoJob(
        f"{name} has no job on {' and '.join(spelled.values())} together",
        hint="jobs run on commits that were heads at the same time, and on outputs made from those",
    )


def _agreeing(candidates: dict[Timeline, list[PipelineJob]]) -> list[PipelineJob]:
    """Step back from each pipeline's last job until no two see different states of one branch."""
    while True:
        for pipeline, jobs in candidates.items():
            if not jobs:
                raise NoJob(
                    f"{pipeline.repo.name} has no job on that which is consistent with the other pipelines'",
                    hint="flush a newer commit",
                )
        chosen = [jobs[-1] for jobs in candidates.values()]
        earliest: dict[PipelineBranch, int] = {}
        for node, sequence in (pair for job in chosen for pair in job.basis):
            earliest[node] = min(sequence, earliest.get(node, sequence))
        ahead = [job for job in chosen if any(sequence > earliest[node] for node, sequence in job.basis)]
        if not ahead:
            return sorted(chosen, key=lambda job: (len(job.basis), job.name))
        for job in ahead:
            candidates[job.pipeline].pop()


def pending_for(schedule: Schedule, jobs: Sequence[PipelineJob]) -> set[PipelineJob]:
    """Every job that must end before these can: those upstream, and those queued before any of them."""
    needed: set[PipelineJob] = set()
    queues: dict[Timeline, list[PipelineJob]] = {}
    waiting = list(jobs)
    while waiting:
        job = waiting.pop()
        if job.is_pending and job not in needed:
            if job.pipeline not in queues:
                queues[job.pipeline] = [one for _, one in reversed(schedule.pending(job.pipeline))]
            while job not in needed and queues[job.pipeline]:
                needed.add(earlier := queues[job.pipeline].pop())
                waiting += earlier.upstream
    return needed
