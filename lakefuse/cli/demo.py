"""The demo command."""

import shlex
from pathlib import Path

import click

from lakefuse.cli.declare import PATH, command
from lakefuse.cli.output import print_json


@command("demo", "lakefuse demo ~/try-lakefuse")
@click.argument("directory", type=PATH, required=False, metavar="[DIR]")
def demo(directory: str | None, as_json: bool) -> None:
    """Run the main workflow on sample data, and leave it mounted.

    Everything goes in DIR, which must be new or empty. The default is a temporary directory. Where
    there is no FUSE, it uses lakefuse:// paths.
    """
    from lakefuse.demo import running, tour

    def show(kind: str, text: str) -> None:
        if kind == "title":
            click.secho(f"\n# {text}", fg="cyan", err=as_json)
        elif kind == "command":
            click.secho(f"$ {text}", bold=True, err=as_json)
        elif text:
            click.echo(text, err=as_json)

    where = running.prepare(Path(directory) if directory else None)
    show("command", f"cd {shlex.quote(str(where))}")
    mounts = running.run(where, show)
    show("title", f"The lake is {'still mounted' if mounts else 'in store/'}. Some things to try:")
    things = tour.THINGS_TO_TRY if mounts else tour.THINGS_TO_TRY_WITH_NO_MOUNT
    tips = [f"{line}  # {why}" for line, why in things.items()]
    show("output", "\n".join([f"cd {shlex.quote(str(where))}", *running.exports(where), *tips]))
    if as_json:
        print_json({"directory": str(where), "mountpoint": str(where / "mnt") if mounts else None})
