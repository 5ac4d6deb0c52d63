"""The everyday file commands, for `lakefuse://` paths as for paths in a mount."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import click

from lakefuse.cli.declare import PATH, command
from lakefuse.cli.output import print_answer, print_json, print_ok, print_text, progress_bar, say
from lakefuse.errors import InvalidValue, LakeError, NotFound
from lakefuse.fs.info import Info
from lakefuse.fs.os_errors import OsErrors
from lakefuse.names import check_name, join_path, path_to_json, show_text
from lakefuse.session import Place, call, find_mount, locate
from lakefuse.session.urls import Direct
from lakefuse.units import counted, format_size, format_time

_recursive = click.option("-r", "--recursive", is_flag=True, help="Take in all that a directory holds.")


def _below(place: Place, prefix: bytes, recursive: bool) -> Iterator[tuple[bytes, Info]]:
    files = place.session.files
    path = join_path(place.below_top, prefix) if prefix else place.below_top
    for info in files.list_known(path) if prefix else files.list(path):
        if not place.repo and not prefix:
            with suppress(LakeError, OSError):  # A repo's time is known only once its journal is read.
                info = files.stat(os.fsencode(info.name))
        yield (name := join_path(prefix, os.fsencode(info.name))), info
        if recursive and info.kind == "directory":
            yield from _below(place, name, recursive)


def _entry(name: bytes, info: Info) -> dict[str, object]:
    size = info.size if info.kind == "file" else None
    return {"name": path_to_json(name), "kind": info.kind, "size": size, "mtime": format_time(info.mtime_ns)}


@command("ls", "lakefuse ls lakefuse://\nlakefuse ls -r lakefuse://hr/@main/raw")
@click.argument("path", type=PATH)
@_recursive
def ls(path: str, recursive: bool, as_json: bool) -> None:
    """List a directory, a repo's refs, or a lake's repos."""
    place = locate(path)
    with OsErrors(place):
        is_directory = place.exists() and place.stat().kind == "directory"
        own = place.stat(follow=is_directory)
        found = _below(place, b"", recursive) if is_directory else [(os.fsencode(own.name), own)]
        if as_json:
            print_json({"entries": [_entry(name, info) for name, info in found]})
            return
        for name, info in found:
            size, mark = format_size(info.size) * (info.kind == "file"), "/" * (info.kind == "directory")
            print_text(f"{format_time(info.mtime_ns)}  {size:>10}  {show_text(path_to_json(name))}{mark}")


@command("cat", "lakefuse cat lakefuse://hr/@main~1/raw/staff.csv")
@click.argument("path", type=PATH)
def cat(path: str, as_json: bool) -> None:
    """Write a file's bytes to standard output."""
    _print_file(path)


def _print_file(path: str) -> None:
    place = locate(path)
    with OsErrors(place), place.open() as file:
        shutil.copyfileobj(file, sys.stdout.buffer, 1 << 20)


def _location(path: str) -> Place | Path:
    if (place := find_mount(path)) is None and (scheme := re.match(r"\w+://", path)):
        raise InvalidValue(
            f"{scheme[0]} is neither a local path nor lakefuse://",
            hint="to bring files in from a bucket, use `lakefuse import`",
        )
    return place or Path(path)


def _require_real_destination(source: str, dest: str) -> None:
    """Otherwise a mistyped URL, or a mount that has stopped, would pass for a load into the lake."""
    parent = os.path.dirname(os.path.abspath(dest))
    if all(isinstance(_location(path), Path) for path in (source, dest)) and not os.path.isdir(parent):
        raise InvalidValue(
            f"{dest} is not in a lake, nor in a directory that exists",
            hint="check that `lakefuse mount` is running, or write lakefuse://REPO/@REF/PATH",
        )


def _itself(path: str) -> str:
    """A shell's completion adds a slash to a link to a directory. It is still the link that is to go."""
    return re.sub(r"(?<=[^/:])/+$", "", path)


def _copy_input(dest: str) -> int:
    from lakefuse.session.ends import end_of

    place = locate(dest)
    if dest.endswith("/") or not place.path:
        raise InvalidValue("standard input has no name", hint=f"give one, as in {dest.rstrip('/')}/FILE")
    end_of(place).require_writable()
    with OsErrors(place), place.session.files.open(place.below_top, "wb") as file:
        return sum(map(file.write, iter(lambda: sys.stdin.buffer.read(1 << 20), b"")))


def _into(source: Place | Path, dest: str) -> Place | Path:
    """As for `cp` and `mv` in a shell: a file goes into a directory that exists, or that ends in a slash."""
    from lakefuse.session.ends import end_of

    found = end_of(_location(dest)).find(b"")
    if dest.endswith("/") or (found is not None and found.kind == "directory"):
        dest = os.path.join(dest, os.path.basename(os.path.abspath(str(source))))
    return _location(dest)


@command("cp", "lakefuse cp -r exports lakefuse://hr/@work/raw\nlakefuse cp lakefuse://hr/@main/staff.csv .")
@click.argument("source", metavar="FROM", type=PATH)
@click.argument("dest", metavar="TO", type=PATH)
@_recursive
@click.option("--delete", is_flag=True, help="With -r, remove from TO what FROM lacks.")
def cp(source: str, dest: str, recursive: bool, delete: bool, as_json: bool) -> None:
    """Copy into, out of or within a lake.

    With -r, TO becomes a copy of the directory FROM. Files that already match are skipped, so running it
    again resumes a copy that was cut short. Within one repo, no content is moved. FROM may be - for
    standard input, and TO for standard output.
    """
    from lakefuse.session.copying import CopyTotals, copy
    from lakefuse.session.ends import end_of

    if delete and not recursive:
        raise click.UsageError("--delete goes with -r")
    if dest == "-":
        return _print_file(source)
    if source == "-":
        copied = CopyTotals(files=1, bytes=_copy_input(dest))
        return print_answer(asdict(copied), copied.plain(), as_json)
    _require_real_destination(source, dest)
    origin = _location(source)
    if not (info := end_of(origin).stat(b"", follow=True)).is_storable:
        raise InvalidValue(f"{source} is no file or directory", hint="to copy a stream, pipe it to `cp - TO`")
    is_directory = info.kind == "directory"
    target = _location(dest) if is_directory else _into(origin, dest)
    with suppress(NotFound):  # A link that leads out of the lake is left to the kernel.
        target = target.resolved() if isinstance(target, Place) else target
    origin = origin.resolved() if isinstance(origin, Place) else _location(os.path.realpath(origin))
    with progress_bar() as progress:
        copied = copy(origin, target, recursive=recursive, delete=delete and is_directory, progress=progress)
    return print_answer(asdict(copied), copied.plain(), as_json)


@command("mv", "lakefuse mv lakefuse://hr/@work/raw lakefuse://hr/@work/archive")
@click.argument("source", metavar="FROM", type=PATH)
@click.argument("dest", metavar="TO", type=PATH)
def mv(source: str, dest: str, as_json: bool) -> None:
    """Move or rename a file or a directory. Within one repo, no content is moved."""
    from lakefuse.session.copying import move

    _require_real_destination(_itself(source), dest)
    origin = _location(_itself(source))
    with progress_bar() as progress:
        move(origin, _into(origin, dest), progress)
    print_ok(as_json)


@command("rm", "lakefuse rm -r lakefuse://hr/@work/raw")
@click.argument("path", type=PATH)
@_recursive
def rm(path: str, recursive: bool, as_json: bool) -> None:
    """Remove a file, or with -r a directory.

    A branch or a repo is removed only where `rmdir` would remove it, when nothing would be lost.
    """
    from lakefuse.session.ends import end_of

    place = locate(_itself(path))
    if not place.repo:
        raise InvalidValue(f"{path} is a whole lake", hint="give a repo, or a path in one")
    with OsErrors(place):
        if place.stat(follow=False).kind == "directory" and not recursive:
            raise InvalidValue(f"{place} is a directory", hint="remove it with -r")
    if place.path:
        (end := end_of(place)).require_writable()
        end.remove(b"")
    elif place.ref:
        call(place, "delete_branch")
    elif isinstance(place.session, Direct):
        end_of(place).remove(b"")
    else:
        place.location.rmdir()
    print_ok(as_json)


@command("mkdir", "lakefuse mkdir lakefuse://hr lakefuse://hr/@work")
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
@click.option("-p", "--parents", is_flag=True, help="Succeed if it exists, and make missing directories.")
def mkdir(paths: tuple[str, ...], parents: bool, as_json: bool) -> None:
    """Make repos, branches of main, or directories."""
    from lakefuse.session.ends import end_of

    for place in map(locate, paths):
        if isinstance(place.session, Direct):
            with OsErrors(place):
                place.session.mkdir(place, exist_ok=parents)
            continue
        if place.path and not place.exists():
            end_of(place).require_writable()
        elif not place.exists():
            check_name(place.ref or place.repo, "branch" if place.ref else "repo")
        place.location.mkdir(parents=parents and bool(place.path), exist_ok=parents)
    print_ok(as_json)


@command("prefetch", "lakefuse prefetch /mnt/ml/@main/images")
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
def prefetch(paths: tuple[str, ...], as_json: bool) -> None:
    """Fetch files into the cache, so that later reads need not wait for the store."""
    total = {"files": 0, "bytes": 0}
    for place in [locate(path).resolved() for path in paths]:
        with progress_bar() as progress:
            fetched = call(place, "prefetch", None, progress)
        total = {key: count + fetched[key] for key, count in total.items()}
    if total["bytes"] > fetched["cache_size"]:
        say(f"warning: the cache holds {format_size(fetched['cache_size'])}, so not all of it stays")
    print_answer(total, f"fetched {counted(total['files'], 'file')} ({format_size(total['bytes'])})", as_json)
