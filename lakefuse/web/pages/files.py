"""Directories, previews and downloads.

Bytes are read only at a commit id, at a path that the lake has found there without following a
symlink. A commit never changes, so nothing can put a link in the way afterwards.
"""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from flask import Blueprint, Response, render_template, request

from lakefuse import tables
from lakefuse.errors import InvalidName, InvalidValue
from lakefuse.names import is_within, path_from_json, show_path
from lakefuse.operations.browsing import DirectoryPage, Item
from lakefuse.operations.queries import BlameAnswer, Status
from lakefuse.session import Place, ask
from lakefuse.session.documents import is_document
from lakefuse.session.tables import settings_at, table_at
from lakefuse.tables.errors import reading
from lakefuse.text import decode
from lakefuse.web import paging
from lakefuse.web.addresses import at, in_a_ref
from lakefuse.web.queries import look_at, table_slots
from lakefuse.web.text import base_name

pages = Blueprint("files", __name__)

_ENTRIES = 100
_TEXT_BYTES = 128 << 10
_IMAGE_BYTES = 32 << 20
_IMAGES = (b".png", b".jpg", b".jpeg", b".gif", b".webp")
_TEXT_TABLES = (b".csv", b".tsv", b".tab", b".jsonl", b".ndjson")


class TextPreview(NamedTuple):
    lines: list[str]
    is_cut: bool


@pages.get("/files/<place:place>")
def files(place: Place) -> str:
    place, sought = in_a_ref(place), request.args.get("q", "").strip()
    listing = ask(DirectoryPage, place, "browse", offset=paging.offset(), limit=_ENTRIES, search=sought)
    fixed, item, form = place._replace(ref=listing.commit), listing.item, request.args.get("as")
    shown: dict[str, Any] = {"place": place, "fixed": fixed, "listing": listing}
    shown["latest"] = ask(BlameAnswer, fixed, "blame")
    if item.kind == "directory" and form != "table":
        page = paging.Page(listing.children, paging.offset(), listing.more, listing.total, _ENTRIES)
        return render_template("directory.html", **shown, page=page)
    shown |= {"table": None, "text": None, "error": None, "is_image": False}
    if item.kind == "symlink":
        return render_template("file.html", **shown, leads_to=_target(place, item))
    if form == "table" or (form != "text" and tables.is_table_name(item.path)):
        try:
            shown["table"] = table = _preview(fixed)
            shown["page"] = paging.Page(table.rows, paging.offset(), table.more)
        except tables.TableError as error:
            shown["error"] = error
    shown["has_source"] = place.path.lower().endswith(_TEXT_TABLES)
    shown["is_document"] = is_document(item.path)
    if item.kind == "file" and shown["table"] is None:
        shown["is_image"] = place.path.lower().endswith(_IMAGES) and 0 < (item.size or 0) <= _IMAGE_BYTES
        shown["text"] = _text(fixed)
    return render_template("file.html", **shown)


def _preview(fixed: Place) -> tables.RowPage:
    with table_slots:
        table = table_at(fixed, name=show_path(fixed.path), follow_links=False)
        return tables.preview(table, limit=paging.SIZE, offset=paging.offset())


def _text(fixed: Place) -> TextPreview | None:
    """The start of a file, unless it is binary."""
    with reading(show_path(fixed.path)), fixed.open() as file:
        start = file.read(_TEXT_BYTES + 1)
    is_cut = len(start) > _TEXT_BYTES
    text = decode(start, settings_at(fixed).options.encoding, is_cut=is_cut)
    if text is None:
        return None
    return TextPreview(text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else [], is_cut)


def _target(place: Place, item: Item) -> Place | None:
    """Where a symlink leads, going by its text alone, if that is within its own ref."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(item.path), item.target or ""))
    with suppress(InvalidName):
        return None if path.startswith("/") else at(place.repo, place.ref, path)
    return None


@pages.get("/staged/<place:place>")
def staged(place: Place) -> str:
    place = in_a_ref(place)
    everything = ask(Status, place.whole_ref, "status").changes
    below = [one for one in everything if is_within(path_from_json(one.path), place.path)]
    return render_template("staged.html", place=place, page=paging.page_of(below), total=len(everything))


@pages.get("/download/<place:place>")
def download(place: Place) -> Response:
    listing = look_at(in_a_ref(place))
    if listing.item.kind != "file":
        raise InvalidValue(
            f"{show_path(place.path)} is a {listing.item.kind}", hint="only files can be downloaded"
        )
    blocks = _blocks(place._replace(ref=listing.commit))
    # The first block is empty. Asking for it now turns a refusal into a page, not a broken download.
    next(blocks)
    response = attachment(blocks, base_name(place.path))
    response.content_length = listing.item.size or 0
    return response


def _blocks(fixed: Place) -> Iterator[bytes]:
    with reading(show_path(fixed.path)), fixed.open() as file:
        block = file.read(1 << 20)
        yield b""
        while block:
            yield block
            block = file.read(1 << 20)


def attachment(body: bytes | Iterator[bytes], name: str) -> Response:
    """Whatever it holds, a browser saves it and never runs it."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(body, headers=headers, content_type="application/octet-stream")
