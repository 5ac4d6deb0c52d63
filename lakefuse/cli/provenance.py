"""Commands about what files were made from, and what was made from them."""

import json
import os
import sys

import click

from lakefuse.cli.declare import PATH, all_option, command
from lakefuse.cli.output import confirm, print_answer, print_text, report
from lakefuse.errors import MountError, NotFound
from lakefuse.platform import linux
from lakefuse.platform.processes import usable_processors
from lakefuse.session import Place, call, locate

_format = click.option(
    "--format", "form", type=click.Choice(["dot", "openlineage"]),
    help="Print the graph for Graphviz, or as OpenLineage events, one to a line.",
)  # fmt: skip


def _answer(
    place: Place, name: str, arguments: dict[str, object], form: str | None, everything: bool, as_json: bool
) -> None:
    if form is None and (as_json or not everything):
        report(place, name, arguments, as_json)
        return
    if form == "dot" and as_json:
        raise click.UsageError("give either --format dot or --json")
    import msgspec

    from lakefuse.provenance.queries import export, rendering
    from lakefuse.provenance.queries.answers import Impact, Provenance, StepAnswer

    if form is None:
        found = call(place, name, arguments)
        if name == "impact":
            print_text(rendering.show_impact(msgspec.convert(found, Impact), None))
        else:
            print_text(rendering.show_provenance(msgspec.convert(found, Provenance), None))
        return
    steps = msgspec.convert(call(place, name, {**arguments, "steps": True})["steps"], list[StepAnswer])
    if form == "dot":
        print_text(export.to_dot(steps))
        return
    events = export.to_openlineage(steps, call(place, "daemon")["lake"])
    print_answer(events, "\n".join(json.dumps(event, ensure_ascii=False) for event in events), as_json)


@command(
    "provenance",
    "lakefuse provenance /mnt/hr/@main/partitioned_data --recursive\n"
    "lakefuse provenance /mnt/hr --format dot | dot -Tsvg > hr.svg",
)
@click.argument("path", type=PATH)
@click.option("--recursive", "-r", is_flag=True, help="Follow the inputs back to raw data.")
@_format
@all_option
def provenance(path: str, recursive: bool, form: str | None, everything: bool, as_json: bool) -> None:
    """Say what a file, a directory, a commit or a repo was made from."""
    _answer(locate(path), "provenance", {"recursive": recursive}, form, everything, as_json)


@command("impact", "lakefuse impact /mnt/hr/@main/Employees.csv")
@click.argument("path", type=PATH)
@_format
@all_option
def impact(path: str, form: str | None, everything: bool, as_json: bool) -> None:
    """Say what was made from a file, a directory, a commit or a repo."""
    _answer(locate(path), "impact", {}, form, everything, as_json)


@command("run", "lakefuse run -- python clean.py", context_settings={"allow_interspersed_args": False})
@click.option(
    "--input", "inputs", type=PATH, multiple=True,
    help="Count this file or directory as read, even outside the lake. Repeatable.",
)  # fmt: skip
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def run(inputs: tuple[str, ...], words: tuple[str, ...], as_json: bool) -> None:
    """Run a command as a job of its own, apart from the script around it.

    It ends with the command's exit status.
    """
    from lakefuse.provenance.recording import supervisor

    if not linux.is_present():
        raise MountError(
            "`run` needs a mount, which needs Linux with /proc", hint="run the command by itself"
        )
    for path in inputs:
        if not os.path.exists(path):
            raise NotFound(f"the input {path!r} does not exist", hint="give a file or a directory")
    if "LAKEFUSE_OUT" in os.environ:
        # A pipeline's run is one job already, and must not lose sight of what its steps read.
        for path in inputs:
            supervisor.read("tree", os.fsencode(path))
        supervisor.become(words, set())
    if inputs:
        from lakefuse.cli.replay.launching import run_with_inputs

        run_with_inputs(inputs, words, as_json=as_json)
    supervisor.end_like(supervisor.run(words), as_json)


@command(
    "rerun",
    "lakefuse rerun /mnt/hr/@main/partitioned_data\n"
    "lakefuse rerun /mnt/hr/@main/report.csv --command 'python mended.py'",
)
@click.argument("path", type=PATH)
@click.option("--command", "text", metavar="TEXT", help="Run this with sh, in place of the recorded command.")
@click.option(
    "--code", type=click.Choice(["recorded", "current"]), default="current", show_default=True,
    help="Run the git commit that was recorded, or the code as it is now.",
)  # fmt: skip
@click.option("--yes", "-y", is_flag=True, help="Run the recorded command without asking.")
def rerun(path: str, text: str | None, code: str, yes: bool, as_json: bool) -> None:
    """Run the recorded command again on the recorded inputs, writing to a new branch."""
    from lakefuse.cli.replay.rerun import Rerun

    if text is not None and not text.strip():
        raise click.UsageError("--command is empty")
    again = Rerun(locate(path), text, recorded_code=code == "recorded")
    again.announce()
    if text is None and not yes:
        confirm("Run it?", "the command was not run")
    verdict = again.run()
    print_answer(verdict, verdict.plain(), as_json)


@command("refresh", "lakefuse refresh /mnt/hr/@fix\nlakefuse refresh /mnt/hr/@fix/report.csv --dry-run")
@click.argument("path", type=PATH, default=".")
@click.option("--dry-run", "-n", is_flag=True, help="Show the plan, and run nothing.")
@click.option("--yes", "-y", is_flag=True, help="Run the plan without asking.")
@click.option(
    "--jobs", "-j", type=click.IntRange(1, 256), metavar="N",
    help="Run this many steps at a time. Default: one for each processor, and at least 4.",
)  # fmt: skip
def refresh(path: str, dry_run: bool, yes: bool, jobs: int | None, as_json: bool) -> None:
    """Rebuild what is out of date on a branch, by running the recorded steps again.

    It leaves the outputs staged, and exits with status 1 if a step failed or an output was skipped.
    """
    from lakefuse.cli.replay.refresh import Refresh

    work = Refresh(locate(path))
    text = work.dry_run() if dry_run else work.run(jobs or min(max(usable_processors(), 4), 256), yes=yes)
    print_answer(work.result, text, as_json)
    if work.result.failed or work.result.skipped:
        sys.exit(1)
