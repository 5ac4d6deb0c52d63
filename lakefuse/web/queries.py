"""Questions to the mount that several pages ask, with typed answers."""

import threading

from lakefuse.names import path_to_json
from lakefuse.operations.browsing import Listing
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.queries import ChangeInfo, Changes, Log
from lakefuse.session import Place, ask
from lakefuse.web import paging

table_slots = threading.BoundedSemaphore(2)
"""Held while reading tables, each of which may take hundreds of megabytes."""


def look_at(place: Place) -> Listing:
    return ask(Listing, place, "browse", limit=0)


def commit_of(place: Place) -> CommitInfo:
    return ask(Log, place.whole_ref, "log", limit=1).commits[0]


def differences(place: Place, since: str, offset: int, limit: int) -> list[ChangeInfo]:
    """What differs at a place from the same path in another commit."""
    old = {"repo": place.repo, "ref": since, "path": path_to_json(place.path)}
    return ask(Changes, place, "diff", **old, offset=offset, limit=limit).changes


def changes(place: Place, since: str) -> paging.Page[ChangeInfo]:
    return paging.overfull(differences(place, since, paging.offset(), paging.SIZE + 1))
