"""The command that says what is out of date."""

import sys

import click
import msgspec

from lakefuse.cli.declare import PATH, command
from lakefuse.cli.output import print_answer
from lakefuse.folding import LINES
from lakefuse.provenance.queries.stale_answers import Stale, show_stale
from lakefuse.session import call, locate


@command("stale", "lakefuse stale /mnt/hr/@main\nlakefuse stale /mnt/hr/@main/report.csv --check")
@click.argument("path", type=PATH, default=".")
@click.option("--check", is_flag=True, help="Exit with status 1 if anything is listed.")
@click.option("--all", "everything", is_flag=True, help="List every file and reason, with none folded.")
def stale(path: str, check: bool, everything: bool, as_json: bool) -> None:
    """List the outputs whose inputs have changed since they were made, and say why."""
    found = call(locate(path), "stale")
    text = "" if as_json else show_stale(msgspec.convert(found, Stale), None if everything else LINES)
    print_answer(found, text, as_json)
    if check and found["outputs"]:
        sys.exit(1)
