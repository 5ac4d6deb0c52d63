"""The gateway command."""

import json
import signal
import sys
from pathlib import Path

import click

from lakefuse.cli.declare import PATH, command, hooks_option, pairs, source_option
from lakefuse.cli.output import print_text, say
from lakefuse.errors import MissingExtra


def _address(_: click.Context, __: click.Parameter, given: str) -> tuple[str, int]:
    host, _colon, port = given.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise click.BadParameter(f"{given!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


@command("gateway", "lakefuse gateway s3://bucket/lake --keys keys.toml")
@click.argument("store", required=False)
@click.option(
    "--listen", default="127.0.0.1:0", metavar="HOST:PORT", callback=_address,
    help="The default is any free port on loopback.",
)  # fmt: skip
@click.option(
    "--keys",
    type=PATH,
    metavar="FILE",
    help="Access keys and their users. The default is one new key, for you.",
)
@click.option("--tls-cert", type=PATH, metavar="FILE", help="Serve HTTPS, with this certificate.")
@click.option("--tls-key", type=PATH, metavar="FILE", help="The certificate's private key.")
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@pairs("--bucket", "named", metavar="NAME=REPO/@REF", help="Add a bucket that is one ref.")
@click.option("--endpoint-url", metavar="URL", help="The store's own server, for one such as MinIO.")
@hooks_option
@source_option
def gateway(
    store: str | None, listen: tuple[str, int], keys: str | None, tls_cert: str | None, tls_key: str | None,
    read_only: bool, named: dict[str, str], as_json: bool, **settings: object,
) -> None:  # fmt: skip
    """Serve the lake to S3 clients.

    A bucket is a repo, and a key is REF/PATH, as in s3://hr/main/staff.parquet. Writes are shared staged
    changes. It prints its address, and runs until you interrupt it.
    """
    import logging
    from dataclasses import replace

    from lakefuse.history.store import read_format
    from lakefuse.lake.process_lakes import process_lake
    from lakefuse.platform.tuning import tune_process
    from lakefuse.session.urls import Direct
    from lakefuse.storage import open_storage

    try:
        from lakefuse.gateway.app import Gateway
        from lakefuse.gateway.buckets import Buckets
        from lakefuse.gateway.keys import new_key, read_keys
        from lakefuse.gateway.server import GatewayServer
    except ModuleNotFoundError:
        raise MissingExtra("gateway", "the S3 gateway") from None
    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("--tls-cert and --tls-key go together")
    own = None if keys is not None else new_key()
    known, buckets = {own.id: own} if own else read_keys(Path(keys or "")), Buckets(named)
    server = GatewayServer(*listen, tls_cert, tls_key)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("lakefuse").setLevel(logging.INFO)
    options = Direct.of(store, **settings).options
    read_format(open_storage(options.store, endpoint_url=options.endpoint_url), create=not read_only)
    # Jobs are told apart by their tokens, so this process is no job of its own.
    lake = process_lake(replace(options, read_only=read_only, provenance="off"))
    if server.is_exposed:
        say(f"warning: other machines can reach {server.url}, and without TLS they can read its traffic")
    if as_json:
        said = {"url": server.url, "access_key": own and own.id, "secret_key": own and own.secret}
        print_text(json.dumps(said))
    else:
        key = [f"access key  {own.id}", f"secret key  {own.secret}"] if own else []
        print_text("\n".join([f"endpoint    {server.url}", *key]))
        say("Give these to your S3 client. Press Ctrl-C to stop.")
    sys.stdout.flush()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    tune_process()
    server.run(Gateway(lake, known, buckets))
