"""Who last changed a row or a cell. The address gives it by its position in a preview."""

from dataclasses import replace
from urllib.parse import quote, unquote

from flask import Blueprint, render_template, request

from lakefuse import tables
from lakefuse.errors import NotFound
from lakefuse.names import show_path
from lakefuse.session import Place
from lakefuse.session.tables import RowCommit, blame_row, log_row, table_at
from lakefuse.web import paging
from lakefuse.web.addresses import in_a_ref
from lakefuse.web.queries import commit_of, look_at, table_slots

pages = Blueprint("cells", __name__)


@pages.get("/cell/<place:place>")
def cell(place: Place) -> tuple[str, int]:
    """`at` is the commit of the preview, since a later one may have another row at that position."""
    place, position = in_a_ref(place), paging.number("column")
    fixed = place._replace(ref=look_at(place._replace(ref=request.args.get("at") or place.ref)).commit)
    changes: list[RowCommit] = []
    notes, error = [], None
    with table_slots:
        table = table_at(fixed, name=show_path(place.path), follow_links=False)
        row = _row(table, paging.number("row"), position)
        column = list(row)[position - 1] if position else None
        chosen = [unquote(name) for name in request.args.getlist("key")] or list(table.key)
        names = chosen or _guessed_key(table) or [name for name in row if name != column] or list(row)
        key = {name: row.get(name) or "" for name in names}
        try:
            if "log" in request.args:
                log = log_row(fixed, key, column, limit=paging.SIZE)
                changes, notes = log.commits, log.notes
            else:
                found = blame_row(fixed, key, column)
                changes, notes = [found], found.notes
        except tables.TableError as refusal:
            error = refusal
    flags = [word for name, value in key.items() for word in ("--row", f"{name}={value}")]
    page = render_template(
        "cell.html", place=place, row=row, column=column, key=key, is_guessed=not chosen, changes=changes,
        fixed=fixed, is_behind=commit_of(place).commit != fixed.ref, notes=notes, error=error,
        spellings={name: quote(name) for name in row},
        flags=flags if column is None else [*flags, "--column", column],
    )  # fmt: skip
    return page, 422 if error else 200


def _row(table: tables.Table, number: int, column: int) -> dict[str, str | None]:
    found = tables.preview(table, limit=1, offset=max(number - 1, 0))
    if not number or not found.rows or column > len(found.columns):
        raise NotFound(f"{table.name} has no such row or column", hint="select a cell in its preview")
    return dict(zip(found.columns, found.rows[0], strict=True))


def _guessed_key(table: tables.Table) -> tuple[str, ...]:
    """As `compare` would guess it. With content ids, that would skip the files for being the same."""
    unnamed = replace(table, parts=tuple(replace(part, content_id=None) for part in table.parts))
    return tables.compare(unnamed, unnamed, limit=0).key
