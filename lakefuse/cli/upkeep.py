"""Copying data out, and looking after a lake."""

import os
import signal
import sys

import click

from lakefuse.cli.declare import PATH, command, example
from lakefuse.cli.output import print_json, print_text, progress_bar, report, say
from lakefuse.errors import InvalidValue
from lakefuse.names import show_text
from lakefuse.session import Place, call, locate, locate_mountpoint


def _repo_at(path: str, *, or_mountpoint: bool = False) -> Place:
    place = locate(path)
    if place.ref or not (place.repo or or_mountpoint):
        raise InvalidValue(f"{path} is not a repo", hint=f"give {place.mountpoint / (place.repo or 'REPO')}")
    return place


def _grace(_: click.Context, __: click.Parameter, text: str) -> str:
    from lakefuse.gc.grace import parse_grace

    try:
        parse_grace(text)
    except InvalidValue as error:
        raise click.BadParameter(str(error)) from None
    return text


@command(
    "get", "lakefuse get s3://bucket/lake hr/@main/Salaries.csv .\nlakefuse get ~/lake hr/@main~1 yesterday"
)
@click.argument("store", type=PATH)
@click.argument("source", metavar="REPO/@REF/PATH")
@click.argument("dest", type=PATH)
@click.option("--endpoint-url", metavar="URL", help="The server, for a store such as MinIO.")
@click.option(
    "--allow-source", "allow_sources", metavar="URL", multiple=True, help="Copy files imported from here."
)
def get(
    store: str,
    source: str,
    dest: str,
    endpoint_url: str | None,
    allow_sources: tuple[str, ...],
    as_json: bool,
) -> None:
    """Copy committed data out of a store, with no mount.

    A directory's contents go into DEST. A file becomes DEST, or goes into it if that is a directory.
    """
    import msgspec

    from lakefuse.export.copying import export
    from lakefuse.imports.sources import Sources
    from lakefuse.storage import open_storage

    if not dest:
        raise click.UsageError("DEST is empty")
    # Unwinding removes the unfinished files and the scratch cache.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    storage = open_storage(store, endpoint_url=endpoint_url)
    sources = Sources(store, allowed=allow_sources, endpoint_url=endpoint_url)
    with progress_bar() as progress:
        copied = export(storage, source, os.fsencode(dest), sources.read, progress)
    for kind, remarks in (("warning", copied.warnings), ("error", copied.failed)):
        for remark in remarks:
            say(show_text(f"{kind}: {remark.path}: {remark.message}"))
    if as_json:
        print_json(msgspec.to_builtins(copied))
    else:
        print_text(copied.plain())
    sys.exit(0 if copied.ok else 1)


@command("fsck", "lakefuse fsck /mnt/hr --read-data")
@click.argument("repo_path", type=PATH)
@click.option(
    "--read-data", is_flag=True, help="Also fetch all file content, and check it against its hashes."
)
def fsck(repo_path: str, read_data: bool, as_json: bool) -> None:
    """Check a repo in the store, and name each damaged path and commit."""
    found = report(_repo_at(repo_path), "fsck", {"read_data": read_data}, as_json)
    sys.exit(0 if found["ok"] else 1)


@command("gc", "lakefuse gc /mnt/hr --dry-run\nlakefuse gc /mnt --grace 30d")
@click.argument("repo_path", type=PATH)
@click.option("--dry-run", is_flag=True, help="Say what would be freed, and change nothing.")
@click.option(
    "--grace", default="14d", show_default=True, metavar="DURATION", callback=_grace,
    help="Keep what a branch or tag reached within this time.",
)  # fmt: skip
def gc(repo_path: str, dry_run: bool, grace: str, as_json: bool) -> None:
    """Free file content that no branch or tag reaches.

    Given the mount point, it collects every repo, deleted ones included.
    """
    done = report(
        _repo_at(repo_path, or_mountpoint=True), "gc", {"dry_run": dry_run, "grace": grace}, as_json
    )
    sys.exit(0 if done["ok"] else 1)


@command("delete", "lakefuse repo delete /mnt/scratch --yes")
@click.argument("repo_path", type=PATH)
@click.option("--yes", is_flag=True, help="Do not ask first.")
def _delete_repo(repo_path: str, yes: bool, as_json: bool) -> None:
    """Delete a repo, with its branches, tags and staged changes.

    Its name is free at once. `lakefuse gc MOUNTPOINT` frees its data after the grace period.
    """
    place = _repo_at(repo_path)
    doomed = call(place, "delete_repo", {"dry_run": True})
    for warning in doomed["warnings"]:
        say(f"warning: {show_text(warning)}")
    if not yes:
        question = f"Delete {show_text(place.repo)} with all its history and staged changes? [y/N] "
        print(question, end="", file=sys.stderr, flush=True)
        answer = sys.stdin.buffer.readline() if sys.stdin else b""
        if not (answer.endswith(b"\n") and sys.stdin.isatty()):
            say("")
        if answer.strip().lower() not in (b"y", b"yes"):
            from lakefuse.cli.replaying import Declined

            raise Declined(f"{place.repo} was not deleted")
    report(place, "delete_repo", {"expect": doomed["repo_id"]}, as_json)


repo = click.Group("repo", help="Delete a repo.", epilog=example("lakefuse repo delete /mnt/scratch"))
repo.add_command(_delete_repo)


@command("stats", "lakefuse stats /mnt")
@click.argument("mountpoint", type=PATH)
def stats(mountpoint: str, as_json: bool) -> None:
    """Show the cache, the staged bytes and the requests to the store."""
    report(locate_mountpoint(mountpoint), "stats", None, as_json)
