"""A worker's hold on its runs.

Leases are renewed from a thread with an event loop of its own, so that an agent that blocks the
worker's loop is not taken for dead.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress

import anyio

from ..bus.appends import while_running
from ..bus.keys import RUN_LEASE_MS
from ..bus.runs import RunKey, renew_runs
from ..schema import Event, LeaseLost, SessionKey, SessionNotFound, TurnlogError
from ..schema.draft import draft_chunk
from ..sessions import Log, Session
from .failures import logger
from .presence import Presence

_LEASE_SECONDS = RUN_LEASE_MS / 1000
_BEAT_SECONDS = _LEASE_SECONDS / 5


class Lease:
    """The hold on one run. It is taken before the run starts, when its id is not yet known."""

    def __init__(self, key: SessionKey) -> None:
        self.key = key
        self.run_id: str | None = None
        self.renewed = time.monotonic()
        """Redis began the lease's current term no earlier than this."""
        self.stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once the run should stop."""
        self._ended = False
        self._news = asyncio.Event()

    def ask_to_stop(self) -> None:
        if not self.stop.done():
            self.stop.set_result(None)

    def extend(self, since: float) -> None:
        self.renewed = since
        self._news.set()

    def end(self) -> None:
        self._ended = True
        self._news.set()
        self.ask_to_stop()

    async def confirm(self) -> None:
        """Return if the lease holds. If it may have run out, wait to hear whether it has."""
        while not self._ended and time.monotonic() - self.renewed >= _LEASE_SECONDS:
            self._news.clear()
            await self._news.wait()
        if self._ended:
            raise LeaseLost(f"The run {self.run_id!r} has ended, so its agent may not stream.")


class LeasedLog(Log):
    """The log as one run sees it: its chunks stop with the run, and with its session."""

    def __init__(self, log: Log, lease: Lease, session: Session) -> None:
        vars(self).update(vars(log))
        self._lease = lease
        self._incarnation = session.place.incarnation

    async def stream(self, key: SessionKey, chunk: Event) -> None:
        await self._lease.confirm()
        client, fence = await self.connections.client(), None
        if key == self._lease.key and (run_id := self._lease.run_id):
            # Redis checks again: the worker may be paused between here and the write.
            fence = while_running(client.link.bus.keys(key), self._incarnation, run_id)
        await client.appender.stream(key, draft_chunk(chunk), fence)


class Leases:
    """Renews the leases that are held, and with them the worker's presence."""

    def __init__(self, log: Log, presence: Presence) -> None:
        self.held: set[Lease] = set()
        self._log = log
        self._presence = presence
        self._loop = asyncio.get_running_loop()

    @contextmanager
    def holding(self, key: SessionKey) -> Iterator[Lease]:
        self.held.add(lease := Lease(key))
        try:
            yield lease
        finally:
            self.held.remove(lease)
            lease.end()

    @asynccontextmanager
    async def renewing(self) -> AsyncIterator[asyncio.Future[None]]:
        """Yields a future that is done only if renewing has broken down."""
        stop: Future[None] = Future()
        with ThreadPoolExecutor(1, "turnlog-leases") as thread:
            beating = self._loop.run_in_executor(thread, asyncio.run, self._beat_until(stop))
            try:
                yield beating
            finally:
                stop.set_result(None)
                with anyio.CancelScope(shield=True):
                    await beating

    async def _beat_until(self, stop: Future[None]) -> None:
        beating = asyncio.create_task(self._beat())
        await asyncio.wait([beating, asyncio.wrap_future(stop)], return_when="FIRST_COMPLETED")
        if not beating.cancel():
            beating.result()

    async def _beat(self) -> None:
        while True:
            try:
                await self._renew()
                await self._presence.renew()
            except TurnlogError as error:
                logger.debug("Could not renew the leases of runs: %s", error)
            await asyncio.sleep(_BEAT_SECONDS)

    async def _renew(self) -> None:
        leases = {await self._run_of(lease): lease for lease in self.held.copy()}
        if held := {run: lease for run, lease in leases.items() if run}:
            bus, since = (await self._log.connections.client()).link.bus, time.monotonic()
            ended, _ = await renew_runs(bus, held)
            self._loop.call_soon_threadsafe(_tell, held, set(ended), since)

    async def _run_of(self, lease: Lease) -> RunKey | None:
        if lease.run_id:
            return RunKey(lease.key, lease.run_id)
        # The run may have started while the worker's loop is too blocked to hear of it.
        if time.monotonic() - lease.renewed > _BEAT_SECONDS:
            with suppress(SessionNotFound):
                for run in await self._log.open_runs(lease.key):
                    if run.worker == self._presence.worker.id:
                        return RunKey(lease.key, run.id)
        return None


def _tell(held: dict[RunKey, Lease], ended: set[RunKey], since: float) -> None:
    for run, lease in held.items():
        if run not in ended:
            lease.extend(since)
        elif run.id == lease.run_id:
            lease.end()
