"""Addresses are /VIEW/REPO/@REF/PATH, as in the mount, with a path's bytes percent-encoded."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlencode
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import current_app, request, url_for
from werkzeug.routing import BaseConverter, ValidationError

from lakefuse.errors import InvalidName
from lakefuse.names import check_name, path_from_json, split_path
from lakefuse.session import Place

_SAFE = "/@=,:+"


def keeping_bytes(app: WSGIApplication) -> WSGIApplication:
    """Encodes the path again, because routing would replace bytes that are not UTF-8."""

    def wrapped(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ["PATH_INFO"] = quote(environ["PATH_INFO"].encode("latin-1"), safe=_SAFE)
        return app(environ, start_response)

    return wrapped


class PlaceConverter(BaseConverter):
    regex = ".+"
    part_isolating = False

    def to_python(self, value: str) -> Place:
        try:
            repo, ref, *names = [*split_path(unquote_to_bytes(value)), b"", b""]
            place = at(check_name(repo.decode(), "repo"), ref[1:].decode(), b"/".join(filter(None, names)))
        except (InvalidName, UnicodeError):
            raise ValidationError from None
        if ref and not (ref.startswith(b"@") and place.ref):
            raise ValidationError
        return place

    def to_url(self, value: Place) -> str:
        parts = value.repo.encode(), value.ref and f"@{value.ref}".encode(), value.path
        return "/".join(quote(part, safe=_SAFE) for part in parts if part)


def at(repo: str = "", ref: str = "", path: bytes | str = b"") -> Place:
    """A place in this server's lake. A path given as text is in its JSON spelling."""
    raw = path_from_json(path) if isinstance(path, str) else path
    return Place(current_app.config["LAKE"], repo, ref, raw)


def in_a_ref(place: Place) -> Place:
    return place if place.ref else place._replace(ref="main")


def link(view: str, place: Place | None = None, **query: Any) -> str:
    return url_for(view, place=place, **query, token=current_app.config["TOKEN"])


def here(**changes: object) -> str:
    """This page's address with some of its query changed. A false value is left out."""
    query: dict[str, object] = {**request.args.to_dict(flat=False), **changes}
    query["token"] = query.pop("token")
    return f"{request.path}?{urlencode({name: value for name, value in query.items() if value}, doseq=True)}"
