"""Checking a dataset against its anchor. The anchor is the server's own: no address can name another."""

import re
from contextlib import suppress

from flask import Blueprint, Response, render_template, request

from lakefuse import integrity
from lakefuse.errors import LakeError
from lakefuse.operations.lineage.family import Canonical
from lakefuse.session import Place, ask
from lakefuse.web.addresses import in_a_ref
from lakefuse.web.pages.files import attachment
from lakefuse.web.text import base_name

pages = Blueprint("integrity", __name__)


@pages.get("/integrity/<place:place>")
def check(place: Place) -> str:
    """It must work on a store so damaged that the mount can tell nothing of the dataset."""
    place, report, canonical = in_a_ref(place), None, None
    if "check" in request.args:
        report = integrity.verify(place)
        with suppress(LakeError):
            canonical = ask(Canonical, place, "canonical")
    return render_template(
        "integrity.html", place=place, report=report, canonical=canonical, without_keys=_without_keys
    )


def _without_keys(text: str) -> str:
    """A node's URL often holds an API key, and these pages end up in screenshots."""
    return re.sub(r"(https?://)(?:[^\s/@]*@)?([^\s/?#]+)[^\s#]*", r"\1\2", text)


@pages.get("/canonical/<place:place>")
def canonical(place: Place) -> Response:
    form = ask(Canonical, in_a_ref(place), "canonical").canonical
    return attachment(form.encode(), f"{base_name(place.path) if place.path else place.repo}.lineage.json")
