"""What a page says when it fails, and where it offers to go instead."""

import errno
from contextlib import suppress

from flask import render_template, request
from werkzeug.exceptions import HTTPException

from lakefuse.errors import ContentCollected, LakeError, MountError, UnknownRef
from lakefuse.lineage.listing import DescribedVersion
from lakefuse.operations.queries import BlameAnswer
from lakefuse.session import Place, ask
from lakefuse.web.addresses import in_a_ref
from lakefuse.web.pages import lineage
from lakefuse.web.queries import is_committed, is_deleted, overview, removal_at

_FAILURES: dict[int | None, tuple[int, str]] = {
    errno.ENOENT: (404, "Not found"),
    errno.EACCES: (403, "You may not read this"),
    errno.EINVAL: (400, "That cannot be shown"),
    errno.EROFS: (400, "That cannot be shown"),
}
_GONE: dict[object, str] = {"purged": "This version was purged", "expired": "This version has expired"}
_UNREADABLE = 500, "The lake could not be read"


def lake_failure(error: LakeError) -> tuple[str, int]:
    place: Place | None = (request.view_args or {}).get("place")
    status, title = _FAILURES.get(error.errno, _UNREADABLE)
    last = None
    if isinstance(error, MountError):
        status, title = 503, "The lake does not answer"
    elif status == 500 and place and isinstance(cause := removal_at(place) or error, ContentCollected):
        status, title, error = 410, _GONE.get(cause.details.get("removed"), "This content is gone"), cause
    elif status == 404 and place:
        if deletion := _deletion(in_a_ref(place), error):
            return render_template("deleted.html", place=in_a_ref(place), **deletion), 410
        last = _last_version(place) if place.path else None
    said = {"title": title, "message": error.message, "hint": error.hint}
    page = render_template("error.html", **said, is_damage=status == 500, is_gone=status == 410, last=last)
    return page, status


def _deletion(place: Place, error: LakeError) -> dict[str, object] | None:
    """What removed the place, if it was there once: the deletion of its repo, or a commit."""
    with suppress(LakeError):
        is_taken_again = isinstance(error, UnknownRef) and len(place.ref) == 64
        if is_deleted(place.repo) or (is_taken_again and place.repo in overview().deleted):
            return {"repo_deletion": overview().deleted[place.repo], "commit": None}
        if place.path and request.blueprint not in ("lineage", "comparing") and not is_committed(place):
            commit = ask(BlameAnswer, place, "blame")
            return {"repo_deletion": None, "commit": commit} if commit.commit else None
    return None


def _last_version(place: Place) -> DescribedVersion | None:
    """A dataset that was deleted, or is on another branch, is still somewhere."""
    with suppress(LakeError):
        return next((one for one in reversed(lineage.FamilyView(place).versions) if one.content_id), None)
    return None


def http_failure(error: HTTPException) -> tuple[str, int]:
    message, hint = {
        404: ("there is no page at this address", "an address looks like /files/REPO/@REF/PATH"),
        405: ("these pages are read-only", "each page gives the command for its action"),
        500: ("this page failed unexpectedly", "the terminal that runs `lakefuse ui` has the details"),
    }.get(error.code or 500, (error.description or "", ""))
    return render_template("error.html", title=error.name, message=message, hint=hint), error.code or 500
