"""What a page says when it fails, and where it offers to go instead."""

import errno
from contextlib import suppress

from flask import render_template, request
from werkzeug.exceptions import HTTPException

from lakefuse.errors import ContentCollected, LakeError, MountError
from lakefuse.lineage.listing import DescribedVersion
from lakefuse.operations.browsing import Listing
from lakefuse.session import Place, ask
from lakefuse.web.pages import lineage

_FAILURES: dict[int | None, tuple[int, str]] = {
    errno.ENOENT: (404, "Not found"),
    errno.EACCES: (403, "You may not read this"),
    errno.EINVAL: (400, "That cannot be shown"),
}
_UNREADABLE = 500, "The lake could not be read"


def lake_failure(error: LakeError) -> tuple[str, int]:
    place: Place | None = (request.view_args or {}).get("place")
    status, title = _FAILURES.get(error.errno, _UNREADABLE)
    last = None
    if isinstance(error, MountError):
        status, title = 503, "The mount does not answer"
    elif status == 500 and (collected := _collected(place, error)):
        status, title, error = 410, "This content is gone", collected
    elif status == 404 and place and place.path:
        last = _last_version(place)
    said = {"title": title, "message": error.message, "hint": error.hint}
    return render_template("error.html", **said, is_damage=status == 500, last=last), status


def _collected(place: Place | None, error: LakeError) -> ContentCollected | None:
    """Asked only after a failure, since it looks for each chunk."""
    try:
        if place and place.path and not isinstance(error, ContentCollected):
            ask(Listing, place, "browse", limit=0, require_content=True)
    except LakeError as cause:
        error = cause
    return error if isinstance(error, ContentCollected) else None


def _last_version(place: Place) -> DescribedVersion | None:
    """A dataset that was deleted, or is on another branch, is still somewhere."""
    with suppress(LakeError):
        return next((one for one in reversed(lineage.FamilyView(place).versions) if one.content_id), None)
    return None


def http_failure(error: HTTPException) -> tuple[str, int]:
    message, hint = {
        404: ("there is no page at this address", "an address looks like /files/REPO/@REF/PATH"),
        405: ("these pages are read-only", "make changes through the mount"),
        500: ("this page failed unexpectedly", "the terminal that runs `lakefuse ui` has the details"),
    }.get(error.code or 500, (error.description or "", ""))
    return render_template("error.html", title=error.name, message=message, hint=hint), error.code or 500
