"""Two versions of a dataset, compared as tables where they are tables, and else as files."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

import msgspec
from flask import Blueprint, render_template, request

from lakefuse import tables
from lakefuse.errors import LakeError, MissingExtra, NotFound
from lakefuse.lineage.listing import DescribedVersion
from lakefuse.names import path_from_json
from lakefuse.operations.lineage.family import CommitIds
from lakefuse.operations.queries import BlameAnswer
from lakefuse.session import Place, ask
from lakefuse.session.patches import Patch, patches
from lakefuse.session.tables import settings_at, tables_of_versions
from lakefuse.tables.source import log_format
from lakefuse.web import paging
from lakefuse.web.addresses import in_a_ref
from lakefuse.web.pages.lineage import FamilyView, tree
from lakefuse.web.queries import changes, commit_of, differences, look_at, table_slots

pages = Blueprint("comparing", __name__)

_SAMPLE = 1000
"""Changed files by which to tell whether a directory is one table."""


@dataclass
class ComparedVersions:
    comparison: tables.Comparison | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """Those that can be in the key, each with a spelling that survives a form."""
    is_declared: bool = False
    """Whether the settings give its key."""
    is_directory: bool = False
    listed: str = ""
    """What the page holds: "cells", "rows", "files" or "patch"."""
    patch: Patch | None = None
    page: paging.Page[object] | None = None
    error: LakeError | None = None


@pages.get("/compare/<place:place>")
def compare(place: Place) -> tuple[str, int]:
    place = in_a_ref(place)
    family = FamilyView(place)
    old, new = family.named("old"), family.named("new")
    if old is None:
        old, new = _latest_change(family, new, place)
    outcome = ComparedVersions()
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
    family: FamilyView, wanted: DescribedVersion | None, place: Place
) -> tuple[DescribedVersion | None, DescribedVersion | None]:
    """The ref's own comes before that of other branches."""
    for version in [wanted] if wanted else reversed([*family.versions, *_history_at(place, family)]):
        if (parents := family.parents(version)) and version.content_id and parents[0].content_id:
            return parents[0], version
    return wanted, None


def _history_at(place: Place, family: FamilyView) -> list[DescribedVersion]:
    with suppress(NotFound):
        commit = ask(BlameAnswer, place._replace(ref=commit_of(place).commit or ""), "blame").commit
        return next((family.history(one) for one in family.versions if one.commit == commit), [])
    return []


def _compare(place: Place, old: DescribedVersion, new: DescribedVersion, outcome: ComparedVersions) -> None:
    """Fills in the outcome step by step, so that a key or a form which fails can still be changed."""
    fixed, form = place._replace(ref=new.commit), request.args.get("as")
    outcome.is_directory = bool(new.content_id) and look_at(fixed).item.kind == "directory"
    if form == "table" or (request.args.get("key") and not form):
        return _compare_tables(place, old, new, outcome)
    if form != "files" and (
        _changed_as_a_table(fixed, old.commit) if outcome.is_directory else _is_table_file(place)
    ):
        with suppress(tables.NotATable, MissingExtra):
            return _compare_tables(place, old, new, outcome)
    page = changes(fixed, old.commit)
    outcome.columns, outcome.listed, outcome.page = {}, "files", page
    if not outcome.is_directory and [path_from_json(one.path) for one in page.rows] == [place.path]:
        # It refuses versions whose content is gone, and says why.
        ask(CommitIds, place, "versions", labels=[one.label for one in (old, new) if one.content_id])
        with table_slots:
            found = patches(place._replace(ref=old.commit), fixed, msgspec.to_builtins(page.rows))
            outcome.listed, outcome.patch = "patch", next(found)
    return None


def _is_table_file(place: Place) -> bool:
    """By its name or the settings. Its bytes cannot tell, since prose has commas too."""
    name = os.fsdecode(place.path)
    return tables.is_table_name(name) or tables.is_piece_name(name) or bool(settings_at(place).key)


def _changed_as_a_table(directory: Place, since: str) -> bool:
    """Comparing anything else as one table would mix its tables, and hide changes to its other files."""
    first = differences(directory, since, 0, _SAMPLE)
    below = [os.fsdecode(path_from_json(one.path)[len(directory.path) + 1 :]) for one in first]
    return bool(directory.path) and (any(map(log_format, below)) or all(map(tables.belongs_in_table, below)))


def _compare_tables(
    place: Place, old: DescribedVersion, new: DescribedVersion, outcome: ComparedVersions
) -> None:
    key = [unquote(name) for name in request.args.getlist("key")]
    with table_slots:
        before, after = tables_of_versions(place, old.label, new.label)
        outcome.columns = {name: quote(name) for name in tables.preview(after, limit=1).columns}
        outcome.is_declared = bool(after.key)
        found = tables.compare(before, after, key=key or None, limit=paging.SIZE, offset=paging.offset())
    outcome.comparison, summary = found, found.summary
    rows = summary.rows_added + summary.rows_removed
    if request.args.get("show") == "rows" or (rows and not summary.values_changed):
        outcome.listed, outcome.page = "rows", paging.part_of(found.rows, rows)
    else:
        outcome.listed, outcome.page = "cells", paging.part_of(found.cells, summary.values_changed)
