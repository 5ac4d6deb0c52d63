"""What a worker asks of its mount. The daemon plans and stores, and never runs a pipeline's command."""

import os

from lakefuse.errors import AccessDenied, MountError
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.pipelines import assigning, copying, finishing, job_status, leases, messages, uploading
from lakefuse.provenance.recording.recorder import Recorder


def _require_owner(call: Call) -> None:
    """A worker reads every input, and has the daemon read local files for it."""
    if not call.lake.guard.is_owner(call.caller.uid):
        raise AccessDenied(
            "only the mount's owner may run pipelines' jobs",
            hint="leave them to that user's `lakefuse worker`, and flush without --run",
        )


@operation("worker_site", "command", Arguments, str)
def site(call: Call, _: Arguments) -> messages.Site:
    _require_owner(call)
    lake, store = call.lake, call.lake.store
    store.require_writable()
    options = [f"--provenance={lake.options.provenance}"]
    options += [f"--allow-source={url}" for url in lake.options.allow_sources]
    options += [f"--endpoint-url={lake.options.endpoint_url}"] if lake.options.endpoint_url else []
    scratch = os.fsencode(lake.state.path / "runs")
    return messages.Site(os.getpid(), lake.guard.owner, scratch, store.storage.url, store.id, tuple(options))


@operation("worker_poll", "command", messages.Poll, str)
def poll(call: Call, asked: messages.Poll) -> messages.Orders:
    _require_owner(call)
    return assigning.poll(call.lake.store, asked)


@operation("worker_copy", "command", messages.CopyOrder, str)
def copy(call: Call, order: messages.CopyOrder) -> None:
    _require_owner(call)
    copying.copy_out(call.lake, order)


@operation("worker_printing", "command", messages.Printing, str)
def printing(call: Call, asked: messages.Printing) -> None:
    _require_owner(call)
    repo, log = call.lake.store.repo_by_id(asked.ticket.repo_id), None
    if asked.directory is not None:
        log = job_status.LiveLog(
            asked.order.matches, uploading.end_of_log(asked.directory, job_status.LOG_BYTES)
        )
    job_status.post_log(repo, asked.ticket.turn, asked.order.key, log)


@operation("worker_trouble", "command", messages.Trouble, str)
def trouble(call: Call, asked: messages.Trouble) -> None:
    _require_owner(call)
    job_status.post_trouble(call.lake.store.repo_by_id(asked.ticket.repo_id), asked.ticket.turn, asked.text)


@operation("worker_reads", "command", messages.ReadsQuery, str)
def reads(call: Call, asked: messages.ReadsQuery) -> messages.Reads:
    _require_owner(call)
    if asked.daemon != os.getpid():
        raise MountError("the mount was restarted during a run")
    watcher = call.lake.watcher
    found = watcher.inputs_of(asked.supervisor) if isinstance(watcher, Recorder) else None
    return messages.Reads(tuple(found[0]), tuple(sorted(found[1]))) if found else messages.Reads(None)


@operation("worker_upload", "command", messages.Upload, str)
def upload(call: Call, batch: messages.Upload) -> messages.Uploaded:
    _require_owner(call)
    return uploading.upload(call.lake, call.caller, batch)


@operation("worker_finish", "command", messages.JobReport, str)
def finish(call: Call, report: messages.JobReport) -> messages.Landed:
    _require_owner(call)
    return messages.Landed(finishing.finish(call.lake, call.caller, report))


@operation("worker_leave", "command", messages.Leaving, str)
def leave(call: Call, asked: messages.Leaving) -> None:
    _require_owner(call)
    leases.leave(call.lake.store.storage, asked.worker)
    leases.sweep(call.lake.store.storage)
