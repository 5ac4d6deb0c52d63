"""Serving the pages on loopback."""

import logging
import secrets

from waitress.server import create_server  # type: ignore[import-untyped]

from lakefuse.errors import Busy
from lakefuse.session.places import Session
from lakefuse.web.app import create_app

_HOST = "127.0.0.1"


class Server:
    """It listens from the start, so `url` works as soon as it is known."""

    def __init__(self, session: Session, port: int) -> None:
        token = secrets.token_urlsafe(24)
        app = create_app(session, token)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        try:
            self._server = create_server(
                app, host=_HOST, port=port, threads=8, ident="lakefuse", max_request_body_size=4096
            )
        except OSError as error:
            raise Busy(
                f"cannot listen on port {port}: {error.strerror}",
                hint="choose another, or leave out --port to get a free one",
            ) from None
        self.url = f"http://{_HOST}:{self._server.effective_port}/?token={token}"

    def run(self) -> None:
        """Returns on KeyboardInterrupt or SystemExit."""
        self._server.run()

    def close(self) -> None:
        self._server.close()
