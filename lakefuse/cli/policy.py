"""Commands for a repo's settings, and for staging data where it lies."""

import os
import sys
from pathlib import Path

import click

from lakefuse.cli.declare import PATH, command
from lakefuse.cli.output import print_answer, print_json, print_text, progress_bar, say
from lakefuse.errors import InvalidValue
from lakefuse.names import show_text
from lakefuse.session import call, locate, request
from lakefuse.session.urls import Direct


@command("config", "lakefuse config /mnt/hr > settings.toml\nlakefuse config /mnt/hr settings.toml")
@click.argument("repo_path", type=PATH)
@click.argument("file", type=PATH, required=False)
def config(repo_path: str, file: str | None, as_json: bool) -> None:
    """Print a repo's protection, checks and access rules, or replace them.

    FILE is TOML, and - is standard input. An empty file removes every setting.
    """
    answer = call(locate(repo_path), "config", None if file is None else {"settings": _read_settings(file)})
    if as_json:
        print_json(answer)
    elif file is None:
        print_text(answer["settings"])
    else:
        say("replaced the settings" if answer["changed"] else "the settings are unchanged")
    for warning in answer["warnings"]:
        say(f"warning: {show_text(warning)}")


def _read_settings(file: str) -> str:
    from lakefuse.policy.settings import MAX_SETTINGS_BYTES, InvalidSettings, too_large

    with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as source:
        data = source.read(MAX_SETTINGS_BYTES + 1)
    if len(data) > MAX_SETTINGS_BYTES:
        raise too_large()
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidSettings(
            f"the settings are not UTF-8, at line {line}", hint="save them as UTF-8"
        ) from None


@command("import", "lakefuse import s3://exports/2026 /mnt/hr/@ingest/raw")
@click.argument("url", type=PATH)
@click.argument("dest_path", type=PATH)
@click.option("--copy", is_flag=True, help="Bring the bytes into the store, so that the source can go.")
def import_(url: str, dest_path: str, copy: bool, as_json: bool) -> None:
    """Stage a bucket's prefix or a directory where it lies, copying nothing.

    What URL holds appears in the directory DEST_PATH. Importing again stages only what changed.
    """
    if not url:
        raise InvalidValue("the source is empty", hint="give a directory, or s3://BUCKET/PREFIX")
    # As a file:// address, a name of any bytes fits in JSON.
    source = url if "://" in url else Path(os.path.realpath(url)).as_uri()
    place = locate(dest_path)
    with progress_bar() as progress:
        reply = request(place, "import", {"url": source, "copy": copy}, progress, plain=not as_json)
        if isinstance(place.session, Direct):
            call(place.whole_ref, "share", None, progress)  # What this process staged would end with it.
    print_answer(reply.value, reply.text, as_json)
