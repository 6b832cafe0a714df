"""A loopback TCP proxy in front of a test's Redis, which can lose a reply."""

import asyncio
from contextlib import asynccontextmanager, suppress

from support.servers import HOST


class Proxy:
    def __init__(self, port):
        self.port = port
        """Where new connections go. Change it to fail over."""
        self.url = None
        self.lost_replies = 0
        self._marker = None
        self._meanwhile = None
        self._connections = set()

    def lose_reply_to(self, marker, meanwhile=None):
        """Let Redis run the next request that holds `marker`, then cut the connection.

        `meanwhile` is awaited before the client finds out.
        """
        self._marker, self._meanwhile = marker, meanwhile

    async def _serve(self, client_reader, client_writer):
        self._connections.add(asyncio.current_task())
        doomed = False

        async def requests(server_writer):
            nonlocal doomed
            with suppress(OSError):
                while data := await client_reader.read(1 << 20):
                    doomed = doomed or bool(self._marker and self._marker in data)
                    server_writer.write(data)
            server_writer.close()

        with suppress(OSError, asyncio.CancelledError):
            server_reader, server_writer = await asyncio.open_connection(HOST, self.port)
            forwarding = asyncio.create_task(requests(server_writer))
            try:
                while data := await server_reader.read(1 << 20):
                    if doomed and not data.startswith(b"-"):
                        self._marker = None
                        self.lost_replies += 1
                        if self._meanwhile:
                            await self._meanwhile()
                        break
                    doomed = False
                    client_writer.write(data)
            finally:
                forwarding.cancel()
                server_writer.close()
        client_writer.close()


@asynccontextmanager
async def proxy_to(redis_server):
    proxy = Proxy(redis_server.port)
    listener = await asyncio.start_server(proxy._serve, HOST, 0)
    proxy.url = f"redis://{HOST}:{listener.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        listener.close()
        for connection in proxy._connections:
            connection.cancel()
        await asyncio.gather(*proxy._connections, return_exceptions=True)
