"""The lake's repos, and each repo's branches and tags."""

from typing import NamedTuple

from flask import Blueprint, redirect, render_template, request
from werkzeug import Response

from lakefuse.errors import InvalidValue, LakeError
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.overview import RefSummary
from lakefuse.operations.review import Standings
from lakefuse.session import Place, ask
from lakefuse.web import paging
from lakefuse.web.addresses import at, link
from lakefuse.web.queries import commit_of, overview, refs_of

pages = Blueprint("repos", __name__)


class RepoCard(NamedTuple):
    name: str
    refs: list[RefSummary]
    latest: CommitInfo | None
    error: LakeError | None


@pages.get("/")
def lake() -> str:
    daemon = overview()
    page = paging.page_of([name for name in daemon.repos if _is_sought(name)])
    return render_template("repos.html", daemon=daemon, page=page, cards=list(map(_card, page.rows)))


def _is_sought(name: str) -> bool:
    return request.args.get("q", "").strip().casefold() in name.casefold()


def _card(name: str) -> RepoCard:
    """One repo that is private or damaged must not hide the others."""
    try:
        return RepoCard(name, refs_of(name), commit_of(at(name, "main")), None)
    except LakeError as error:
        return RepoCard(name, [], None, error)


@pages.get("/refs/<place:place>")
def refs(place: Place) -> str:
    kind = "tag" if request.args.get("kind") == "tag" else "branch"
    page = paging.page_of([ref for ref in refs_of(place.repo) if ref.kind == kind and _is_sought(ref.name)])
    heads = {ref.name: _head(at(place.repo, f"{ref.name}~0")) for ref in page.rows}
    found = ask(Standings, at(place.repo), "standings", only=list(heads) if kind == "branch" else []).refs
    standings = {one.name: one for one in found}
    return render_template(
        "refs.html", place=at(place.repo), kind=kind, page=page, heads=heads, standings=standings
    )


def _head(place: Place) -> CommitInfo | None:
    try:
        return commit_of(place)
    except LakeError:
        return None


def ref_choices(place: Place) -> list[RefSummary]:
    """For the menu of refs, which pages about a damaged repo do without."""
    try:
        return refs_of(place.repo)
    except LakeError:
        return []


@pages.get("/switch/<place:place>")
def switch(place: Place) -> Response:
    """Where the menu's form leads: the same path at a ref that was typed."""
    ref = request.args.get("ref", "").strip().removeprefix("@")
    if not ref or "/" in ref:
        raise InvalidValue(f"{ref!r} is not a ref", hint="give a branch, a tag, a commit id or main~1")
    view = request.args.get("view", "")
    known = view in ("commits.history", "commits.blame", "review.review", "metrics.metrics", "stale.stale")
    return redirect(link(view if known else "files.files", place._replace(ref=ref)))
