"""Which jobs each pipeline has, and in which order. It follows from the journals alone.

A job's basis gives one state to every branch upstream of it, however many ways lead there, and each of
its inputs is the job upstream that has the same basis. That is what keeps a diamond consistent. From
one job to the next, one branch moves on by one commit, or one pipeline by one version.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from lakefuse.errors import NotFound
from lakefuse.history.state import Recorded
from lakefuse.history.store import Store
from lakefuse.pipelines.records import Basis, Defined, PipelineBranch
from lakefuse.pipelines.timeline import BranchState, JobEnd, Timeline

Cut = Mapping[PipelineBranch, int]


class JobState(StrEnum):
    WAITING = "waiting"
    """For a job upstream."""
    READY = "ready"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"
    """A job upstream failed."""


@dataclass(eq=False)
class PipelineJob:
    pipeline: Timeline
    basis: Basis
    version: Defined
    state: JobState
    ending: JobEnd | None
    inputs: dict[str, Recorded] = field(default_factory=dict)
    """Those that exist so far, by name."""
    upstream: list["PipelineJob"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.pipeline.repo.name

    @property
    def is_pending(self) -> bool:
        return self.state in (JobState.WAITING, JobState.READY)

    @property
    def commit(self) -> Recorded | None:
        made = self.ending.note.commit if self.ending else None
        return self.pipeline.repo.state.commits[made] if made else None

    def causes(self) -> list["PipelineJob"]:
        """The failed jobs that this one is, or was skipped for."""
        if self.state is JobState.FAILED:
            return [self]
        above = self.upstream if self.state is JobState.SKIPPED else []
        return list(dict.fromkeys(cause for job in above for cause in job.causes()))


class Schedule:
    """All pipelines at one moment. Threads may share it."""

    def __init__(self, store: Store, timelines: dict[str, Timeline], listed: Iterable[str]) -> None:
        self.store = store
        self.timelines = timelines
        live = (timelines[one] for one in listed if timelines[one].versions)
        self.pipelines = {one.repo.name: one for one in sorted(live, key=lambda one: one.repo.name)}
        self._gaps: dict[tuple[PipelineBranch, int], dict[Basis, None] | None] = {}
        self._found: dict[tuple[PipelineBranch, Basis], PipelineJob | None] = {}
        self._lock = threading.RLock()

    def pipeline(self, name: str) -> Timeline:
        if name not in self.pipelines:
            raise NotFound(f"there is no pipeline {name!r}", hint="see `lakefuse pipeline list`")
        return self.pipelines[name]

    def state_of(self, node: PipelineBranch, sequence: int) -> BranchState:
        return self.timelines[node.repo].state_at(node.branch, sequence)

    def project(self, nodes: Iterable[PipelineBranch], cut: Cut) -> Basis:
        """The part of a cut that these nodes depend on, themselves included."""
        reached: dict[PipelineBranch, int] = {}
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node not in reached:
                reached[node] = cut[node]
                if version := self.state_of(node, cut[node]).version:
                    waiting += (source.node for source in version.inputs)
        return tuple(sorted(reached.items()))

    def heads(self) -> Cut:
        return {
            PipelineBranch(repo, branch): states[-1].sequence
            for repo, timeline in self.timelines.items()
            for branch, states in timeline.states.items()
        }

    def newest_first(self, pipeline: Timeline) -> Iterator[tuple[int, PipelineJob]]:
        """A pipeline's jobs with their numbers. Only as much of its past is worked out as is read."""
        for index in range(len(pipeline.endings), -1, -1):
            yield from reversed(self._unended(pipeline, index))
            if index:
                note = pipeline.endings[index - 1].note
                with self._lock:
                    job = self._job(pipeline.main, note.basis)
                if job is not None:
                    yield note.number, job

    def pending(self, pipeline: Timeline) -> list[tuple[int, PipelineJob]]:
        """Oldest first, with their numbers."""
        return [one for one in self._unended(pipeline, len(pipeline.endings)) if one[1].is_pending]

    def next_job(self, pipeline: Timeline) -> tuple[int, PipelineJob] | None:
        """The job that may run now. A pipeline's jobs run one at a time, in order."""
        return next((one for one in self.pending(pipeline)[:1] if one[1].state is JobState.READY), None)

    def claimed_job(self, pipeline: Timeline, basis: Basis) -> PipelineJob | None:
        """A job that was next when it began, even if a commit with an earlier time has turned up since."""
        with self._lock:
            job = self._new_job(pipeline.main, basis, None)
        return job if job is not None and job.state is JobState.READY else None

    def commit_at(self, node: PipelineBranch, cut: Cut) -> Recorded | None:
        """None where a job has yet to make it, or never will."""
        if commit := self.state_of(node, cut[node]).commit:
            return commit
        with self._lock:
            job = self._job(node, self.project([node], cut))
        return job.commit if job else None

    def _unended(self, pipeline: Timeline, index: int) -> list[tuple[int, PipelineJob]]:
        with self._lock:
            found = [self._job(pipeline.main, basis) for basis in self._gap(pipeline.main, index) or ()]
        first = pipeline.endings[index - 1].note.number + 1 if index else 1
        return list(enumerate(filter(None, found), first))

    def _gap(self, node: PipelineBranch, index: int) -> dict[Basis, None] | None:
        """In order, the bases before this ending that were skipped, or those to come after the last."""
        if (node, index) not in self._gaps:
            # Over time, each of two pipelines can have read the other. Then one goes unguided.
            self._gaps[node, index] = None
            timeline = self.timelines[node.repo]
            endings = timeline.endings
            path: Iterable[Basis] = ()
            is_last = index == len(endings)
            if timeline.versions and not (is_last and node.repo in self.store.deleted):
                start = (
                    endings[index - 1].note.basis
                    if index
                    else self._moved(node, {}, node, timeline.versions[0])
                )
                path = self._path(node, start, None if is_last else endings[index].note.basis)
            self._gaps[node, index] = dict.fromkeys(one for one in path if one not in timeline.ended)
        return self._gaps[node, index]

    def _is_planned(self, node: PipelineBranch, basis: Basis) -> bool:
        timeline, cut = self.timelines[node.repo], dict(basis)
        if basis in timeline.ended:
            return True
        index = len(timeline.endings)
        while index and _is_passed(cut, timeline.endings[index - 1]):
            index -= 1
        gap = self._gap(node, index)
        return gap is None or basis in gap

    def _path(self, node: PipelineBranch, start: Basis, end: Basis | None) -> Iterator[Basis]:
        basis: Basis | None = start
        while basis is not None and basis != end:
            yield basis
            steps = list(self._steps(node, dict(basis), dict(end or ())))
            # Clocks only suggest the order. Where a pipeline upstream has taken another, follow that.
            fitting = (step for step in steps if len(steps) == 1 or self._fits_upstream(node, step))
            basis = next(fitting, steps[0] if steps else None)

    def _steps(self, node: PipelineBranch, cut: Cut, limit: Cut) -> Iterator[Basis]:
        """The bases that can come next, the earliest recorded first."""
        moves = []
        for moving, sequence in cut.items():
            state = self.timelines[moving.repo].state_after(moving.branch, sequence)
            if state is None or state.sequence > limit.get(moving, state.sequence):
                continue
            if not state.version or all(cut.get(one, at) >= at for one, at in state.version.start):
                moves.append((state.time_ns, moving, state))
        for _, moving, state in sorted(moves, key=lambda move: move[:2]):
            yield self._moved(node, cut, moving, state)

    def _moved(self, node: PipelineBranch, cut: Cut, moving: PipelineBranch, state: BranchState) -> Basis:
        start = dict(state.version.start) if state.version else {}
        return self.project([node], {**start, **cut, moving: state.sequence})

    def _fits_upstream(self, node: PipelineBranch, basis: Basis) -> bool:
        cut = dict(basis)
        above = (one for one in cut if one != node and self.state_of(one, cut[one]).version)
        return all(self._is_planned(one, self.project([one], cut)) for one in above)

    def _job(self, node: PipelineBranch, basis: Basis) -> PipelineJob | None:
        """None if the pipelines upstream have no consistent outputs for this basis, and never will."""
        if (node, basis) not in self._found:
            self._found[node, basis] = None  # Two machines can apply the halves of a cycle at once.
            if self._is_planned(node, basis):
                ending = self.timelines[node.repo].ended.get(basis)
                self._found[node, basis] = self._new_job(node, basis, ending)
        return self._found[node, basis]

    def _new_job(self, node: PipelineBranch, basis: Basis, ending: JobEnd | None) -> PipelineJob | None:
        timeline, cut = self.timelines[node.repo], dict(basis)
        version = self.state_of(node, cut[node]).version
        if version is None:
            return None
        job = PipelineJob(timeline, basis, version, JobState.READY, ending)
        for source in version.inputs:
            commit = self.state_of(source.node, cut[source.node]).commit
            if commit is None:
                if above := self._job(source.node, self.project([source.node], cut)):
                    job.upstream.append(above)
                    commit = above.commit
                elif ending is None:
                    return None
            if commit is not None:
                job.inputs[source.name] = commit
        if ending is not None:
            job.state = JobState.FAILED if ending.note.failure else JobState.DONE
        elif any(above.state in (JobState.FAILED, JobState.SKIPPED) for above in job.upstream):
            job.state = JobState.SKIPPED
        elif timeline.endings and _is_passed(cut, timeline.endings[-1]):
            return None
        elif any(above.is_pending for above in job.upstream):
            job.state = JobState.WAITING
        return job


def _is_passed(cut: Cut, ending: JobEnd) -> bool:
    return any(cut.get(node, sequence) < sequence for node, sequence in ending.note.basis)
