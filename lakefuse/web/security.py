"""Which requests are answered, and what a browser may do with the answers.

The token travels in every address and never in a cookie: browsers send a cookie to every port of a
host, and so to any other user's server on this machine.
"""

from hmac import compare_digest
from re import fullmatch

from flask import Response, current_app, render_template, request

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def check_request() -> tuple[str, int] | None:
    """A refusal, or None. Any port will do in the Host header, since an SSH tunnel may change it."""
    if not fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", request.headers.get("Host", "")):
        return _refusal("This server answers only to 127.0.0.1 and localhost")
    given = request.args.get("token", "").encode()
    if request.endpoint != "static" and not compare_digest(given, current_app.config["TOKEN"].encode()):
        return _refusal("This address lacks the right token")
    return None


def _refusal(title: str) -> tuple[str, int]:
    return render_template("refused.html", title=title), 403


def add_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response
