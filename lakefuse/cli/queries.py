"""Commands that look at a ref or a path in it."""

from typing import Any

import click

from lakefuse.cli.declare import PATH, F, all_option, command, pairs, place_or_here
from lakefuse.cli.output import print_answer, report
from lakefuse.errors import InvalidValue
from lakefuse.folding import LINES, fold
from lakefuse.session import locate, request
from lakefuse.session.places import merge_base

_optional_path = click.argument("path", type=PATH, required=False)


def _row_options(function: F) -> F:
    function = click.option("--column", metavar="NAME", help="With --row, only this cell.")(function)
    return pairs("--row", metavar="COLUMN=VALUE", help="Follow the table's row with this key.")(function)


def _check_row(row: dict[str, str], column: str | None) -> None:
    if column is not None and not row:
        raise click.UsageError("--column needs --row")


@command("head", "lakefuse head /mnt/hr/@main")
@_optional_path
def head(path: str | None, as_json: bool) -> None:
    """Print a ref's commit id, after catching up with the store."""
    report(place_or_here(path), "head", None, as_json)


@command("status", "lakefuse status /mnt/hr/@ingest")
@_optional_path
@all_option
def status(path: str | None, everything: bool, as_json: bool) -> None:
    """List the staged changes."""
    reply = request(place_or_here(path), "status", plain=not as_json)
    groups: dict[tuple[str, bool], list[str]] = {}
    for one in () if everything or len(reply.value["changes"]) <= LINES else reply.value["changes"]:
        groups.setdefault((one["change"], one["shared"]), []).append(one["path"])
    lines = [
        f"{change:<9}{line}{' (shared)' * is_shared}"
        for (change, is_shared), paths in sorted(groups.items())
        for line in fold(paths)
    ]
    print_answer(reply.value, "\n".join(lines) or reply.text, as_json)


@command("log", "lakefuse log /mnt/hr/@main -n 5\nlakefuse log /mnt/hr/@main/Salaries.csv --row id=101")
@_optional_path
@click.option("-n", "limit", type=click.IntRange(0), metavar="N", help="At most this many.")
@pairs("--meta", "metadata", metavar="KEY=VALUE", help="Only commits with this metadata. Repeatable.")
@_row_options
def log(path: str | None, row: dict[str, str], column: str | None, as_json: bool, **fields: Any) -> None:
    """List the commits that changed a path, a row or a cell, newest first."""
    _check_row(row, column)
    if row:
        from lakefuse.cli.table_text import change_lines, print_tables
        from lakefuse.session.tables import log_row

        found = log_row(place_or_here(path), row, column, **fields)
        print_tables(found, (line for one in found.commits for line in change_lines(one, column)), as_json)
    else:
        report(place_or_here(path), "log", fields, as_json)


@command(
    "blame",
    "lakefuse blame /mnt/hr/@main/Salaries.csv\n"
    "lakefuse blame /mnt/hr/@main/Salaries.csv --row id=101 --column salary",
)
@_optional_path
@_row_options
def blame(path: str | None, row: dict[str, str], column: str | None, as_json: bool) -> None:
    """Name the commit that last changed a path, a row or a cell."""
    _check_row(row, column)
    if row:
        from lakefuse.cli.table_text import change_lines, print_tables
        from lakefuse.session.tables import blame_row

        found = blame_row(place_or_here(path), row, column)
        print_tables(found, change_lines(found, column, " (with staged changes)" * found.staged), as_json)
    else:
        report(place_or_here(path), "blame", None, as_json)


@command("content_id", "lakefuse content_id /mnt/hr/@main/Salaries.csv")
@_optional_path
def content_id(path: str | None, as_json: bool) -> None:
    """Print an id that is equal for equal content."""
    report(place_or_here(path), "content_id", None, as_json)


@command("diff", "lakefuse diff /mnt/hr/@main /mnt/hr/@fix")
@click.argument("old_path", type=PATH)
@click.argument("new_path", type=PATH)
@click.option("--since-base", is_flag=True, help="Only what NEW changed since the two refs parted.")
@click.option("--patch", "-p", is_flag=True, help="Show the change inside each file.")
def diff(old_path: str, new_path: str, since_base: bool, patch: bool, as_json: bool) -> None:
    """List the files that differ between two refs or directories."""
    old, new = locate(old_path), locate(new_path)
    if old.session != new.session:
        raise InvalidValue("the two paths are in different mounts", hint="use `diff -rq` for that")
    old = merge_base(old, new) if since_base else old
    if patch:
        from lakefuse.cli.file_changes import print_patches

        print_patches(old, new, as_json)
    else:
        report(new, "diff", old.as_old_side, as_json)


@command("metrics", "lakefuse metrics /mnt/ml/@exp-*/metrics.json")
@click.argument("paths", type=PATH, nargs=-1, required=True, metavar="PATH...")
def metrics(paths: tuple[str, ...], as_json: bool) -> None:
    """Show the values of JSON or YAML files side by side, one file to a row."""
    from lakefuse.cli.file_changes import metrics_lines
    from lakefuse.session.metrics import side_by_side

    found = side_by_side(map(locate, paths))
    print_answer(found, "" if as_json else "\n".join(metrics_lines(found)), as_json)


@command("refs", "lakefuse refs /mnt/hr")
@click.argument("repo_path", type=PATH)
def refs(repo_path: str, as_json: bool) -> None:
    """List a repo's branches and tags, and how each stands to main."""
    report(locate(repo_path), "standings", None, as_json)


@command("audit", "lakefuse audit /mnt/hr")
@click.argument("repo_path", type=PATH)
def audit(repo_path: str, as_json: bool) -> None:
    """List who moved or deleted which ref, changed settings, or collected."""
    report(locate(repo_path), "audit", None, as_json)
