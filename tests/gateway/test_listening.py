"""The warning about an address that others can reach. The socket is a stand-in, so nothing is bound."""

from unittest import mock

import pytest

from tests.support.urls import command


@pytest.fixture
def start(work):
    """Runs the command up to where it would serve, and leaves this process as it was."""

    def bind(address, **_):
        return mock.Mock(getsockname=lambda: address)

    with (
        mock.patch("lakefuse.gateway.server.socket.create_server", bind),
        mock.patch("lakefuse.gateway.server.ssl"),
        mock.patch("lakefuse.gateway.server.GatewayServer.run"),
        mock.patch("lakefuse.platform.tuning.tune_process"),
        mock.patch("lakefuse.cli.gateway.signal"),
        mock.patch("logging.basicConfig"),
        mock.patch("logging.Logger.setLevel"),
    ):
        yield lambda *flags: command("gateway", "--json", *flags)


@pytest.mark.parametrize("address", ["0.0.0.0:9000", "[::]:9000", "192.0.2.1:9000"])
def test_it_warns_beyond_loopback_unless_it_has_tls(start, address):
    warning = f"warning: other machines can reach http://{address}, and without TLS they can read its traffic"
    assert start("--listen", address).stderr == f"{warning}\n"
    assert start("--listen", address, "--tls-cert", "cert.pem", "--tls-key", "key.pem").stderr == ""


@pytest.mark.parametrize("address", ["127.0.0.1:9000", "127.0.0.2:9000", "[::1]:9000", "localhost:9000"])
def test_it_does_not_warn_on_loopback(start, address):
    assert start("--listen", address).stderr == ""
