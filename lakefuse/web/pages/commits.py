"""The commit graph, single commits, and blame."""

from flask import Blueprint, render_template, request

from lakefuse.errors import AccessDenied, NotFound
from lakefuse.operations.browsing import Graph
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.queries import BlameAnswer
from lakefuse.session import Place, ask
from lakefuse.web import paging
from lakefuse.web.addresses import in_a_ref
from lakefuse.web.drawing import lanes
from lakefuse.web.queries import changes, commit_of, is_committed, look_at

pages = Blueprint("commits", __name__)

_COUNT_SECONDS = 0.25
_MOST_LANES = 24


@pages.get("/history/<place:place>")
def history(place: Place) -> str:
    sought, seconds = request.args.get("q", "").strip(), 60 if "patient" in request.args else _COUNT_SECONDS
    graph = ask(
        Graph, place, "commit_graph", offset=paging.offset(), limit=paging.SIZE, search=sought,
        count_seconds=seconds,
    )  # fmt: skip
    # A path's history and a search skip commits, so parents would lead nowhere.
    joined = () if place.path or sought else ((one.commit or "", one.parents) for one in graph.commits)
    rows = [row.folded(_MOST_LANES) for row in lanes.rows(joined, graph.awaited)]
    page = paging.Page(graph.commits, paging.offset(), graph.more, graph.total)
    return render_template("history.html", place=place, page=page, graph=graph, lanes=rows)


@pages.get("/commit/<place:place>")
def commit(place: Place) -> str:
    """A path in the address is the one that the reader came for."""
    info = commit_of(in_a_ref(place))
    place = place._replace(ref=info.commit or "")
    page = changes(place.whole_ref, info.parents[0]) if info.parents else paging.page_of([])
    return render_template("commit.html", place=place, commit=info, page=page, before=_before(place, info))


@pages.get("/blame/<place:place>")
def blame(place: Place) -> str:
    place = in_a_ref(place)
    found = ask(BlameAnswer, place, "blame")
    before, is_gone = _before(place, found), not is_committed(place)
    return render_template("blame.html", place=place, commit=found, before=before, is_gone=is_gone)


def _before(place: Place, info: CommitInfo) -> Place | None:
    """The path in the commit's first parent, or else the nearest directory that was there."""
    if not info.parents:
        return None
    place = place._replace(ref=info.parents[0])
    while place.path:
        try:
            look_at(place)
            break
        except (NotFound, AccessDenied):
            place = place._replace(path=place.path.rpartition(b"/")[0])
    return place
