"""One client for each event loop, since connections cannot cross loops."""

import asyncio
import contextvars

from .client import Client
from .link import Link
from .settings import Settings


class Connections:
    """Opens a loop's client on first use, and closes it on request or when that loop ends."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._open: dict[
            asyncio.AbstractEventLoop, tuple[asyncio.Future[Client], asyncio.Task]
        ] = {}

    async def client(self) -> Client:
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            opened = loop.create_future()
            owner = loop.create_task(self._own(opened), context=contextvars.Context())
            self._open[loop] = (opened, owner)
        opened, _ = self._open[loop]
        return opened.result() if opened.done() else await asyncio.shield(opened)

    async def close(self) -> None:
        """Send the chunks that are waiting, and close this loop's client."""
        if not (found := self._open.get(asyncio.get_running_loop())):
            return
        opened, owner = found
        try:
            if opened.done():
                await opened.result().appender.flush()
        finally:
            owner.cancel()
            await asyncio.wait([owner])

    async def _own(self, opened: asyncio.Future[Client]) -> None:
        link = None
        try:
            link = await Link.open(self.settings)
            opened.set_result(Client(link))
            # `close` ends this wait, and so does `asyncio.run` as it cancels what is left.
            await asyncio.Event().wait()
        except Exception as error:
            opened.set_exception(error)
        finally:
            opened.cancel()
            del self._open[asyncio.get_running_loop()]
            if link:
                await link.close()
