"""What a worker asks of its mount. The daemon plans and stores, and never runs a pipeline's command."""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from lakefuse.errors import AccessDenied, MountError
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.pipelines import assigning, claims, copying, finishing, job_status, messages, uploading
from lakefuse.provenance.recording.recorder import Recorder

A = TypeVar("A")


def _for_workers(name: str, arguments: type[A]) -> Callable[[Callable[[Call, A], object]], object]:
    """A worker reads every input, and has the daemon read local files for it."""

    def as_owner(run: Callable[[Call, A], object], call: Call, asked: A) -> object:
        if not call.is_owner:
            raise AccessDenied(
                "only the mount's owner may run pipelines' jobs",
                hint="leave them to that user's `lakefuse worker`, and flush without --run",
            )
        return run(call, asked)

    return lambda run: operation(name, "command", arguments)(partial(as_owner, run))


@_for_workers("worker_mount", Arguments)
def info(call: Call, _: Arguments) -> messages.MountInfo:
    lake, store = call.lake, call.lake.store
    store.require_writable()
    options = [f"--provenance={lake.options.provenance}"]
    options += [f"--allow-source={url}" for url in lake.options.allow_sources]
    options += [f"--endpoint-url={lake.options.endpoint_url}"] if lake.options.endpoint_url else []
    scratch = os.fsencode(lake.state.path / "runs")
    return messages.MountInfo(
        os.getpid(), lake.guard.owner, scratch, store.storage.url, store.id, tuple(options)
    )


@_for_workers("worker_poll", messages.Poll)
def poll(call: Call, asked: messages.Poll) -> messages.Assignments:
    assignments = assigning.poll(call.lake.store, asked)
    if asked.renew and call.lake.follower is not None:
        schedule = assigning.schedule_for(call.lake.store, None, refresh=False)
        call.lake.follower.awaited = list(schedule.timelines)
    return assignments


@_for_workers("worker_copy", messages.CopyOrder)
def copy(call: Call, order: messages.CopyOrder) -> None:
    copying.copy_out(call.lake, order)


@_for_workers("worker_printing", messages.LogUpdate)
def printing(call: Call, asked: messages.LogUpdate) -> None:
    repo, log = call.lake.store.repo_by_id(asked.job_turn.repo_id), None
    if asked.directory is not None:
        printed = uploading.end_of_log(asked.directory, job_status.LOG_BYTES)
        log = job_status.LiveLog(asked.order.matches, printed)
    job_status.post_log(repo, asked.job_turn.turn, asked.order.key, log)


@_for_workers("worker_trouble", messages.Trouble)
def trouble(call: Call, asked: messages.Trouble) -> None:
    repo = call.lake.store.repo_by_id(asked.job_turn.repo_id)
    job_status.post_trouble(repo, asked.job_turn.turn, asked.text)


@_for_workers("worker_reads", messages.ReadsQuery)
def reads(call: Call, asked: messages.ReadsQuery) -> messages.Reads:
    if asked.daemon != os.getpid():
        raise MountError("the mount was restarted during a run")
    watcher = call.lake.watcher
    found = watcher.inputs_of(asked.supervisor) if isinstance(watcher, Recorder) else None
    return messages.Reads(tuple(found[0]), tuple(sorted(found[1]))) if found else messages.Reads(None)


@_for_workers("worker_upload", messages.Upload)
def upload(call: Call, batch: messages.Upload) -> messages.Uploaded:
    return uploading.upload(call.lake, call.caller, batch)


@_for_workers("worker_finish", messages.JobReport)
def finish(call: Call, report: messages.JobReport) -> messages.Landed:
    return messages.Landed(finishing.finish(call.lake, call.caller, report))


@_for_workers("worker_leave", messages.Leaving)
def leave(call: Call, asked: messages.Leaving) -> None:
    claims.leave(call.lake.store.storage, asked.worker)
    claims.remove_dead_workers(call.lake.store.storage)
