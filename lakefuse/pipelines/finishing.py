"""Ending a job: one journal entry holds its commit and the note that it has ended, so it lands once."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace as with_fields

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import CheckRefused
from lakefuse.history import events
from lakefuse.history.diff import walk
from lakefuse.history.publish import NewCommit, append_with_packs, publish
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import pass_checks
from lakefuse.names import join_path, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_ROOT, EMPTY_TREE, Content, Entry, Tree, Writer, tree_of
from lakefuse.objects.packs import Kind
from lakefuse.objects.writer import PackWriter
from lakefuse.pipelines import claims, records
from lakefuse.pipelines.matching import JobCannotRun
from lakefuse.pipelines.messages import JobReport
from lakefuse.pipelines.planner import planner_of
from lakefuse.pipelines.records import Failure, Finished, RunRecord, describe, noted
from lakefuse.pipelines.runs import last_runs, orders_of
from lakefuse.pipelines.schedule import PipelineJob
from lakefuse.pipelines.timeline import turn_of
from lakefuse.pipelines.uploading import provenance_run
from lakefuse.provenance.records import declared


def finish(lake: Lake, caller: Caller, report: JobReport) -> str | None:
    """Returns a line about how it ended, or None if it is no longer the pipeline's next job."""
    schedule = planner_of(lake.store).schedule(refresh=True)
    pipeline = schedule.timelines.get(report.job_turn.repo_id)
    if pipeline is None or pipeline.repo.deleted:
        return None
    summary = None
    if pipeline.turn == report.job_turn.turn and (job := schedule.claimed_job(pipeline, report.basis)):
        with pipeline.repo.writer() as writer:
            summary = _JobFinisher(lake, caller, job, report, writer).land()
        lake.show_changes(pipeline.repo)
    if turn_of(pipeline.repo) != report.job_turn.turn:
        claims.drop_claims(pipeline.repo, report.job_turn.turn)
    return summary


class _JobFinisher:
    def __init__(
        self, lake: Lake, caller: Caller, job: PipelineJob, report: JobReport, writer: PackWriter
    ) -> None:
        self._lake = lake
        self._caller = caller
        self._job = job
        self._report = report
        self._writer = writer
        self._repo = job.pipeline.repo
        self._fresh = {run.key: run for upload in report.uploads for run in upload.runs}

    def land(self) -> str | None:
        self._adopt_packs()
        failure = self._report.failure
        try:
            if failure is None:
                return self._commit()
        except (JobCannotRun, CheckRefused) as error:
            failure = Failure(error.message)
        return self._fail(failure)

    def _adopt_packs(self) -> None:
        """Make the workers' packs this writer's own. Only metadata is fetched."""
        writer, objects = self._writer, self._repo.objects
        for upload in self._report.uploads:
            writer.packs += upload.packs
            writer.reused.update(upload.reused_packs)
        writer.require_packs()
        meta = [pack for pack in writer.packs if pack.kind is Kind.META]
        unknown = [pack for pack in meta if not objects.local.index.has_pack(pack.id)]
        contents = objects.local.requests.map(objects.locator.contents, unknown)
        for pack, placed in zip(unknown, contents, strict=True):
            objects.local.index.add_pack(pack.id, placed)
        objects.locator.unpublished.update((pack.id, pack) for pack in writer.packs)

    def _is_wanted(self) -> bool:
        return turn_of(self._repo) == self._report.job_turn.turn

    def _finished(self, runs: Sequence[RunRecord], failure: Failure | None) -> Finished:
        blocks, report, ran = records.write_runs(self._writer, runs), self._report, len(self._fresh)
        reused = len(runs) - ran
        return Finished(
            report.number, report.basis, None, failure, blocks, ran, reused, report.attempts, report.started
        )

    def _fail(self, failure: Failure) -> str | None:
        # The journal's summary is shown to users who may not see the paths in the reason.
        note = noted(self._finished(list(self._fresh.values()), failure), f"job {self._report.number} failed")
        who = self._caller.committer
        landed = append_with_packs(
            self._repo, who, self._writer, lambda _: [note] if self._is_wanted() else None
        )
        return f"job {self._report.number} failed: {failure.reason}" if landed else None

    def _commit(self) -> str | None:
        job, caller, writer, repo = self._job, self._caller, self._writer, self._repo
        known = last_runs(job) | self._fresh
        runs = [known[order.key] for order in orders_of(self._lake.store, job)]
        head = repo.branch("main").head
        root = replace(head.root, data=_merge(writer, [(run, run.output or EMPTY_TREE) for run in runs]))
        pinned = {(source.node.repo, job.inputs[source.name].id) for source in job.version.inputs}
        read = pinned | {(one.repo, one.commit) for run in runs for one in run.others if one.commit}
        code = job.version.code.hex()
        whole = provenance_run(caller, job.version.command, code, self._report.started, time.time_ns())
        inputs = ", ".join(f"{name}@{commit.hex[:8]}" for name, commit in job.inputs.items())
        metadata = {f"input.{name}": commit.hex for name, commit in job.inputs.items()}
        new = NewCommit(
            records.JOB_ACTION, root, (head,), caller.login, caller.committer, f"Run {job.name} on {inputs}",
            {**metadata, "pipeline": job.name, "code_version": code},
            provenance=declared.write_manifest(writer.put_meta, self._written(), read, whole),
            inputs=tuple(sorted(read)),
        )  # fmt: skip
        new = with_fields(new, checks=pass_checks(self._lake, "main", caller, new, writer, repo, "commit"))
        note = self._finished(runs, None)
        summary = f"job {self._report.number} is done: {note.ran} ran, {note.reused} reused"

        def confirm(commit_id: bytes) -> list[events.Event] | None:
            return [noted(replace(note, commit=commit_id), summary)] if self._is_wanted() else None

        return summary if publish(repo, "main", new, writer, confirm) else None

    def _written(self) -> Iterator[tuple[bytes, Content, bytes]]:
        for run in self._fresh.values():
            for path, entry in walk(self._writer, replace(EMPTY_ROOT, data=run.output)):
                if isinstance(entry.data, Content):
                    yield path, entry.data, entry.origin


def _merge(writer: Writer, outputs: Sequence[tuple[RunRecord, Tree]], path: bytes = b"") -> Tree:
    """Runs may share a directory, but nothing else."""
    if len(outputs) == 1:
        return outputs[0][1]
    by_name: dict[bytes, list[tuple[RunRecord, Entry]]] = {}
    for run, tree in outputs:
        for entry in trees.entries(writer, tree):
            by_name.setdefault(entry.name, []).append((run, entry))
    merged: dict[bytes, Entry | None] = {}
    for name, found in by_name.items():
        run, entry = min(found, key=lambda one: isinstance(one[1].data, Tree))
        if isinstance(entry.data, Tree):
            below = [(one, tree_of(directory)) for one, directory in found]
            entry = replace(entry, data=_merge(writer, below, join_path(path, name)))
        elif len(found) > 1:
            other = next(one for one, _ in found if one is not run)
            raise JobCannotRun(
                f"the runs for {describe(run.matches)} and for {describe(other.matches)} "
                f"both wrote {show_path(join_path(path, name))}"
            )
        merged[name] = entry
    return trees.update(writer, EMPTY_TREE, merged)
