"""The command that prints a repo's journal as it grows."""

import json
import select
import signal
import sys
import time

import click

from lakefuse.cli.declare import PATH, command
from lakefuse.cli.output import print_text, say
from lakefuse.errors import StoreError
from lakefuse.names import show_text
from lakefuse.session import call, locate

_PAUSE_MS = 200
_CHECK_SECONDS = 10.0
"""How often the store itself is asked, so that an outage or a restore does not pass for quiet."""


@command("watch", "lakefuse watch /mnt/hr\nlakefuse watch lakefuse://hr --after 120")
@click.argument("repo_path", type=PATH)
@click.option(
    "--after", type=click.IntRange(0, 2**53), metavar="SEQUENCE",
    help="Start after this entry; 0 gives them all. Default: only new entries.",
)  # fmt: skip
def watch(repo_path: str, after: int | None, as_json: bool) -> None:
    """Print a line of audit's JSON for each change to a repo, as it lands."""
    place, repo_id, checked, trouble = locate(repo_path), "", float("-inf"), ""
    # With no events asked for, it reports only that the reader has gone.
    reader = select.poll()
    reader.register(sys.stdout, 0)
    try:
        while not reader.poll(_PAUSE_MS if repo_id else 0):
            refresh = time.monotonic() - checked > _CHECK_SECONDS
            try:
                news = call(place, "watch", {"after": after, "repo_id": repo_id, "refresh": refresh})
            except StoreError as error:
                if not repo_id:
                    raise
                if trouble != (trouble := show_text(error.message)):
                    say(f"warning: {trouble}; still watching")
                time.sleep(1)
                continue
            if after is None:
                say(f"watching {show_text(place.repo)} after entry {news['sequence']}")
            print_text("\n".join(json.dumps(one, ensure_ascii=False) for one in news["entries"]))
            sys.stdout.flush()
            after, repo_id, trouble = news["sequence"], news["repo_id"], ""
            checked = time.monotonic() if refresh else checked
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
