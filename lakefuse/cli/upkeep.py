"""Copying data out, and looking after a lake."""

import os
import signal
import sys
from typing import Any

import click

from lakefuse.cli.declare import PATH, command, endpoint_option, example, parsed_by, source_option
from lakefuse.cli.output import confirm, print_answer, print_json, print_text, progress_bar, report, say
from lakefuse.errors import InvalidValue
from lakefuse.gc.grace import parse_grace
from lakefuse.names import show_text
from lakefuse.session import Place, call, locate, locate_mountpoint, request


def _repo_at(path: str, *, or_mountpoint: bool = False) -> Place:
    place = locate(path)
    if place.ref or not (place.repo or or_mountpoint):
        raise InvalidValue(f"{path} is not a repo", hint=f"give {Place(place.session, place.repo or 'REPO')}")
    return place


def _checked_grace(text: str) -> str:
    parse_grace(text)
    return text


@command(
    "get", "lakefuse get s3://bucket/lake hr/@main/Salaries.csv .\nlakefuse get ~/lake hr/@main~1 yesterday"
)
@click.argument("store", type=PATH)
@click.argument("source", metavar="REPO/@REF/PATH")
@click.argument("dest", type=PATH)
@endpoint_option
@source_option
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
    With - for DEST, a file goes to standard output.
    """

    from lakefuse.export.copying import export
    from lakefuse.imports.sources import Sources
    from lakefuse.storage import open_storage

    if not dest:
        raise click.UsageError("DEST is empty")
    if dest == "-" and as_json:
        raise click.UsageError("standard output takes the file, so - goes without --json")
    # Unwinding removes the unfinished files and the scratch cache.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    storage = open_storage(store, endpoint_url=endpoint_url)
    sources = Sources(store, allowed=allow_sources, endpoint_url=endpoint_url)
    with progress_bar() as progress:
        copied = export(
            storage, source, sys.stdout.buffer if dest == "-" else os.fsencode(dest), sources.read, progress
        )
    if dest == "-":
        return
    for kind, remarks in (("warning", copied.warnings), ("error", copied.failed)):
        for remark in remarks:
            say(show_text(f"{kind}: {remark.path}: {remark.message}"))
    print_answer(copied, copied.plain(), as_json)
    sys.exit(0 if copied.ok else 1)


@command(
    "mirror",
    "lakefuse mirror s3://bucket/lake /backup/lake\nlakefuse mirror ~/lake gs://bucket/lake --repo hr",
)
@click.argument("from_store", type=PATH)
@click.argument("to_store", type=PATH)
@click.option("--repo", "repos", metavar="NAME", multiple=True, help="Copy only this repo. Can be repeated.")
@click.option("--endpoint-url", metavar="URL", help="The server of both stores, for one such as MinIO.")
@click.option("--from-endpoint-url", metavar="URL", help="The server of FROM_STORE alone.")
@click.option("--to-endpoint-url", metavar="URL", help="The server of TO_STORE alone.")
@click.option("--from-profile", metavar="NAME", help="The AWS profile for FROM_STORE.")
@click.option("--to-profile", metavar="NAME", help="The AWS profile for TO_STORE.")
def mirror(
    from_store: str, to_store: str, repos: tuple[str, ...], as_json: bool, **given: str | None
) -> None:
    """Copy a lake to another store, or bring such a copy up to date.

    The lake can stay in use, and the copy is a whole lake at every moment.
    """
    from lakefuse.mirror import mirroring
    from lakefuse.storage import open_storage

    servers = [
        (given[f"{end}_endpoint_url"] or given["endpoint_url"], given[f"{end}_profile"])
        for end in ("from", "to")
    ]
    source, destination = (
        open_storage(url, endpoint_url=endpoint_url, profile=profile)
        for url, (endpoint_url, profile) in zip((from_store, to_store), servers, strict=True)
    )
    outer, inner = sorted([f"{source.url}/", f"{destination.url}/"])
    if inner.startswith(outer) and (outer.startswith("/") or servers[0] == servers[1]):
        raise InvalidValue(
            f"{source.url} and {destination.url} overlap", hint="give the mirror a place of its own"
        )
    # Unwinding removes the scratch cache.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with progress_bar() as progress:
        done = mirroring.mirror(source, destination, repos, progress)
    print_answer(done, done.plain(), as_json)
    sys.exit(0 if done.ok else 1)


@command("fsck", "lakefuse fsck /mnt/hr --read-data\nlakefuse fsck /mnt --repair --from /backup/lake")
@click.argument("repo_path", type=PATH)
@click.option(
    "--read-data", is_flag=True, help="Also fetch all file content, and check it against its hashes."
)
@click.option("--repair", is_flag=True, help="First mend the journal, and accept a store that has gone back.")
@click.option(
    "--from", "from_store", type=PATH, metavar="STORE", help="Restore damaged objects from this mirror."
)
@click.option("--from-endpoint-url", metavar="URL", help="Its server, if that is not the lake's.")
@click.option("--from-profile", metavar="NAME", help="The AWS profile for it.")
def fsck(repo_path: str, as_json: bool, **options: Any) -> None:
    """Check a repo in the store, and name each damaged path and commit.

    With --repair, the mount point stands for every repo.
    """
    if options["from_store"] is not None:
        from lakefuse.storage import canonical_url

        options["from_store"] = canonical_url(options["from_store"])  # The daemon has another directory.
    # A flag that was not given is not sent, since the mount may be of a release that lacks it.
    given = {name: value for name, value in options.items() if value not in (None, False)}
    found = report(_repo_at(repo_path, or_mountpoint=options["repair"]), "fsck", given, as_json)
    sys.exit(0 if found["ok"] else 1)


@command("gc", "lakefuse gc /mnt/hr --dry-run\nlakefuse gc /mnt --grace 30d")
@click.argument("repo_path", type=PATH)
@click.option("--dry-run", is_flag=True, help="Say what would be freed, and change nothing.")
@click.option(
    "--grace", default="14d", show_default=True, metavar="DURATION", callback=parsed_by(_checked_grace),
    help="Keep what a branch or tag reached within this time.",
)  # fmt: skip
def gc(repo_path: str, dry_run: bool, grace: str, as_json: bool) -> None:
    """Free file content that no branch or tag reaches, or that has expired.

    Given the mount point, it collects every repo, deleted ones included.
    """
    place = _repo_at(repo_path, or_mountpoint=True)
    done = report(place, "gc", {"dry_run": dry_run, "grace": grace}, as_json)
    sys.exit(0 if done["ok"] else 1)


@command("usage", "lakefuse usage /mnt/hr")
@click.argument("repo_path", type=PATH)
def usage(repo_path: str, as_json: bool) -> None:
    """Show how much a repo stores, and what holds it."""
    report(_repo_at(repo_path), "usage", None, as_json)


@command("purge", 'lakefuse purge /mnt/hr/@main/people/ann.pdf --reason "Erasure request 1042"')
@click.argument("path", type=PATH)
@click.option("--reason", required=True, metavar="TEXT", help="Why. It stays in the audit trail for good.")
@click.option("--derived", is_flag=True, help="Also purge the files that were made from it.")
@click.option("--dry-run", is_flag=True, help="Say what would be purged, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def purge(path: str, yes: bool, as_json: bool, **options: object) -> None:
    """Erase every version and every copy of a file or a directory, for good.

    It shows what it has found, and asks. If it is interrupted, run it again.
    """
    place = locate(path)
    if not yes and not options["dry_run"]:
        with progress_bar() as progress:
            preview = request(place, "purge", {**options, "dry_run": True}, progress, plain=True)
        say(preview.text)
        confirm("Erase these for good?", "nothing was purged")
        options["expect"] = preview.value["plan"]
    report(place, "purge", options, as_json)


@command("delete", "lakefuse repo delete /mnt/scratch --yes")
@click.argument("repo_path", type=PATH)
@click.option("--yes", is_flag=True, help="Do not ask first.")
def _delete_repo(repo_path: str, yes: bool, as_json: bool) -> None:
    """Delete a repo, with its branches, tags and staged changes.

    Its name is free at once. `lakefuse gc MOUNTPOINT` frees its data after the grace period.
    """
    place = _repo_at(repo_path)
    preview = call(place, "delete_repo", {"dry_run": True})
    for warning in preview["warnings"]:
        say(f"warning: {show_text(warning)}")
    if not yes:
        question = f"Delete {show_text(place.repo)} with all its history and staged changes?"
        confirm(question, f"{place.repo} was not deleted")
    report(place, "delete_repo", {"expect": preview["repo_id"]}, as_json)


repo = click.Group("repo", help="Delete a repo.", epilog=example("lakefuse repo delete /mnt/scratch"))
repo.add_command(_delete_repo)


@command("stats", "lakefuse stats /mnt")
@click.argument("mountpoint", type=PATH)
@click.option("--prometheus", is_flag=True, help="Print Prometheus' text format.")
def stats(mountpoint: str, prometheus: bool, as_json: bool) -> None:
    """Show the cache, the staged bytes and the requests to the store."""
    if prometheus and as_json:
        raise click.UsageError("give only one of --prometheus and --json")
    place = locate_mountpoint(mountpoint)
    if prometheus:
        from lakefuse.cli.monitoring.prometheus import as_prometheus

        print_text(as_prometheus(call(place, "stats"), show_text(str(place))))
    else:
        report(place, "stats", None, as_json)


@command("check-store", "lakefuse check-store s3://bucket/lake")
@click.argument("store", type=PATH)
@endpoint_option
def check_store(store: str, endpoint_url: str | None, as_json: bool) -> None:
    """Test whether a bucket or a directory can safely hold a lake.

    It writes about 1,100 objects, of 30 MB in all, below STORE/probes/, and deletes them. A lake that is
    there is not touched.
    """
    from lakefuse.storage import open_storage
    from lakefuse.storage.conformance import run_checks

    storage, checks = open_storage(store, endpoint_url=endpoint_url), []

    def show(*lines: str) -> None:
        if not as_json:
            print_text("\n".join(map(show_text, lines)))
            sys.stdout.flush()

    for name, failure in run_checks(storage, endpoint_url):
        message, hint = (failure.message, failure.hint or None) if failure else (None, None)
        checks.append({"name": name, "ok": not failure, "message": message, "hint": hint})
        show(f"FAILED  {name}: {message}" if failure else f"ok      {name}", *[f"hint: {hint}"] * bool(hint))
    warnings, failed = storage.warnings(), sum(not check["ok"] for check in checks)
    verdict = f"failed {failed} of" if failed else "passed all"
    show(*(f"warning: {text}" for text in warnings), f"{storage.url} {verdict} {len(checks)} checks")
    if as_json:
        print_json({"ok": not failed, "store": storage.url, "checks": checks, "warnings": warnings})
    sys.exit(1 if failed else 0)
