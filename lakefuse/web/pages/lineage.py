"""A dataset's family tree, beside its history."""

from collections.abc import Sequence

from flask import Blueprint, render_template, request

from lakefuse.errors import NotFound
from lakefuse.lineage.listing import DescribedVersion, Lineage
from lakefuse.session import Place, ask
from lakefuse.web import paging
from lakefuse.web.addresses import in_a_ref
from lakefuse.web.drawing.layout import Drawing, lay_out
from lakefuse.web.queries import commit_of

pages = Blueprint("lineage", __name__)

_PATIENT_SECONDS = 4
"""To spend on describing versions, each time that the page asks for more. At first it shows those known."""


class FamilyView:
    def __init__(self, place: Place, wait: float = 0) -> None:
        # A tree spans all refs, but the links around it lead to this one, so it must exist.
        commit_of(place)
        self.versions = ask(Lineage, place, "lineage", wait=wait).versions
        self._labelled = {version.label: version for version in self.versions}

    def named(self, argument: str) -> DescribedVersion | None:
        """The version that an argument of the address names, if it is given."""
        label = request.args.get(argument)
        if label and label not in self._labelled:
            raise NotFound(f"this dataset has no version {label!r}", hint="choose one in its family tree")
        return self._labelled.get(label or "")

    def parents(self, version: DescribedVersion) -> list[DescribedVersion]:
        return [self._labelled[label] for label in version.parents if label in self._labelled]

    def history(self, version: DescribedVersion) -> list[DescribedVersion]:
        """The version and all that it came from, oldest first."""
        wanted, found = {version.label}, []
        for one in reversed(self.versions):
            if one.label in wanted:
                wanted.update(one.parents)
                found.append(one)
        return found[::-1]

    def around(self, version: DescribedVersion | None) -> list[DescribedVersion]:
        """A page's worth to draw: the latest, or those that lead up to an older version and a few after."""
        end = len(self.versions)
        if version is not None and self.versions.index(version) < end - paging.SIZE:
            end = max(self.versions.index(version) + 5, paging.SIZE)
        return self.versions[max(end - paging.SIZE, 0) : end]


def tree(versions: Sequence[DescribedVersion]) -> Drawing[str]:
    sizes = {version.label: (max(62, 26 + 9 * len(version.label)), 32) for version in versions}
    links = ((parent, one.label) for one in versions for parent in one.parents if parent in sizes)
    return lay_out(sizes, links, across=False)


@pages.get("/lineage/<place:place>")
def lineage(place: Place) -> str:
    place = in_a_ref(place)
    family = FamilyView(place, _PATIENT_SECONDS if "patient" in request.args else 0)
    selected, sought = family.named("version"), request.args.get("q", "").strip()
    history = family.history(selected) if selected else family.versions
    page = paging.page_of([version for version in reversed(history) if version.matches(sought)])
    drawn = family.around(page.rows[0] if page.rows else selected)
    # A search depends on every description, and a list only on those of its own page.
    waiting = sum(not version.described for version in (history if sought else page.rows))
    return render_template(
        "lineage.html", place=place, family=family, selected=selected, page=page, drawn=drawn,
        tree=tree(drawn), waiting=waiting, lit={version.label for version in history} if selected else None,
    )  # fmt: skip
