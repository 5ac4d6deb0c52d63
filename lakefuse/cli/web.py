"""The ui command."""

import signal
import sys
from contextlib import closing

import click

from lakefuse.cli.declare import PATH, command
from lakefuse.cli.output import print_answer, say
from lakefuse.session import call, locate_mountpoint


@command("ui", "lakefuse ui /mnt --port 8000\nlakefuse ui lakefuse:// --store s3://bucket/lake")
@click.argument("mountpoint", type=PATH)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="The default is any free port."
)
def ui(mountpoint: str, port: int, as_json: bool) -> None:
    """Serve a read-only web page over a lake. With no mount, give lakefuse:// as the MOUNTPOINT.

    It prints the address to open, and runs until you interrupt it. Only this machine can connect, and
    whoever has the address can read what you can.
    """
    from lakefuse.web.server import Server

    place = locate_mountpoint(mountpoint)
    call(place, "daemon")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with closing(Server(place.session, port)) as server:
        print_answer({"url": server.url}, server.url, as_json)
        if not as_json:
            say("Open this address in a browser. Press Ctrl-C to stop.")
        sys.stdout.flush()
        server.run()
