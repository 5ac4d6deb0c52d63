"""Pipelines, their workers, and flush."""

import math
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import click

from lakefuse.cli.declare import PATH, command, example
from lakefuse.cli.output import print_answer, print_json, progress_bar, report, say
from lakefuse.errors import InvalidValue
from lakefuse.names import show_text
from lakefuse.session import Place, call, locate, locate_mountpoint, request

_mountpoint = click.argument("mountpoint", type=PATH)
_name = click.argument("name")


@command("apply", "lakefuse pipeline apply /mnt revenue.toml")
@_mountpoint
@click.argument("file", type=PATH)
def apply(mountpoint: str, file: str, as_json: bool) -> None:
    """Store a pipeline and its code, or a new version of them."""
    from lakefuse.pipelines.spec import read_pipeline

    report(locate_mountpoint(mountpoint), "pipeline_apply", read_pipeline(Path(file)), as_json)


@command("list", "lakefuse pipeline list /mnt")
@_mountpoint
@click.option(
    "-n", "jobs", type=click.IntRange(0), default=5, metavar="N", help="Show the last N jobs of each."
)
def list_pipelines(mountpoint: str, jobs: int, as_json: bool) -> None:
    """Show each pipeline with its latest jobs."""
    report(locate_mountpoint(mountpoint), "pipeline_list", {"jobs": jobs}, as_json)


@command("logs", "lakefuse pipeline logs /mnt revenue\nlakefuse pipeline logs /mnt revenue --job 3")
@_mountpoint
@_name
@click.option(
    "--job",
    type=click.IntRange(1),
    metavar="N",
    help="The default is the one that is running, or else the last that has ended.",
)
def logs(mountpoint: str, name: str, job: int | None, as_json: bool) -> None:
    """Show what a job's runs printed."""
    report(locate_mountpoint(mountpoint), "pipeline_logs", {"name": name, "job": job}, as_json)


@command("retry", "lakefuse pipeline retry /mnt revenue")
@_mountpoint
@_name
def retry(mountpoint: str, name: str, as_json: bool) -> None:
    """Queue the jobs that have failed since the last success again."""
    report(locate_mountpoint(mountpoint), "pipeline_retry", {"name": name}, as_json)


@command("delete", "lakefuse pipeline delete /mnt margin")
@_mountpoint
@_name
def delete(mountpoint: str, name: str, as_json: bool) -> None:
    """Stop a pipeline for good. Its repo stays, with all its commits."""
    report(locate_mountpoint(mountpoint), "pipeline_delete", {"name": name}, as_json)


pipeline = click.Group(
    "pipeline",
    [apply, list_pipelines, logs, retry, delete],
    help="Apply, list, retry and delete pipelines, and read their logs.",
    epilog=example("lakefuse pipeline apply /mnt revenue.toml\nlakefuse pipeline list /mnt"),
)


@command("worker", "lakefuse worker /mnt\nlakefuse worker /mnt --scheduler tcp://10.0.0.5:8786")
@_mountpoint
@click.option("--scheduler", metavar="ADDRESS", help="Send runs to this Dask cluster.")
@click.option(
    "--processes", type=click.IntRange(1), metavar="N", help="Local runs at a time. One per CPU by default."
)
def worker(mountpoint: str, scheduler: str | None, processes: int | None, as_json: bool) -> None:
    """Run pipelines' jobs as they come, until stopped.

    Whoever can write to the store can run code as this worker.
    """
    from lakefuse.workers.cluster import ClusterRunner
    from lakefuse.workers.worker import LocalRunner, Worker, mount_info

    if scheduler is not None and processes is not None:
        raise click.UsageError("with --scheduler, the Dask workers' threads set how many runs go at a time")

    def tell(message: str) -> None:
        if as_json:
            print_json({"message": message})
            sys.stdout.flush()
        else:
            say(show_text(message))

    mount = locate_mountpoint(mountpoint).require_mount()
    runner = (
        LocalRunner(mount, processes) if scheduler is None else ClusterRunner(scheduler, mount_info(mount))
    )
    serving = Worker(mount, runner, tell)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: serving.stop())
    tell(f"waiting for jobs on {mount.mountpoint}")
    serving.serve()


@contextmanager
def _own_worker(mount: Place, target: object) -> Iterator[Callable[[], None]]:
    """Gives a function that raises whatever has ended the worker."""
    from concurrent.futures import ThreadPoolExecutor

    import msgspec

    from lakefuse.pipelines.messages import FlushTarget
    from lakefuse.workers.worker import LocalRunner, Worker

    serving = Worker(mount, LocalRunner(mount), lambda _: None, msgspec.convert(target, FlushTarget))
    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(serving.serve)
        try:
            yield lambda: served.result() if served.done() else None
        finally:
            serving.stop()


@command("flush", "lakefuse flush /mnt/sales/@main\nlakefuse flush /mnt/sales/@main~3 /mnt/rates/@main --run")
@click.argument("paths", type=PATH, nargs=-1, required=True, metavar="REF_PATH...")
@click.option("--run", is_flag=True, help="Do the pending jobs here, so that no worker is needed.")
@click.option(
    "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up waiting after this long."
)
def flush(paths: tuple[str, ...], run: bool, timeout: float | None, as_json: bool) -> None:
    """Wait for everything downstream of commits, and give one consistent commit per repo."""
    if timeout is not None and not math.isfinite(timeout):
        raise click.BadParameter("give a number of seconds", param_hint="--timeout")
    places = list(map(locate, paths))
    refs = [(place.repo, place.ref_within(place)) for place in places]
    mount = Place(places[0].session)
    if any(place.session != mount.session for place in places):
        raise InvalidValue("the refs lie in different mounts", hint="name them all through one mount point")
    if run:
        mount.require_mount()
    target = call(mount, "flush_target", {"refs": refs})
    told = ""
    with _own_worker(mount, target) if run else nullcontext(lambda: None) as check, progress_bar() as bar:

        def progress(step: str, done: int, total: int | None) -> None:
            nonlocal told
            check()
            bar(step, done, total)
            if not sys.stderr.isatty() and told != (told := f"{step} ({done} of {total} jobs have ended)"):
                say(show_text(told))

        arguments = {"target": target, "timeout": timeout, "has_worker": run}
        reply = request(mount, "flush", arguments, progress, plain=True)
    print_answer(reply.value, reply.text, as_json)
    if reply.value["failed"]:
        _explain(reply.value["failed"])
        sys.exit(1)
    if not reply.value["commits"] and not as_json:
        say("no pipeline is downstream of that")


def _explain(failed: object) -> None:
    import msgspec

    from lakefuse.pipelines.views import FailedStep

    for step in msgspec.convert(failed, list[FailedStep]):
        say(step.plain())
    say("hint: apply a fix, commit new input, or use `lakefuse pipeline retry`")
