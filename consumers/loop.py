"""The consumer loop: hold leases, work through batches, and outlast outages."""

import logging
import os
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from ..bus.leases import Member, renew_leases
from ..history.positions import add_consumer
from ..schema import LeaseLost, TurnlogError, Unavailable
from ..sessions.link import Link

logger = logging.getLogger("turnlog")

HEARTBEAT_SECONDS = 1.0
LEASE_MS = 4000

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0


class Job(Protocol):
    """What a consumer does with the partitions that it holds."""

    name: str
    takes_all: bool
    """Whether one worker takes every partition while the others stand by."""

    async def take(self, partitions: Collection[int]) -> None:
        """Claim these partitions, and forget all that was known of any before."""

    async def work(self) -> bool:
        """Do one batch, and say whether there was any. Raises `LeaseLost` if superseded."""
        ...

    async def wait(self) -> None:
        """Wait for more work, or for about a second."""


class ConsumerLoop:
    def __init__(self, link: Link, job: Job) -> None:
        self._link = link
        self._job = job
        worker = f"{time.time_ns():020}{os.urandom(4).hex()}"
        self._member = Member(job.name, worker, job.takes_all)
        self._granted: frozenset[int] = frozenset()
        self._granted_until = 0.0
        self._held: frozenset[int] = frozenset()
        self._problem = ""
        self._beaten = anyio.Event()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Run until cancelled. Only an error that retrying cannot mend comes out."""
        partitions = self._link.bus.partitions
        await self._link.history.write(lambda tx: add_consumer(tx, self._job.name, partitions))
        await self._beat()
        heart = self._link.spawn(self._keep_beating())
        try:
            task_status.started()
            await self._keep_working()
        finally:
            heart.cancel()
            with anyio.move_on_after(HEARTBEAT_SECONDS, shield=True), suppress(TurnlogError):
                await renew_leases(self._link.bus, self._member, 0)

    async def _keep_working(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            try:
                await self._step()
            except (LeaseLost, Unavailable) as error:
                self._held = frozenset()
                if isinstance(error, Unavailable) and str(error) != self._problem:
                    self._problem = str(error)
                    logger.warning("The %s consumer keeps trying. %s", self._job.name, error)
                await anyio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
            else:
                pause = _FIRST_PAUSE

    async def _step(self) -> None:
        # A worker that was paused must hear from Redis again before it claims anything.
        granted = self._granted if time.monotonic() < self._granted_until else frozenset()
        if granted != self._held:
            self._held = granted
            await self._job.take(granted)
        worked = bool(granted) and await self._job.work()
        if self._problem:
            self._problem = ""
            logger.warning("The %s consumer is working again.", self._job.name)
        if not granted:
            await self._beaten.wait()
        elif not worked:
            await self._job.wait()

    async def _keep_beating(self) -> None:
        while True:
            await anyio.sleep(HEARTBEAT_SECONDS)
            try:
                await self._beat()
            except TurnlogError as error:
                logger.debug("The %s consumer missed a heartbeat: %s", self._job.name, error)

    async def _beat(self) -> None:
        sent = time.monotonic()
        self._granted = await renew_leases(
            self._link.bus, self._member, LEASE_MS, busy=self._held, note=self._problem
        )
        self._granted_until = sent + LEASE_MS / 1000
        beaten, self._beaten = self._beaten, anyio.Event()
        beaten.set()
