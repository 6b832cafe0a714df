"""Doing the session consumer's work, so that erasures, prunes and backups need not wait for one."""

import asyncio
from collections.abc import Awaitable, Collection
from typing import TypeVar

import anyio

from ..bus.backlog import read_extents, wait_until_applied
from ..schema import LeaseLost
from ..sessions.link import Link
from .session import SessionJob

T = TypeVar("T")

_PATIENCE_SECONDS = 0.25


async def standing_in(link: Link, partitions: Collection[int], work: Awaitable[T]) -> T:
    """Await `work`, and meanwhile apply those partitions that no session consumer is moving.

    That takes no lease. The fence in history keeps it safe, should a consumer wake.
    """
    tasks = (
        asyncio.ensure_future(work),
        asyncio.create_task(_apply_what_is_stuck(link, partitions)),
    )
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not tasks[0].done():
            tasks[1].result()
        return tasks[0].result()
    finally:
        for task in tasks:
            task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*tasks, return_exceptions=True)


async def catch_up(link: Link) -> None:
    """Return once history has all that Redis holds now."""
    partitions = range(link.bus.partitions)
    await standing_in(link, partitions, wait_until_applied(link.bus, partitions))


async def _apply_what_is_stuck(link: Link, partitions: Collection[int]) -> None:
    patience = _PATIENCE_SECONDS
    while True:
        before = await read_extents(link.bus, partitions)
        await anyio.sleep(patience)
        now = await read_extents(link.bus, partitions)
        stuck = [p for p, e in before.items() if e.lacks(e.last_entry) and e.after == now[p].after]
        try:
            if stuck:
                job = SessionJob(link)
                await job.take(stuck)
                while await job.work():
                    pass
        except LeaseLost:
            # The consumer was only slow. It needs more time, or each would keep fencing the other.
            patience *= 2
