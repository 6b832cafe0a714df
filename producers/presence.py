"""A worker's place among those that are up, none of which may take another agent's runs."""

import asyncio
import random
import time

from ..bus.keys import RUN_LEASE_MS
from ..bus.run_workers import RunWorker, read_run_workers, show_worker
from ..schema import Misconfigured
from ..sessions import Log

_LOOK_SECONDS = 0.5
_PATIENCE_SECONDS = RUN_LEASE_MS / 1000
"""For how long a killed worker seems to be up."""


class Presence:
    def __init__(self, log: Log, worker: RunWorker) -> None:
        self.worker = worker
        self._log = log
        self._is_available = False

    async def join(self) -> None:
        """Raises `Misconfigured` if a rival is up and stays up."""
        bus = (await self._log.connections.client()).link.bus
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            is_last_look = time.monotonic() > deadline
            # Shown before the look, so that two who start together cannot miss each other.
            await self._set_available(True)
            if not (rival := next(filter(self._is_rival, await read_run_workers(bus)), None)):
                return
            await self.withdraw()
            if is_last_look:
                raise Misconfigured(
                    f"The worker {rival.id} runs the agent {rival.agent!r}, and this one "
                    f"{self.worker.agent!r}. A worker that names no app takes every app's runs, so "
                    "stop that one, or give each its own with --app (`apps=` in Python)."
                )
            await asyncio.sleep(random.uniform(0, _LOOK_SECONDS))

    async def renew(self) -> None:
        bus = (await self._log.connections.client()).link.bus
        await show_worker(bus, self.worker, RUN_LEASE_MS * self._is_available)

    async def withdraw(self) -> None:
        """Stop counting as a worker that takes runs."""
        await self._set_available(False)

    async def _set_available(self, is_available: bool) -> None:
        self._is_available = is_available
        await self.renew()

    def _is_rival(self, other: RunWorker) -> bool:
        """Two agents that both name an app share it on purpose, as when one replaces the other."""
        return other.agent != self.worker.agent and not (other.apps and self.worker.apps)
