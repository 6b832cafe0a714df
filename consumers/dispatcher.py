"""Calls a handler on many sessions side by side, each in order, and retries what fails."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import anyio

from ..history.backlogs import Backlog
from ..history.database import row_id
from ..schema import LeaseLost, Timestamp
from ..schema.record import RawRecord
from ..schema.tracing import consuming
from ..sessions.link import Link
from ..sessions.meters import meters
from . import failures
from .definition import Consumer
from .lane import Lane

logger = logging.getLogger("turnlog")

MAX_LANES = 1000
GRACE_SECONDS = 5.0

_Call = dict[Lane, list[RawRecord]]


@dataclass
class _Suspect:
    """A lane whose records go one at a time, up to the last that was in a failed call."""

    upto: int
    successes: int
    """How many records the handler had taken at its last attempt."""
    tries: int = 0
    outage: str = ""
    retry: asyncio.TimerHandle | None = None


class Dispatcher:
    """An open lane is in exactly one place: ready, with a worker, or waiting for a retry."""

    def __init__(self, link: Link, consumer: Consumer, holds: Callable[[int], bool]) -> None:
        self.lanes: dict[int, Lane] = {}
        """By session id. A lane that is parked stays until that has been stored."""
        self.error: Exception | None = None
        """What stopped the calls. It is never the handler's."""
        self._link = link
        self._consumer = consumer
        self._holds = holds
        self._ready: deque[Lane] = deque()
        self._closed: set[Lane] = set()
        self._changed: set[Lane] = set()
        self._suspects: dict[Lane, _Suspect] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._successes = 0
        self._stopped = False

    @property
    def room(self) -> int:
        return max(MAX_LANES, self._consumer.concurrency) - len(self.lanes)

    @property
    def outage(self) -> str:
        """An outage that some session is waiting out."""
        return next((each.outage for each in self._suspects.values() if each.outage), "")

    def open(self, backlog: Backlog, upto: int) -> Lane:
        lane = self.lanes[backlog.session_id] = Lane(backlog, upto)
        if lane.parked:
            self._suspects[lane] = _Suspect(backlog.position, self._successes)
        self._make_ready(lane)
        return lane

    def add(self, partition: int, record: RawRecord) -> None:
        """Take a partition's next record."""
        header = record.header
        session_id = row_id(partition, header.incarnation)
        lane = self.lanes.get(session_id)
        if lane is None:
            backlog = Backlog(session_id, partition, header.position, header.seq, waiting=0)
            lane = self.open(backlog, header.position - 1)
        elif lane in self._closed and not (lane.parked or lane.held):
            self._closed.remove(lane)
            self._make_ready(lane)
        lane.add(record)
        self._changed.add(lane)

    def hold(self, partition: int, position: int) -> None:
        """Leave the session that begins here as a backlog, for history to say when it is due."""
        lane = Lane(Backlog(row_id(partition, position), partition, position, 0, 1), position)
        self.lanes[lane.session_id], lane.held = lane, True
        self._close(lane)

    def changes(self) -> list[Backlog]:
        return [lane.backlog() for lane in self._changed]

    def stored(self, backlogs: list[Backlog]) -> bool:
        """Forget the changes that history now has, and the lanes that they close.

        Says whether that may have made a backlog due.
        """
        is_news = False
        for backlog in backlogs:
            lane = self.lanes[backlog.session_id]
            if lane.backlog() == backlog:
                self._changed.remove(lane)
                if lane in self._closed:
                    self._closed.remove(lane)
                    del self.lanes[lane.session_id]
                    is_news |= lane.was_backlog
        return is_news

    async def stop(self) -> None:
        """Start no more calls, give those under way a grace, and cancel the rest."""
        self._stopped = True
        for suspect in self._suspects.values():
            if suspect.retry:
                suspect.retry.cancel()
        for seconds in (GRACE_SECONDS, 1):
            if self._workers:
                await asyncio.wait(self._workers, timeout=seconds)
            for worker in self._workers:
                worker.cancel()

    def _make_ready(self, lane: Lane) -> None:
        self._ready.append(lane)
        needed = min(self._consumer.concurrency, len(self.lanes) - len(self._closed))
        if len(self._workers) < needed and not self._stopped:
            self._workers.add(self._link.spawn(self._work()))

    async def _work(self) -> None:
        try:
            while self._ready and not self._stopped:
                if call := await self._gather():
                    await self._make(call)
                # A handler that never waits must not hold up the heartbeat.
                await asyncio.sleep(0)
        except Exception as error:
            self.error, self._stopped = self.error or error, True
        finally:
            self._workers.discard(asyncio.current_task())  # pyright: ignore[reportArgumentType]

    async def _gather(self) -> _Call:
        """The records for one call."""
        call: _Call = {}
        room = self._consumer.batch or 1
        while room and self._ready and not (call and self._ready[0] in self._suspects):
            lane = self._ready.popleft()
            if not lane.records:
                await lane.fill(self._link.history, self._consumer)
            if not lane.records:
                self._move_on(lane)
                break
            if lane in self._suspects:
                return {lane: [lane.records[0]]}
            call[lane] = list(islice(lane.records, room))
            room -= len(call[lane])
        return call

    async def _make(self, call: _Call) -> None:
        # Check here: a paused worker may wake after losing its lease.
        if self._stopped or not all(self._holds(lane.partition) for lane in call):
            raise LeaseLost("The partition is no longer this worker's.")
        name = self._consumer.name
        try:
            records = [raw.decode() for some in call.values() for raw in some]
            span = consuming(f"process {name}", [record.trace for record in records])
            with span, anyio.fail_after(self._consumer.timeout):
                handled = await self._consumer.handle(records)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            meters.handler_failures[name] += 1
            alone = sum(map(len, call.values())) == 1
            for lane, some in call.items():
                self._fail(lane, some[-1], failures.cause_of(error), alone=alone)
        else:
            self._successes += handled
            meters.consumed[name] += handled
            for lane, some in call.items():
                lane.succeed(len(some))
                self._move_on(lane)

    def _move_on(self, lane: Lane) -> None:
        if suspect := self._suspects.get(lane):
            suspect.tries, suspect.outage, suspect.successes = 0, "", self._successes
            if lane.position > suspect.upto:
                del self._suspects[lane]
        if lane.ended:
            self._close(lane)
        else:
            self._changed.add(lane)
            self._make_ready(lane)

    def _close(self, lane: Lane) -> None:
        self._suspects.pop(lane, None)
        self._closed.add(lane)
        self._changed.add(lane)

    def _fail(self, lane: Lane, last: RawRecord, error: BaseException, *, alone: bool) -> None:
        consumer = self._consumer
        suspect = self._suspects.setdefault(lane, _Suspect(last.header.position, self._successes))
        others = self._successes > suspect.successes
        outage = failures.is_outage(consumer, error, others_went_through=others)
        suspect.outage = failures.summary(error) if outage else ""
        suspect.successes, suspect.tries = self._successes, suspect.tries + 1
        lane.fail()
        self._changed.add(lane)
        if alone and not outage:
            lane.failures += 1
        if lane.parked or lane.failures >= consumer.attempts:
            self._park(lane, error)
        else:
            pause = failures.retry_pause(consumer, error, suspect.tries)
            suspect.retry = asyncio.get_running_loop().call_later(pause, self._make_ready, lane)

    def _park(self, lane: Lane, error: BaseException) -> None:
        if not lane.parked:
            message = "The %s consumer has parked a session: see `turnlog dead-letters`. %s"
            logger.warning(message, self._consumer.name, failures.summary(error))
        pause = failures.parked_pause(max(1, lane.failures - self._consumer.attempts + 1))
        due_us = int((time.time() + pause) * 1_000_000)
        lane.park(failures.reason(error), Timestamp.now().text, due_us)
        self._close(lane)
