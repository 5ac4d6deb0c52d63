"""Two versions of a dataset, compared as tables where they are tables, and else as files."""

from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from flask import Blueprint, render_template, request

from lakefuse import tables
from lakefuse.client import Place
from lakefuse.client.tables import tables_of_versions
from lakefuse.errors import LakeError
from lakefuse.lineage.family.listing import DescribedVersion
from lakefuse.web import paging
from lakefuse.web.addresses import in_a_ref
from lakefuse.web.asking import changes, table_slots
from lakefuse.web.pages.lineage import Family, tree

pages = Blueprint("comparing", __name__)


@dataclass
class Outcome:
    comparison: tables.Comparison | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """Those that can be in the key, each with a spelling that survives a form."""
    listed: str = ""
    """What the page holds: "cells", "rows" or "files"."""
    page: paging.Page[object] | None = None
    error: LakeError | None = None


@pages.get("/compare/<place:place>")
def compare(place: Place) -> tuple[str, int]:
    place = in_a_ref(place)
    family = Family(place)
    old, new = family.named("old"), family.named("new")
    if old is None:
        old, new = _latest_change(family, new)
    outcome = Outcome()
    if old and new:
        try:
            _compare(place, old, new, outcome)
        except LakeError as error:
            outcome.error = error
    drawn = family.around(new or old)
    page = render_template(
        "compare.html", place=place, family=family, old=old, new=new, outcome=outcome, drawn=drawn,
        tree=tree(drawn),
    )  # fmt: skip
    return page, 422 if outcome.error else 200


def _latest_change(
    family: Family, wanted: DescribedVersion | None
) -> tuple[DescribedVersion | None, DescribedVersion | None]:
    for version in [wanted] if wanted else reversed(family.versions):
        if (parents := family.parents(version)) and version.content_id and parents[0].content_id:
            return parents[0], version
    return wanted, None


def _compare(place: Place, old: DescribedVersion, new: DescribedVersion, outcome: Outcome) -> None:
    """Fills in the outcome step by step, so that a key which fails can still be changed."""
    key = [unquote(name) for name in request.args.getlist("key")]
    try:
        if not place.path:
            raise tables.NotATable("a whole repo is compared by its files")
        with table_slots:
            before, after = tables_of_versions(place, old.label, new.label)
            outcome.columns = {name: quote(name) for name in tables.preview(after, limit=1).columns}
            found = tables.compare(before, after, key=key or None, limit=paging.SIZE, offset=paging.offset())
    except tables.NotATable:
        outcome.listed, outcome.page = "files", changes(place._replace(ref=new.commit), old.commit)
        return
    outcome.comparison, summary = found, found.summary
    rows = summary.rows_added + summary.rows_removed
    if request.args.get("show") == "rows" or (rows and not summary.values_changed):
        outcome.listed, outcome.page = "rows", paging.part_of(found.rows, rows)
    else:
        outcome.listed, outcome.page = "cells", paging.part_of(found.cells, summary.values_changed)
