"""A link: the connections to the bus and to history that belong to one event loop."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

from ..bus.bus import Bus, deployment_on, foreign_bus
from ..bus.guarantees import Guarantees
from ..bus.server import Server
from ..history import migrations, positions
from ..history.database import Database
from ..schema import OutcomeUnknown, Unavailable
from ..schema.head import HistoryEnd
from .settings import Settings

CLOSED = "The client was closed."

_GUARANTEES_TTL = 5.0
_NO_TLS_HINT = "If it is up and wants TLS, begin the URL with `rediss`."
_TLS_HINT = "If it is up, check that the port speaks TLS and that it trusts the client certificate."


class Link:
    """Both servers, checked to belong together, and the background tasks that use them."""

    def __init__(self, settings: Settings, bus: Bus, history: Database, known: Guarantees) -> None:
        self.settings = settings
        self.bus = bus
        self.history = history
        self.closed = False
        self._guarantees = known
        self._asked = time.monotonic()
        self._asking = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    async def open(cls, settings: Settings) -> Link:
        async with AsyncExitStack() as on_failure:
            server = Server(settings.bus)
            on_failure.push_async_callback(server.close)
            history = migrations.open_database(settings.history)
            on_failure.push_async_callback(history.close)
            guarantees = await _first_contact(server, settings)
            await server.check_permissions()
            # Redis is asked first: a deployment is in history before it is in Redis.
            owner = await deployment_on(server)
            deployment = await migrations.read_deployment(history)
            if owner and owner != (deployment and deployment.id):
                raise foreign_bus(server)
            if not deployment or deployment.format < len(migrations.MIGRATIONS):
                deployment = await migrations.migrate(history, partitions=settings.partitions)
            on_failure.pop_all()

        async def begin_epoch(partition: int) -> HistoryEnd:
            return await history.write(lambda tx: positions.begin_epoch(tx, partition))

        bus = Bus(server, deployment.id, deployment.format, deployment.partitions, begin_epoch)
        return cls(settings, bus, history, guarantees)

    async def close(self) -> None:
        self.closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.bus.close()
        await self.history.close()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` until the link closes, whatever becomes of the caller."""
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def guarantees(self, *, fresh: bool = False) -> Guarantees:
        """What Redis guarantees, as of a few seconds ago at most: its settings can change."""
        if fresh or time.monotonic() - self._asked > _GUARANTEES_TTL:
            async with self._asking:
                if fresh or time.monotonic() - self._asked > _GUARANTEES_TTL:
                    self._guarantees = await self.bus.server.guarantees()
                    self._asked = time.monotonic()
        return self._guarantees


def unknown_outcome(cause: str) -> OutcomeUnknown:
    return OutcomeUnknown(f"The outcome of the append is unknown, and a retry is safe. {cause}")


async def _first_contact(server: Server, settings: Settings) -> Guarantees:
    try:
        return await server.guarantees()
    except Unavailable as error:
        if settings.embedded:
            raise Unavailable(
                f"Nothing is running in {settings.directory}. Start it with `turnlog up`, or name "
                "your servers in TURNLOG_BUS and TURNLOG_HISTORY."
            ) from error
        if settings.bus.startswith("unix:"):
            raise
        # A server that objects to TLS, or to the lack of it, may only hang up or stay silent.
        hint = _TLS_HINT if server.uses_tls else _NO_TLS_HINT
        raise Unavailable(f"{str(error).rstrip('.')}. {hint}") from error
