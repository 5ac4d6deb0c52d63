"""A TCP relay that delays each request, as distance to a store does. It runs in a process of its own."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.support.servers import Store

DELAY = 0.02


@contextmanager
def delayed(store: Store) -> Iterator[Store]:
    command = [sys.executable, "-m", "benchmarks.support.latency", str(urlsplit(store.endpoint).port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as relay:
        try:
            yield store.through(f"http://127.0.0.1:{int(relay.stdout.readline())}")
        finally:
            relay.kill()


async def _relay(port: int) -> None:
    async def connect(client_in: asyncio.StreamReader, client_out: asyncio.StreamWriter) -> None:
        server_in, server_out = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        answered = True

        async def pump(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
            nonlocal answered
            with suppress(ConnectionError):
                while data := await source.read(1 << 20):
                    # The first bytes from the client after an answer start a request.
                    starts_request, answered = answered and source is client_in, source is server_in
                    if starts_request:
                        await asyncio.sleep(DELAY)
                    target.write(data)
                    await target.drain()
            target.close()

        await asyncio.gather(pump(client_in, server_out), pump(server_in, client_out))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_relay(int(sys.argv[1])))
