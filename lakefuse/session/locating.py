"""From a path to the mount, repo and ref that it lies in."""

import os
from contextlib import suppress
from pathlib import Path

from lakefuse.errors import FileError, InvalidValue, MountError, NotFound
from lakefuse.names import split_path
from lakefuse.platform.mounts import lake_at, mounts
from lakefuse.session.mounted import Mounted
from lakefuse.session.places import AnyPath, Place
from lakefuse.session.urls import Direct, flags, is_url


class NotInLake(NotFound):
    code = "not_in_lake"
    hint = (
        "check the path, and that `lakefuse mount` is running; with no mount, write lakefuse://REPO/@REF/PATH"
    )


def _within_mount(path: bytes) -> tuple[bytes, list[bytes]] | None:
    """The mount point, and the names below it. A bind mount of a part counts as that part."""
    table = mounts()
    holders = [one for one in table if (path + b"/").startswith(one.point.rstrip(b"/") + b"/")]
    holder = max(reversed(holders), key=lambda one: len(one.point), default=None)
    if holder is None or not holder.is_lake:
        return None
    whole = (one for one in (holder, *table) if one.device == holder.device and one.root == b"/")
    if (found := next(whole, None)) is None:
        raise MountError(
            f"only a part of the lake is mounted at {os.fsdecode(holder.point)}",
            hint="use the control files in the ref's .lakefuse directory",
        )
    below = holder.root + b"/" + path[len(holder.point) :]
    return found.point, [name for name in below.split(b"/") if name]


def find_mount(path: AnyPath, near: Place | None = None) -> Place | None:
    """Where a path lies, or None if that is in no lake. A symlink in a ref names itself, as in git.

    A `lakefuse://` path is in the store of `near`, if that was given as one too.
    """
    if is_url(path):
        session = near.session if near and isinstance(near.session, Direct) else Direct.of(**flags)
        place = session.locate(str(path))
        parent, _, name = (place.path + b"/" * str(path).endswith("/")).rpartition(b"/")
        with suppress(NotFound, FileError):  # As in a mount, the symlinks on the way are followed.
            if parent:
                return Place.of(place.session, place._replace(path=parent).resolved().below_top + b"/" + name)
        return place
    given = os.fsencode(path)
    if not given or 0 in given:
        raise InvalidValue(f"{os.fsdecode(given)!r} is not a path", hint="give one in a mounted lake")
    try:
        absolute = given if given.startswith(b"/") else os.path.join(os.getcwdb(), given)
    except OSError:
        raise NotFound("the current directory no longer exists", hint="cd to it again") from None
    # realpath would let ".." cancel a misspelt name, and aim the action at all that lies above it.
    climbed, step, _ = (absolute + b"/").rpartition(b"/../")
    if step and not os.path.isdir(climbed + step):
        raise NotFound(
            f"{os.fsdecode(given)} leads through a directory that does not exist", hint="check the path"
        )
    parent, name = os.path.split(absolute)
    found = None
    if name not in (b"", b".", b".."):
        found = _within_mount(os.path.join(os.path.realpath(parent), name))
    if found is None or (len(found[1]) > 1 and not found[1][1].startswith(b"@")):
        found = _within_mount(os.path.realpath(absolute))
    if found is None:
        return None
    point, names = found
    return Place.of(Mounted(Path(os.fsdecode(point))), b"/".join(names))


def locate(path: AnyPath, near: Place | None = None) -> Place:
    place = find_mount(path, near)
    if place is None:
        raise NotInLake(f"{os.fsdecode(path)} is not in a mounted lake")
    return place


def locate_mountpoint(path: AnyPath) -> Place:
    place = locate(path)
    if place.repo:
        raise InvalidValue(f"{os.fsdecode(path)} is not a mount point", hint=f"give {Place(place.session)}")
    return place


def is_own_mount(place: Place) -> bool:
    """By the kernel's word, since the daemon could give any answer."""
    return lake_at(place.mountpoint).owner == os.geteuid()


def path_within(place: Place, given: AnyPath) -> bytes:
    """A path from a ref's root, given as that or as an absolute path in any ref of the place's repo."""
    if not (os.path.isabs(given) or is_url(given)):
        return b"/".join(split_path(os.fsencode(given)))
    found = locate(given, place)
    found.whole_ref.ref_within(place)
    return found.path
