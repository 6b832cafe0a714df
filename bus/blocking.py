"""Waiting on many streams, when a Cluster wants a blocked read for each."""

import asyncio
import contextvars
from collections.abc import Sequence

from .server import Server, together

BLOCK_MS = 1000

_ENTRIES = 2
"""Enough to tell a lone entry from a backlog. `COUNT` knows nothing of their sizes."""

After = tuple[tuple[str, str], ...]
"""Streams that one command may name, each with the last entry seen."""


class BlockedReads:
    """To cancel a read costs its connection, so those that have not ended serve the next wait."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._standing: dict[After, asyncio.Task[list]] = {}

    async def read(self, groups: Sequence[After]) -> list:
        """The next entries of each stream that has any now, as `XREAD` gives them."""
        replies = await together(self._xread(group) for group in groups)
        return [stream for reply in replies for stream in reply]

    async def wait(self, groups: Sequence[After]) -> list:
        """The next entries of at least one stream, or nothing after `BLOCK_MS`."""
        if len(groups) == 1:
            return await self._xread(groups[0], "BLOCK", BLOCK_MS)
        loop = asyncio.get_running_loop()
        deadline = loop.time() + BLOCK_MS / 1000
        while (left := deadline - loop.time()) > 0:
            reads = [self._standing.get(group) or self._start(group) for group in groups]
            done, _ = await asyncio.wait(reads, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if news := [stream for read in done for stream in read.result()]:
                return news
        return []

    async def close(self) -> None:
        reads = list(self._standing.values())
        for read in reads:
            read.cancel()
        await asyncio.gather(*reads, return_exceptions=True)

    def _start(self, group: After) -> asyncio.Task[list]:
        def forget(read: asyncio.Task[list]) -> None:
            del self._standing[group]
            if not read.cancelled():
                read.exception()  # Whoever waits next reads again, and meets the error itself.

        reading = self._xread(group, "BLOCK", BLOCK_MS)
        self._standing[group] = read = asyncio.create_task(reading, context=contextvars.Context())
        read.add_done_callback(forget)
        return read

    async def _xread(self, group: After, *options: str | int) -> list:
        streams, entries = zip(*group, strict=True)
        command = ("XREAD", "COUNT", _ENTRIES, *options, "STREAMS", *streams, *entries)
        return await self._server.command(*command) or []
