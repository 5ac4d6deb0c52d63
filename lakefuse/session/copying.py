"""`cp` and `mv` between any two of: a local path, a path in a mount, and a `lakefuse://` path."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lakefuse.errors import ContentCollected, ContentPurged, FileError, InvalidValue, LakeError, NotFound
from lakefuse.folding import fold
from lakefuse.fs import copies
from lakefuse.fs.info import Info
from lakefuse.fs.os_errors import as_os_error
from lakefuse.names import CONTROL_DIRECTORY, is_within, join_path, path_from_json, path_to_json
from lakefuse.platform.mounts import mounts
from lakefuse.progress import Progress, no_progress
from lakefuse.session.ends import End, Receiver, end_of
from lakefuse.session.mounted import Mounted
from lakefuse.session.places import Place, call
from lakefuse.session.urls import Direct
from lakefuse.units import counted, format_size

Location = Place | Path

_NAMED = 8


class _Change(NamedTuple):
    path: bytes
    new: Info | None
    """None removes the path."""


@dataclass
class CopyTotals:
    """A copy within one repo looks at no single file, so it counts none."""

    ok: bool = True
    moved_content: bool = True
    files: int = 0
    bytes: int = 0
    skipped: int = 0
    removed: int = 0

    def plain(self) -> str:
        if not self.moved_content:
            return "copied within the repo, moving no content"
        parts = [f"copied {counted(self.files, 'file')} ({format_size(self.bytes)})"]
        parts += [f"skipped {self.skipped:,} that matched"] * bool(self.skipped)
        return ", ".join(parts + [f"removed {self.removed:,}"] * bool(self.removed))


def copy(
    source: Location, dest: Location, *, recursive: bool = False, delete: bool = False,
    progress: Progress = no_progress,
) -> CopyTotals:  # fmt: skip
    """Make `dest` a copy of `source`. A symlink is copied as a link."""
    origin, target = end_of(source), end_of(dest)
    if origin.stat(b"").kind == "directory" and not recursive:
        raise InvalidValue(f"{source} is a directory", hint="copy it with -r")
    _require_refs(source, dest)
    target.require_writable()
    _require_apart(source, dest, origin, target)
    if delete:
        _require_no_lake_in(dest, source)
    if not (isinstance(source, Place) and isinstance(dest, Place) and _share_content(source, dest)):
        return _copy_bytes(origin, target, delete, isinstance(dest, Place) and not dest.path, progress)
    if isinstance(dest.session, Direct):
        dest.session.files.copy(source.below_top, dest.below_top, delete=delete)
    else:
        arguments = {"ref": source.ref, "path": path_to_json(source.path), "delete": delete}
        for ignored in map(path_from_json, call(dest, "copy", arguments, progress)):
            below = os.fsdecode(ignored[len(source.path) :].lstrip(b"/"))
            _copy_bytes(
                end_of(source.location / below), end_of(dest.location / below), False, False, progress
            )
    return CopyTotals(moved_content=False)


def _require_refs(*locations: Location) -> None:
    for one in locations:
        if isinstance(one, Place) and not one.ref:
            raise InvalidValue(f"{one} is not in a ref", hint="give a path in one, such as REPO/@main")


def _store_of(place: Place) -> str:
    return place.session.store if isinstance(place.session, Direct) else call(place, "daemon")["store"]


def _require_apart(source: Location, dest: Location, origin: End, target: End) -> None:
    """A URL and a mount, or two mounts, can be two names for one file."""
    shown = os.fsencode(str(source)), os.fsencode(str(dest))
    if origin.holder == target.holder:
        copies.require_apart(origin.real_path(), target.real_path(), *shown)
    if not (isinstance(source, Place) and isinstance(dest, Place)):
        return
    if source.session != dest.session and _store_of(source) == _store_of(dest):
        copies.require_apart(source.resolved().below_top, dest.resolved().below_top, *shown)


def _require_no_lake_in(cleared: Location, other: Location) -> None:
    """For a local directory from which files are to be removed."""
    if isinstance(cleared, Path):
        lakes = [one.point for one in mounts() if one.is_lake]
        lakes += [os.fsencode(_store_of(other))] if isinstance(other, Place) else []
        for lake in lakes:
            if lake.startswith(b"/") and is_within(lake, os.fsencode(os.path.realpath(cleared)).rstrip(b"/")):
                raise InvalidValue(
                    f"{cleared} holds the lake at {os.fsdecode(lake)}, which this would remove",
                    hint="choose a directory that holds no store and no mount",
                )


def _copy_bytes(origin: End, target: End, delete: bool, at_root: bool, progress: Progress) -> CopyTotals:
    copied, wanted = CopyTotals(), []
    with target.receiving() as receiver:
        for path, new, old in _pairs(origin, target, b"", origin.stat(b""), target.find(b""), at_root):
            if old is not None and (new is None or (old.kind == "directory") != (new.kind == "directory")):
                if delete:
                    wanted.append(_Change(path, None))
                    copied.removed += 1
                elif new is not None:
                    raise copies.kinds_differ(target.show(path), old.kind == "directory")
                old = None
            if new is not None and old is not None and _match(origin, target, path, new, old):
                copied.skipped += new.kind != "directory"
            elif new is not None:
                wanted.append(_Change(path, new))
                copied.files += new.kind != "directory"
                copied.bytes += new.size if new.kind == "file" else 0
            progress("comparing files", copied.skipped + len(wanted), None)
        gone = _send(origin, receiver, wanted, lambda done: progress("copying bytes", done, copied.bytes))
    if gone:
        names = ", ".join(fold([path_to_json(path) for path in gone], _NAMED))
        is_purged = any(isinstance(one, ContentPurged) for one in gone.values())
        kind = ContentPurged if is_purged else ContentCollected
        raise kind(f"copied all but {names}, whose content has been purged or has expired")
    return copied


def _send(
    origin: End, receiver: Receiver, wanted: list[_Change], report: Callable[[int], None]
) -> dict[bytes, ContentCollected]:
    """Goes on past the files of a directory whose content has gone, and returns those."""
    done, gone = 0, {}

    def advance(count: int) -> None:
        nonlocal done
        report(done := done + count)

    for path, new in wanted:
        if new is None:
            receiver.remove(path)
        elif new.kind == "directory":
            receiver.directory(path, new)
        elif new.kind == "symlink":
            receiver.symlink(path, new, origin.readlink(path))
        else:
            try:
                with origin.open(path) as file:
                    receiver.file(path, new, file, advance)
            except ContentCollected as error:
                if not path:
                    raise
                gone[path] = error
    return gone


def _share_content(source: Place, dest: Place) -> bool:
    """What a transaction holds may never land, so nothing else can rest on it."""
    is_stored = not is_within(source.path, CONTROL_DIRECTORY)
    return source[:2] == dest[:2] and is_stored and (source.ref == dest.ref or not _in_transaction(source))


def _in_transaction(location: Location) -> bool:
    return isinstance(location, Place) and location.ref.startswith(".tx-")


def _pairs(
    origin: End, target: End, path: bytes, new: Info, old: Info | None, at_root: bool = False
) -> Iterator[tuple[bytes, Info | None, Info | None]]:
    """Each path that either side has, a directory before what it holds."""
    if not new.is_storable:
        raise InvalidValue(f"{origin.show(path)} is no file, directory or symlink", hint="move it aside")
    yield path, new, old
    if new.kind != "directory":
        return
    held = {one.name: one for one in target.list(path)} if old and old.kind == "directory" else {}
    for child in origin.list(path):
        name = os.fsencode(child.name)
        if at_root and name == CONTROL_DIRECTORY:
            raise InvalidValue(
                f"{origin.show(name)} has the name of a ref's control directory", hint="rename it"
            )
        yield from _pairs(origin, target, join_path(path, name), child, held.pop(child.name, None))
    yield from ((join_path(path, os.fsencode(name)), None, one) for name, one in held.items())


def _match(origin: End, target: End, path: bytes, new: Info, old: Info) -> bool:
    if new.kind == "directory":
        return True
    if (new.kind, new.size) != (old.kind, old.size):
        return False
    if new.kind == "symlink":
        return origin.readlink(path) == target.readlink(path)
    return not (new.mode ^ old.mode) & 0o111 and origin.content_id(path, new) == target.content_id(path, old)


def move(source: Location, dest: Location, progress: Progress = no_progress) -> None:
    """As `rename`, where that can do it. Elsewhere the source goes only once its copy is durable."""
    origin, target = end_of(source), end_of(dest)
    is_link = origin.stat(b"").kind == "symlink"
    if isinstance(source, Place) and not source.path:
        raise InvalidValue(f"{source} is a whole repo or ref", hint="use `cp -r`, or `lakefuse branch`")
    _require_refs(dest)
    origin.require_writable()
    target.require_writable()
    with suppress(OSError, FileError, NotFound):  # One of them is missing, or leads nowhere.
        is_onto_file = is_link and target.stat(b"").kind == "file"
        if is_onto_file and (origin.holder, origin.real_path()) == (target.holder, target.real_path()):
            raise InvalidValue(f"{source} is a link to {dest}", hint="to keep the file, just remove the link")
    try:
        origin.rename(target)
        return
    except (OSError, LakeError) as error:
        if error.errno != errno.EXDEV:
            raise
    if _in_transaction(dest):
        raise InvalidValue(
            f"{source} is outside the transaction, and would be lost if that failed",
            hint="copy it, and remove it once the transaction has ended",
        )
    _require_apart(source, dest, origin, target)
    _require_no_lake_in(source, dest)
    old, copied = target.find(b"", follow=False), origin.state()
    if old and old.kind == "directory" and any(target.list(b"")):
        raise as_os_error(FileError(errno.ENOTEMPTY), str(dest))
    if old and old.kind == "symlink":
        target.remove(b"")  # A copy would replace what it leads to.
    copy(source, dest, recursive=True, progress=progress)
    if isinstance(dest, Path) or isinstance(dest.session, Mounted):
        os.sync()
    origin.remove_if_still(copied)
