"""Mounting and unmounting."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lakefuse.cli.declare import PATH, command, endpoint_option, hooks_option, parsed_by, source_option
from lakefuse.cli.output import print_json, print_ok, say
from lakefuse.errors import InvalidValue, MountError
from lakefuse.session import find_mount
from lakefuse.units import parse_size

if TYPE_CHECKING:
    from lakefuse.lake.options import Options
    from lakefuse.mount.background import Attached


def _real(path: str) -> Path:
    from lakefuse.mount.mountpoint import resolve

    if not path:
        raise click.UsageError("a path is empty")
    return resolve(path)


@command("mount", "lakefuse mount s3://bucket/lake /mnt\nlakefuse mount ~/lake /mnt")
@click.argument("places", type=PATH, nargs=-1, required=True, metavar="[STORE] MOUNTPOINT")
@click.option("--state", type=PATH, metavar="DIR", help="Where staged changes, the index and the cache go.")
@click.option(
    "--cache-size",
    default="10G",
    show_default=True,
    metavar="SIZE",
    callback=parsed_by(parse_size),
    help="The cache's limit.",
)
@endpoint_option
@click.option("--foreground", is_flag=True, help="Stay attached until unmounted, and log to standard error.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@click.option("--allow-other", is_flag=True, help="Admit other users, and enforce modes and owners.")
@hooks_option
@source_option
@click.option(
    "--provenance", type=click.Choice(["full", "names", "off"]), default="full", show_default=True,
    help="Record command lines, programs' names, or nothing.",
)  # fmt: skip
@click.option(
    "--auto-anchor", metavar="REPO/PATH", multiple=True, help="Anchor this dataset when it changes."
)
def mount(
    places: tuple[str, ...], state: str | None, allow_sources: tuple[str, ...], foreground: bool,
    as_json: bool, **settings: Any,
) -> None:  # fmt: skip
    """Mount a lake.

    STORE is a directory, or s3://, az:// or gs://BUCKET/PREFIX. An empty one becomes a lake. The default
    is under $XDG_DATA_HOME/lakefuse.
    """
    from lakefuse.lake.options import Options, default_store
    from lakefuse.lake.state_directory import last_holder
    from lakefuse.mount import background, mountpoint
    from lakefuse.storage import canonical_url

    if len(places) > 2 or "://" in places[-1]:
        raise click.UsageError("give the store, if any, and then the mount point")
    point = _real(places[-1])
    store = canonical_url(places[0] if len(places) == 2 else default_store())
    sources = tuple(map(canonical_url, allow_sources))
    options = Options(
        store, point, None if state is None else _real(state), allow_sources=sources, **settings
    )
    for text in (store, str(point), str(options.state_directory)):
        if text.encode(errors="replace").decode() != text:
            raise MountError(f"the path {text!a} is not UTF-8", hint="rename it, or choose another")
    mountpoint.require_fuse()
    covered = mountpoint.prepare(point, last_holder(options.state_directory))
    _require_apart(options, point)
    if options.auto_anchor and os.environ.get("LAKEFUSE_ANCHOR", "").startswith("file:"):
        _pin_anchor_file(point)

    def serve(parent: "Attached") -> None:
        from lakefuse.mount import daemon

        daemon.serve(options, covered, parent)

    if foreground:
        serve(background.Attached())
        return
    background.start(serve)
    if as_json:
        print_json({"mountpoint": str(point), "store": store, "state": str(options.state_directory)})


def _pin_anchor_file(point: Path) -> None:
    """A relative path counts from this directory, which the daemon leaves."""
    from lakefuse.anchors.address import open_anchor

    os.environ["LAKEFUSE_ANCHOR"] = address = open_anchor().address
    path = _real(address.removeprefix("file:"))
    if path.is_relative_to(point) or find_mount(path):
        raise InvalidValue(f"the anchor {path} is in a lake", hint="keep it outside")


def _require_apart(options: "Options", point: Path) -> None:
    parts = {"the mount point": point, "the state directory": _real(str(options.state_directory))}
    if options.store.startswith("/"):
        parts["the store"] = Path(options.store)
    for name, path in parts.items():
        for other, outer in parts.items():
            if name != other and path.is_relative_to(outer):
                raise MountError(f"{name}, {path}, lies in {other}", hint="give each a directory of its own")


@command("unmount", "lakefuse unmount /mnt")
@click.argument("mountpoint", type=PATH)
def unmount(mountpoint: str, as_json: bool) -> None:
    """Unmount a lake. Staged changes are kept for the next mount."""
    from lakefuse.mount.liveness import Health
    from lakefuse.mount.mountpoint import unmount as unmount_at

    if unmount_at(_real(mountpoint)) is Health.SILENT:
        say("the daemon did not answer, so it was disconnected; if it still runs, the next mount names it")
    print_ok(as_json)
