"""The `lakefuse` command. A subcommand's module is loaded only when it is used."""

import gc
import importlib
import os
import sys

import click

from lakefuse.cli.output import fail
from lakefuse.errors import LakeError

SECTIONS = {
    "Open a lake": {"demo": "demo", "mounting": "mount unmount", "web": "ui", "gateway": "gateway"},
    "Work with files": {"files": "ls cat cp mv rm mkdir prefetch", "policy": "import", "upkeep": "get"},
    "Commit, branch and merge": {"actions": "commit share branch tag merge cherry-pick"},
    "Undo changes": {"actions": "reset revert rollback"},
    "See what changed": {
        "queries": "status diff log blame refs head content_id metrics",
        "tables": "compare",
    },
    "Trace and rebuild results": {"stale": "stale", "provenance": "refresh provenance impact run rerun"},
    "Prove how data was made": {"lineage": "lineage anchor attest verify"},
    "Run pipelines": {"pipelines": "pipeline worker flush"},
    "Set rules and monitor": {
        "policy": "config",
        "queries": "audit",
        "monitoring.watch": "watch",
        "upkeep": "stats",
    },
    "Check and back up": {"upkeep": "check-store fsck mirror"},
    "Free space and erase": {"upkeep": "usage gc purge repo"},
}
"""For each heading of the help: modules, and the commands in them."""

COMMANDS = {
    name: module
    for modules in SECTIONS.values()
    for module, names in modules.items()
    for name in names.split()
}


class _Lakefuse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = next((one for one in COMMANDS if one.replace("_", "-") == cmd_name.replace("_", "-")), None)
        if name is None:
            return None
        declared = vars(importlib.import_module(f"lakefuse.cli.{COMMANDS[name]}")).values()
        return next(one for one in declared if isinstance(one, click.Command) and one.name == name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (ctx.resilient_parsing or args[0].startswith("-") or self.get_command(ctx, args[0])):
            from difflib import get_close_matches

            # Click's own suggestions come from the commands that are loaded, and none is.
            if meant := get_close_matches(args[0].lower(), COMMANDS, 2, cutoff=0.7):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {' or '.join(map(repr, meant))}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, modules in SECTIONS.items():
            found = {name: self.get_command(ctx, name) for name in " ".join(modules.values()).split()}
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{name:<11}", one.get_short_help_str(90)) for name, one in found.items() if one]
                )


@click.group(cls=_Lakefuse, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lakefuse")
def lakefuse() -> None:
    """Git for data, as a file system. A ref is a directory, MOUNTPOINT/REPO/@REF, and commands take paths.

    With no mount, write lakefuse://REPO/@REF, and name the store in $LAKEFUSE_STORE.
    """


def main() -> None:
    # Most objects come from imports and last to the end, so a short command gains nothing by collecting.
    gc.set_threshold(50_000)
    arguments = sys.argv[1:]
    if len(arguments) == 4 and arguments[2] == "-o" and arguments[0] not in COMMANDS:
        from lakefuse.cli.fstab import mount_arguments

        try:
            arguments = mount_arguments(arguments)
        except LakeError as error:
            fail(error, as_json=False)
    try:
        try:
            lakefuse.main(arguments, prog_name="lakefuse")
        finally:
            gc.freeze()  # Spares the interpreter a last search of every module for cycles.
            sys.stdout.flush()
    except BrokenPipeError:
        # `lakefuse log | head` is no failure worth a message, not even when the interpreter flushes again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
