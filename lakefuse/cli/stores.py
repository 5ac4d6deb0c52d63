"""Trying a store before a lake is trusted to it."""

import sys

import click

from lakefuse.cli.declare import PATH, command
from lakefuse.cli.output import print_json, print_text
from lakefuse.names import show_text


@command("check-store", "lakefuse check-store s3://bucket/lake")
@click.argument("store", type=PATH)
@click.option("--endpoint-url", metavar="URL", help="The server, for a store such as MinIO.")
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
