"""Where a repo's stored bytes go."""

from flask import Blueprint, render_template

from lakefuse.operations.upkeep.usage import Usage
from lakefuse.session import Place, ask
from lakefuse.web.addresses import at
from lakefuse.web.waiting import Pending

pages = Blueprint("space", __name__)


@pages.get("/space/<place:place>")
def space(place: Place) -> str:
    repo = at(place.repo)
    usage = Pending(repo, lambda: ask(Usage, repo, "usage")).answer()
    return render_template("space.html", place=repo, usage=usage)
