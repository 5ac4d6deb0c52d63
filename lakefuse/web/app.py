"""The Flask application: its pages, and what it says when one fails."""

import errno
from pathlib import Path

from flask import Flask, render_template
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from lakefuse.errors import LakeError, MountError
from lakefuse.web import addresses, gate, text
from lakefuse.web.pages import commits, comparing, files, integrity, lineage, pipelines, provenance, repos

_FAILURES: dict[int | None, tuple[int, str]] = {
    errno.ENOENT: (404, "Not found"),
    errno.EACCES: (403, "You may not read this"),
    errno.EINVAL: (400, "That cannot be shown"),
}
_UNREADABLE = 500, "The lake could not be read"


def create_app(mountpoint: Path, token: str) -> Flask:
    app = Flask(__name__)
    app.config.update(MOUNTPOINT=mountpoint, TOKEN=token)
    app.wsgi_app = addresses.keeping_bytes(app.wsgi_app)  # type: ignore[method-assign,assignment]
    app.url_map.converters["place"] = addresses.PlaceConverter
    app.url_map.merge_slashes = False
    app.jinja_options = {
        "finalize": text.visible,
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(text.FILTERS)
    app.jinja_env.globals.update(at=addresses.at, link=addresses.link, here=addresses.here)
    app.jinja_env.globals.update(ref_choices=repos.ref_choices)
    app.before_request(gate.admit)
    app.after_request(gate.restrict)
    for module in (repos, files, commits, lineage, comparing, integrity, provenance, pipelines):
        app.register_blueprint(module.pages)
    app.register_error_handler(LakeError, _lake_failure)
    app.register_error_handler(HTTPException, _http_failure)
    return app


def _lake_failure(error: LakeError) -> tuple[str, int]:
    status, title = _FAILURES.get(error.errno, _UNREADABLE)
    if isinstance(error, MountError):
        status, title = 503, "The mount does not answer"
    said = {"title": title, "message": error.message, "hint": error.hint}
    return render_template("error.html", **said, is_damage=status == 500), status


def _http_failure(error: HTTPException) -> tuple[str, int]:
    message, hint = {
        404: ("there is no page at this address", "an address looks like /files/REPO/@REF/PATH"),
        405: ("these pages are read-only", "make changes through the mount"),
        500: ("this page failed unexpectedly", "the terminal that runs `lakefuse ui` has the details"),
    }.get(error.code or 500, (error.description or "", ""))
    return render_template("error.html", title=error.name, message=message, hint=hint), error.code or 500
