"""The consumer loop: hold leases, work through batches, and outlast outages."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from ..history.positions import add_consumer
from ..schema import LeaseLost, Unavailable
from ..sessions.link import Link
from .lease import HEARTBEAT_SECONDS, Lease

logger = logging.getLogger("turnlog")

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
        """Wait for more work, or for about a second. It may be cut short."""


class ConsumerLoop:
    def __init__(
        self, link: Link, job: Job, *, finish: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """`finish` runs at the end, shielded, while the leases still hold."""
        self.trouble = ""
        """An outage that the job is waiting out by itself."""
        self._link = link
        self._job = job
        self._finish = finish
        self._lease = Lease(link.bus, job.name, takes_all=job.takes_all)
        self._held: frozenset[int] | None = frozenset()

    def holds(self, partition: int) -> bool:
        return partition in self._lease.granted

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Run until cancelled. Only an error that retrying cannot mend comes out."""
        partitions = self._link.bus.partitions
        await self._link.history.write(lambda tx: add_consumer(tx, self._job.name, partitions))
        await self._lease.renew()
        heart = self._link.spawn(self._lease.keep())
        try:
            task_status.started()
            await self._keep_working()
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    if self._finish:
                        await self._finish()
                finally:
                    heart.cancel()
                await asyncio.wait([heart])
                await self._lease.leave()

    async def _keep_working(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            try:
                await self._step()
            except (LeaseLost, Unavailable) as error:
                self._held = None
                if isinstance(error, Unavailable):
                    self._report(str(error))
                await anyio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
            else:
                pause = _FIRST_PAUSE

    async def _step(self) -> None:
        granted = self._lease.granted
        if granted != self._held:
            await self._take(granted)
        worked = bool(granted) and await self._job.work()
        self._report(self.trouble if granted else self._lease.failure)
        if not worked and granted == self._lease.granted:
            with self._lease.until_changed():
                await (self._job.wait() if granted else anyio.sleep(HEARTBEAT_SECONDS))

    async def _take(self, granted: frozenset[int]) -> None:
        lease = self._lease
        lease.busy |= granted
        await self._job.take(granted)
        let_go = lease.busy - granted
        self._held = lease.busy = granted
        if let_go:
            await lease.renew()

    def _report(self, problem: str) -> None:
        if problem and problem != self._lease.note:
            logger.warning("The %s consumer keeps trying. %s", self._job.name, problem)
        elif self._lease.note and not problem:
            logger.warning("The %s consumer is working again.", self._job.name)
        self._lease.note = problem
