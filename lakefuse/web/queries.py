"""Questions to the lake that several pages ask, with typed answers."""

import threading

from flask import g

from lakefuse.errors import ContentCollected, LakeError, NotFound
from lakefuse.operations.browsing import DirectoryPage
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.overview import Daemon, Refs, RefSummary
from lakefuse.operations.queries import ChangeInfo, Changes, Log
from lakefuse.session import Place, ask
from lakefuse.web import paging
from lakefuse.web.addresses import at

table_slots = threading.BoundedSemaphore(2)
"""Held while reading tables, each of which may take hundreds of megabytes."""


def overview() -> Daemon:
    """Asked once for each page."""
    found: Daemon = g.get("overview") or g.setdefault("overview", ask(Daemon, at(), "daemon"))
    return found


def is_deleted(repo: str) -> bool:
    return repo not in overview().repos and repo in overview().deleted


def refs_of(repo: str) -> list[RefSummary]:
    """By name, but with main first."""
    return sorted(ask(Refs, at(repo), "refs").refs, key=lambda ref: ref.name != "main")


def look_at(place: Place) -> DirectoryPage:
    return ask(DirectoryPage, place, "browse", limit=0, names_only=True)


def is_committed(place: Place) -> bool:
    try:
        look_at(place)
    except NotFound:
        return False
    return True


def removal_at(place: Place) -> ContentCollected | None:
    """Why its content is gone, if it is. Ask only after a failure, since it looks for each chunk."""
    try:
        if place.path:
            ask(DirectoryPage, place, "browse", limit=0, names_only=True, require_content=True)
    except LakeError as error:
        return error if isinstance(error, ContentCollected) else None
    return None


def commit_of(place: Place) -> CommitInfo:
    return ask(Log, place.whole_ref, "log", limit=1).commits[0]


def differences(place: Place, since: str, offset: int, limit: int) -> list[ChangeInfo]:
    """What differs at a place from the same path in another commit."""
    old = place._replace(ref=since).as_old_side
    return ask(Changes, place, "diff", **old, offset=offset, limit=limit).changes


def changes(place: Place, since: str) -> paging.Page[ChangeInfo]:
    rows = differences(place, since, paging.offset(), paging.SIZE + 1)
    return paging.Page(rows[: paging.SIZE], paging.offset(), len(rows) > paging.SIZE)
