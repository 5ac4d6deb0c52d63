"""Commands that change a branch or make a ref."""

from collections.abc import Callable
from typing import Any

import click

from lakefuse.cli.declare import PATH, F, command, key_option, pairs, place_or_here, together
from lakefuse.cli.output import report
from lakefuse.names import path_to_json
from lakefuse.session import Place, locate
from lakefuse.session.locating import path_within

_SIDES = ("source", "dest")


def _commit_options(*, required: bool = False) -> Callable[[F], F]:
    return together(
        click.option("-m", "--message", metavar="TEXT", required=required, help="The commit's message."),
        pairs("--meta", "metadata", metavar="KEY=VALUE", help="Metadata for the commit. Repeatable."),
        click.option("--author", metavar="NAME", help="The author, if that is not you."),
        click.option("--expect", metavar="COMMIT", help="Fail unless the branch is still at this commit."),
    )


def _act(place: Place, name: str, fields: dict[str, Any], as_json: bool) -> None:
    report(place, name, {key: value for key, value in fields.items() if value is not None}, as_json)


@command("commit", 'lakefuse commit /mnt/hr/@ingest -m "Ingest employees" --meta source=hr-export')
@click.argument("path", type=PATH, required=False)
@_commit_options(required=True)
@click.option("--allow-empty", is_flag=True, help="Commit even if nothing has changed.")
@click.option("--if-changed", is_flag=True, help="Succeed when there is nothing to commit.")
def commit(path: str | None, as_json: bool, **fields: Any) -> None:
    """Commit what is staged on a branch, or under one path of it.

    With no PATH, commit the whole branch that the current directory is in.
    """
    _act(place_or_here(path), "commit", fields, as_json)


_three_way_options: Callable[[Any], Any] = together(
    _commit_options(),
    click.option("--dry-run", is_flag=True, help="List what would change, run the checks, and stop."),
    click.option("--strategy", type=click.Choice(_SIDES), help="The side that wins every conflict."),
    pairs("--resolve", metavar="FILE=source|dest", help="The side that wins one path.", last_equals=True),
    click.option("--rows", is_flag=True, help="Merge a table that both sides changed by its cells."),
    key_option("For --rows, the columns that identify a row. By default, those of its [[table]]."),
)


def _join(name: str, field: str, other: str, dest_path: str, fields: dict[str, Any]) -> None:
    """`field` is the action's name for the ref at the path `other`."""
    resolve, as_json = fields.pop("resolve"), fields.pop("as_json")
    if wrong := set(resolve.values()) - set(_SIDES):
        raise click.BadParameter(f"{min(wrong)!r} is neither source nor dest", param_hint="--resolve")
    dest = locate(dest_path)
    fields["paths"] = [path_to_json(path_within(dest, path)) for path in fields.get("paths", ())]
    sides = {path_to_json(path_within(dest, path)): side for path, side in resolve.items()}
    # A flag that was not given is not sent, since the mount may be of a release that lacks it.
    given = {key: value for key, value in {**fields, "resolve": sides}.items() if value or key == "expect"}
    _act(dest, name, {**given, field: locate(other).ref_within(dest)}, as_json)


@command(
    "merge",
    "lakefuse merge /mnt/hr/@fix /mnt/hr/@main --resolve Salaries.csv=source\n"
    "lakefuse merge /mnt/hr/@fix /mnt/hr/@main --rows --key id --dry-run",
)
@click.argument("source_path", type=PATH)
@click.argument("dest_path", type=PATH)
@_three_way_options
@click.option("--squash", is_flag=True, help="Bring the changes as one commit, without their history.")
def merge(source_path: str, dest_path: str, **fields: Any) -> None:
    """Merge a ref into a branch, three-way and atomically."""
    _join("merge", "source", source_path, dest_path, fields)


_parent_option = click.option(
    "--parent",
    type=click.IntRange(1),
    metavar="N",
    help="For a merge, the parent to compare with. Default: 1.",
)


@command("cherry-pick", "lakefuse cherry-pick /mnt/hr/@fix~1 /mnt/hr/@main")
@click.argument("commit_path", type=PATH)
@click.argument("dest_path", type=PATH)
@_three_way_options
@_parent_option
def cherry_pick(commit_path: str, dest_path: str, **fields: Any) -> None:
    """Make one commit's changes again, on another branch."""
    _join("cherry_pick", "commit", commit_path, dest_path, fields)


@command("reset", "lakefuse reset /mnt/hr/@ingest/Employees.csv")
@click.argument("path", type=PATH)
@click.option("--shared", is_flag=True, help="Discard the shared changes too, for everyone.")
def reset(path: str, shared: bool, as_json: bool) -> None:
    """Discard the staged changes at or under a path."""
    _act(locate(path), "reset", {"path": ".", **({"shared": True} if shared else {})}, as_json)


@command("share", "lakefuse share /mnt/hr/@ingest/raw")
@click.argument("path", type=PATH)
def share(path: str, as_json: bool) -> None:
    """Upload the staged changes at or under a path, so that any machine can see and commit them."""
    _act(locate(path), "share", {"path": "."}, as_json)


@command("revert", "lakefuse revert /mnt/hr/@3fa9c2d1 /mnt/hr/@main --path Salaries.csv")
@click.argument("commit_path", type=PATH)
@click.argument("dest_path", type=PATH)
@_three_way_options
@_parent_option
@click.option("--path", "paths", metavar="PATH", multiple=True, help="Undo only this path. Repeatable.")
def revert(commit_path: str, dest_path: str, **fields: Any) -> None:
    """Undo one commit, with a new commit.

    In a conflict, source is the path as it was before that commit, and dest is the path as it is now.
    """
    if "" in fields["paths"]:
        raise click.BadParameter("it is empty", param_hint="--path")
    _join("revert", "commit", commit_path, dest_path, fields)


@command("rollback", "lakefuse rollback /mnt/hr/@main~1 /mnt/hr/@main")
@click.argument("ref_path", type=PATH)
@click.argument("dest_path", type=PATH)
@_commit_options()
def rollback(ref_path: str, dest_path: str, as_json: bool, **fields: Any) -> None:
    """Give a branch the content of a ref, with a new commit."""
    dest = locate(dest_path)
    _act(dest, "rollback", {**fields, "to": locate(ref_path).ref_within(dest)}, as_json)


def _check_name(name: str | None, delete: bool) -> None:
    if delete and name is not None:
        raise click.UsageError("--delete takes a path alone, and no NAME")
    if not delete and name is None:
        raise click.UsageError("Missing argument 'NAME'.")


@command("branch", "lakefuse branch /mnt/hr/@main fix\nlakefuse branch --delete /mnt/hr/@fix")
@click.argument("ref_path", type=PATH)
@click.argument("name", required=False)
@click.option("--with-staged", is_flag=True, help="Move the staged changes to the new branch.")
@click.option("--delete", is_flag=True, help="Delete the branch at REF_PATH.")
@click.option("--force", is_flag=True, help="Delete it even with unmerged commits or staged changes.")
def branch(
    ref_path: str, name: str | None, with_staged: bool, delete: bool, force: bool, as_json: bool
) -> None:
    """Make a branch from a ref's commit, or delete one."""
    _check_name(name, delete)
    if with_staged if delete else force:
        raise click.UsageError("--force goes with --delete, and --with-staged without it")
    if delete:
        _act(locate(ref_path), "delete_branch", {"force": force}, as_json)
    else:
        _act(locate(ref_path), "branch", {"name": name, "with_staged": with_staged}, as_json)


@command("tag", "lakefuse tag /mnt/hr/@main 2026-q4\nlakefuse tag --delete /mnt/hr/@2026-q4")
@click.argument("ref_path", type=PATH)
@click.argument("name", required=False)
@click.option("--delete", is_flag=True, help="Delete the tag at REF_PATH.")
def tag(ref_path: str, name: str | None, delete: bool, as_json: bool) -> None:
    """Give a ref's commit a name that never moves, or delete one."""
    _check_name(name, delete)
    _act(locate(ref_path), "delete_tag" if delete else "tag", {"name": name}, as_json)
