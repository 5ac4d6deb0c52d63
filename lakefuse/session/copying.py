"""`cp` and `mv` between any two of: a local path, a path in a mount, and a `lakefuse://` path."""

import errno
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lakefuse.errors import ContentCollected, ContentPurged, FileError, InvalidValue, LakeError
from lakefuse.folding import fold
from lakefuse.fs import copies
from lakefuse.fs.info import Info
from lakefuse.names import CONTROL_DIRECTORY, join_path, path_to_json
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
    info = origin.stat(b"")
    if info.kind == "directory" and not recursive:
        raise InvalidValue(f"{source} is a directory", hint="copy it with -r")
    for one in (source, dest):
        if isinstance(one, Place) and not one.ref:
            raise InvalidValue(f"{one} is not in a ref", hint="give a path in one, such as REPO/@main")
    if origin.holder == target.holder:
        copies.require_apart(origin.real_path(), target.real_path())
    if isinstance(source, Place) and isinstance(dest, Place) and _share_content(source, dest):
        if isinstance(dest.session, Direct):
            dest.session.files.copy(source.below_top, dest.below_top, delete=delete)
        else:
            arguments = {"ref": source.ref, "path": path_to_json(source.path), "delete": delete}
            call(dest, "copy", arguments, progress)
        return CopyTotals(moved_content=False)
    copied, wanted = CopyTotals(), []
    with target.receiving() as receiver:
        at_root = isinstance(dest, Place) and not dest.path
        for path, new, old in _pairs(origin, target, b"", info, target.find(b""), at_root):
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
    return source[:2] == dest[:2] and (source.ref == dest.ref or not source.ref.startswith(".tx-"))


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
    try:
        origin.rename(target)
        return
    except (OSError, LakeError) as error:
        if error.errno != errno.EXDEV:
            raise
    if isinstance(source, Place) and not source.path:
        raise InvalidValue(f"{source} is a whole repo or ref", hint="use `cp -r`, or `lakefuse branch`")
    if (old := target.find(b"")) and old.kind == "directory" and any(target.list(b"")):
        raise FileError(errno.ENOTEMPTY)
    copy(source, dest, recursive=True, progress=progress)
    if isinstance(dest, Path) or isinstance(dest.session, Mounted):
        os.sync()
    origin.remove(b"")
