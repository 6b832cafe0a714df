"""Runs a user's consumer on the consumer loop: from history to lanes, and progress back."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import anyio
from anyio.abc import TaskStatus

from ..history import backlogs, positions
from ..history.backlogs import Backlog
from ..history.database import Transaction, partition_of_row, position_of, row_id
from ..history.positions import Claim
from ..history.purging import HOLD_DAYS, mark_seen
from ..schema import LeaseLost, Unavailable
from ..schema.record import RawRecord
from ..sessions import Log
from ..sessions.client import Client
from .definition import Consumer
from .dispatcher import MAX_LANES, Dispatcher
from .loop import ConsumerLoop
from .managing import register
from .sink import read_next

logger = logging.getLogger("turnlog")

_STORE_SECONDS = 0.1
_LOOK_SECONDS = 1.0
_SEEN_SECONDS = 600.0
_SUPERSEDED = "The consumer has been moved, or another worker has taken over."


async def consume(
    log: Log, consumer: Consumer, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    """Run a consumer until cancelled. Any number of processes share its work.

    When cancelled, it lets the calls under way end, and hands over to the others.
    """
    client = await log.connections.client()
    await register(client, consumer)
    await _HandlerJob(client, consumer).loop.run(task_status=task_status)


class _Next(NamedTuple):
    records: dict[int, list[RawRecord]]
    reached: dict[int, int]
    backlogged: set[int]
    successors: set[int]


class _HandlerJob:
    """Its position is how far it has read. What it has read and not handled is in backlogs.

    Both are stored in one transaction, so the next worker goes on exactly where this one was.
    """

    takes_all = False

    def __init__(self, client: Client, consumer: Consumer) -> None:
        self.name = consumer.name
        self.loop = ConsumerLoop(client.link, self, finish=self._finish)
        self._consumer = consumer
        self._client = client
        self._history = client.link.history
        self._news = client.progress.news()
        self._seen_at = -math.inf
        self._begin({})

    def _begin(self, claims: dict[int, Claim]) -> None:
        self._claims = claims
        self._stored_claims = dict(claims)
        self._dispatcher = Dispatcher(self._client.link, self._consumer, self.loop.holds)
        self._stored_at = self._looked_at = 0.0
        self._more_due = False
        self.loop.trouble = ""

    async def take(self, partitions: Collection[int]) -> None:
        await self._settle()
        self._begin({})
        self._begin(
            await self._history.write(lambda tx: positions.claim(tx, self.name, partitions))
        )

    async def work(self) -> bool:
        if time.monotonic() - self._seen_at > _SEEN_SECONDS:
            await self._mark_seen()
        if self._dispatcher.error:
            raise self._dispatcher.error
        self.loop.trouble = self._dispatcher.outage
        self._news = self._client.progress.news()
        if time.monotonic() - self._stored_at > _STORE_SECONDS:
            await self._store()
        can_open_more = self._more_due and self._dispatcher.room > 0
        if can_open_more or time.monotonic() - self._looked_at > _LOOK_SECONDS:
            await self._take_up_backlogs()
        return self._dispatcher.room > 0 and await self._read_on()

    async def wait(self) -> None:
        unstored = self._dispatcher.lanes or self._claims != self._stored_claims
        with anyio.move_on_after(_STORE_SECONDS if unstored else None):
            await self._news.wait()

    async def _mark_seen(self) -> None:
        if await self._history.write(lambda tx: mark_seen(tx, self.name)):
            message = "The %s consumer has missed any session that was deleted over %d days ago."
            logger.warning(message, self.name, HOLD_DAYS)
        self._seen_at = time.monotonic()

    async def _finish(self) -> None:
        with suppress(Unavailable):
            await self._settle()

    async def _settle(self) -> None:
        await self._dispatcher.stop()
        with suppress(LeaseLost):
            await self._store()

    async def _read_on(self) -> bool:
        """Deal the next records out to their lanes, and say whether there were any."""
        dispatcher = self._dispatcher

        def read(tx: Transaction) -> _Next:
            self._check_claims(tx)
            records, reached, _ = read_next(tx, self._claims)
            sessions = {row_id(p, r.header.incarnation) for p in records for r in records[p]}
            unopened = sessions.difference(dispatcher.lanes)
            backlogged = backlogs.find_backlogged(tx, self.name, unopened)
            new = (
                s for s in unopened if position_of(s) > self._claims[partition_of_row(s)].position
            )
            return _Next(records, reached, backlogged, backlogs.find_successors(tx, new))

        records, reached, backlogged, successors = await self._history.read(read)
        for partition, position in reached.items():
            if dispatcher.room <= 0:
                break
            for record in records.get(partition, ()):
                header = record.header
                session_id = row_id(partition, header.incarnation)
                if session_id in successors and header.kind == "created":
                    dispatcher.hold(partition, header.position)
                # A backlog is read from history when it is taken up, with all that came since.
                elif session_id not in backlogged and self._consumer.wants(header):
                    dispatcher.add(partition, record)
            # Those that moved go to the back of the line, so that each partition gets its turn.
            self._claims[partition] = Claim(self._claims.pop(partition).fence, position)
        if reached:
            await anyio.lowlevel.checkpoint()
        return bool(reached)

    def _check_claims(self, transaction: Transaction) -> None:
        latest = positions.read_claims(transaction, self.name)
        if any(p not in latest or latest[p].fence != c.fence for p, c in self._claims.items()):
            raise LeaseLost(_SUPERSEDED)

    async def _take_up_backlogs(self) -> None:
        """Open the backlogs that are due: another worker's, held ones, parked ones, notices."""
        dispatcher, now_us = self._dispatcher, time.time_ns() // 1000

        def read(tx: Transaction) -> list[Backlog]:
            self._check_claims(tx)
            due = (
                backlogs.read_due(tx, self.name, partition, claim.position, now_us, MAX_LANES)
                for partition, claim in self._stored_claims.items()
            )
            return [
                each for some in due for each in some if each.session_id not in dispatcher.lanes
            ]

        due = sorted(await self._history.read(read), key=lambda each: each.due)
        room = max(0, dispatcher.room)
        for backlog in due[:room]:
            dispatcher.open(backlog, self._claims[backlog.partition].position)
        self._looked_at, self._more_due = time.monotonic(), len(due) > room

    async def _store(self) -> None:
        """Store the progress of each partition that is still this worker's."""
        changes, claims = self._dispatcher.changes(), dict(self._claims)
        moved = {p for p, claim in claims.items() if claim != self._stored_claims[p]}
        moved.update(each.partition for each in changes)

        def store(tx: Transaction) -> set[int]:
            kept: set[int] = set()
            for partition in sorted(moved):
                with suppress(LeaseLost):
                    positions.advance(tx, self.name, {partition: claims[partition]})
                    kept.add(partition)
            backlogs.store_backlogs(tx, self.name, (b for b in changes if b.partition in kept))
            return kept

        if moved and await self._history.write(store, fenced=True) != moved:
            raise LeaseLost(_SUPERSEDED)
        self._more_due |= self._dispatcher.stored(changes)
        self._stored_claims, self._stored_at = claims, time.monotonic()
