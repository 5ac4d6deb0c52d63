"""The values of one JSON or YAML file on every branch, side by side."""

from contextlib import suppress
from typing import Any, NamedTuple

from flask import Blueprint, redirect, render_template, request
from werkzeug import Response

from lakefuse.errors import AccessDenied, InvalidValue, LakeError, NotFound
from lakefuse.names import path_from_json, show_path
from lakefuse.operations.browsing import DirectoryPage
from lakefuse.session import Place, ask
from lakefuse.session.documents import is_document
from lakefuse.session.metrics import values_of
from lakefuse.tables.errors import reading
from lakefuse.web import paging
from lakefuse.web.addresses import at, in_a_ref, link
from lakefuse.web.queries import look_at, refs_of

pages = Blueprint("metrics", __name__)

_COLUMNS = 40
_BRANCHES_SEARCHED = 20
_USUAL_DIRECTORIES = b"", b"metrics", b"results"


class MetricsRow(NamedTuple):
    ref: str
    values: dict[str, Any]
    error: LakeError | None = None


@pages.get("/metrics/<place:place>")
def metrics(place: Place) -> str | Response:
    """The ref in the address is the one that the others are measured against."""
    place = in_a_ref(place)
    if typed := request.args.get("path", "").strip():
        return redirect(link("metrics.metrics", at(place.repo, place.ref, typed)))
    look_at(place.whole_ref)
    branches = [ref.name for ref in refs_of(place.repo) if ref.kind == "branch"]
    if not place.path:
        return render_template("metrics.html", place=place, documents=_documents(place, branches))
    if not is_document(show_path(place.path)):
        raise InvalidValue(
            f"{show_path(place.path)} is not a JSON or YAML file", hint="give a .json, .yaml or .yml file"
        )
    sought = request.args.get("q", "").strip().casefold()
    names = dict.fromkeys([place.ref, *(name for name in branches if sought in name.casefold())])
    rows = [row for name in names if (row := _row(place._replace(ref=name)))]
    baseline = rows[0].values if rows and rows[0].ref == place.ref else {}
    lacking = len(names) - len(rows)
    # A branch that is about something else has the file too, as it was when the branch was made.
    same = {row.ref for row in rows[1:] if baseline and row.values == baseline and not sought}
    rows = [row for row in rows if row.ref not in same or "all" in request.args]
    keys = list({key: None for row in rows for key in row.values})
    if (order := request.args.get("sort")) in keys:
        holding = [row for row in rows if row.values.get(order) is not None]
        holding.sort(key=lambda row: _rank(row.values[order]), reverse="rising" not in request.args)
        rows = holding + [row for row in rows if row.values.get(order) is None]
    return render_template(
        "metrics.html", place=place, page=paging.page_of(rows), baseline=baseline, change=_change,
        columns=paging.page_of(keys, "columns", _COLUMNS), lacking=lacking, same=len(same),
    )  # fmt: skip


def _documents(place: Place, branches: list[str]) -> list[bytes]:
    """Where experiments usually leave them. Any other can be typed, or reached from its preview."""
    found = set()
    for ref in branches[:_BRANCHES_SEARCHED]:
        for directory in _USUAL_DIRECTORIES:
            with suppress(LakeError):
                listing = ask(
                    DirectoryPage, at(place.repo, ref, directory), "browse", limit=200, names_only=True
                )
                found |= {
                    one.path for one in listing.children if one.kind == "file" and is_document(one.path)
                }
    return sorted(map(path_from_json, found))[: paging.SIZE]


def _row(place: Place) -> MetricsRow | None:
    try:
        listing = look_at(place)
        if listing.item.kind != "file":
            return None
        with reading(show_path(place.path)):
            return MetricsRow(place.ref, values_of(place._replace(ref=listing.commit), show_path(place.path)))
    except (NotFound, AccessDenied):
        return None
    except LakeError as error:
        return MetricsRow(place.ref, {}, error)


def _is_number(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**1000)


def _rank(value: Any) -> tuple[bool, float, str]:
    return (True, value, "") if _is_number(value) else (False, 0, str(value))


def _change(value: Any, baseline: Any) -> str:
    """Empty unless both are numbers, and differ."""
    if not (_is_number(value) and _is_number(baseline)) or value == baseline:
        return ""
    difference = value - baseline
    return f"{difference:+,}" if isinstance(difference, int) else f"{difference:+.4g}"
