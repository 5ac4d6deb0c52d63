"""The Flask application: its pages, and what their templates may use."""

from flask import Flask
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from lakefuse.errors import LakeError
from lakefuse.session.places import Session
from lakefuse.web import addresses, commands, failures, paging, queries, security, text
from lakefuse.web.pages import (
    cells,
    commits,
    comparing,
    files,
    integrity,
    lineage,
    metrics,
    pipelines,
    provenance,
    repos,
    review,
    space,
    stale,
)


def create_app(session: Session, token: str) -> Flask:
    app = Flask(__name__)
    app.config.update(LAKE=session, TOKEN=token)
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
    app.jinja_env.globals.update(
        at=addresses.at, link=addresses.link, here=addresses.here, page_of=paging.page_of
    )
    app.jinja_env.globals.update(ref_choices=repos.ref_choices, is_deleted=queries.is_deleted)
    app.jinja_env.globals.update(command_line=commands.command_line, in_a_mount=commands.in_a_mount)
    app.before_request(security.check_request)
    app.after_request(security.add_headers)
    about_repos = repos, files, cells, commits, review, metrics, space, stale
    for module in (*about_repos, lineage, comparing, integrity, provenance, pipelines):
        app.register_blueprint(module.pages)
    app.register_error_handler(LakeError, failures.lake_failure)
    app.register_error_handler(HTTPException, failures.http_failure)
    return app
