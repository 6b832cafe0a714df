"""Group commit: the appends of a process share one script call, and so one fsync."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Sequence

import msgspec

from ..bus.appends import Append, Flushed, Outcome, Writer
from ..history.reads import read_seeds
from ..schema import BusFull, SessionKey, TurnlogError, Unavailable
from .link import CLOSED, Link, unknown_outcome
from .meters import meters

logger = logging.getLogger("turnlog")

FLUSH_APPENDS = 1000
FLUSH_BYTES = 1024 * 1024
UNAWAITED_APPENDS = 10_000

_RETRY_PAUSE = 0.05
_HELD_PAUSE = 0.001


class Receipt(msgspec.Struct, gc=False):
    outcome: Outcome
    appended_us: int
    durable: bool
    """Whether Redis alone keeps the append safe."""


class _Queued(msgspec.Struct, gc=False):
    append: Append
    deadline: float
    cold: bool
    future: asyncio.Future[Receipt]
    held: bool = False


def open_lanes(link: Link) -> dict[int, "GroupCommit"]:
    """The group commit of each partition.

    Partitions that could all share one flush get two, so that the writers of one run while Redis
    works on the other.
    """
    groups = link.bus.split(range(link.bus.partitions))
    lanes = [lane for group in groups for lane in (group[::2], group[1::2]) if lane]
    commits = [GroupCommit(link, lane) for lane in lanes]
    return {each: commit for lane, commit in zip(lanes, commits, strict=True) for each in lane}


class GroupCommit:
    """Sends some partitions' appends in order. A lone one goes at once; others gather meanwhile."""

    def __init__(self, link: Link, partitions: Sequence[int]) -> None:
        self._link = link
        self._writer = Writer(link.bus, partitions, link.settings.timeout)
        self._queue: deque[_Queued] = deque()
        self._new_future = asyncio.get_running_loop().create_future
        self._work = asyncio.Event()
        self._flushing: Sequence[_Queued] = ()
        self._was_alone = False
        self._unawaited: set[asyncio.Future[Receipt]] = set()
        link.spawn(self._run())

    def send(self, append: Append, deadline: float, *, cold: bool = False) -> Awaitable[Receipt]:
        """Await this at once. `cold` says that Redis is unlikely to have the session's head."""
        queued = _Queued(append, deadline, cold, self._new_future())
        if self._was_alone and not (self._queue or self._flushing or self._link.closed):
            return self._send_alone(queued)
        return self._enqueue(queued)

    async def send_unawaited(self, append: Append, deadline: float) -> None:
        """Queue an append whose failure is only logged. Waits while too many are unanswered."""
        future = self._enqueue(_Queued(append, deadline, False, self._new_future()))
        self._unawaited.add(future)
        future.add_done_callback(self._forget)
        if len(self._unawaited) >= UNAWAITED_APPENDS:
            await asyncio.wait([future])

    async def flush(self) -> None:
        """Wait for the appends that nobody else waits for."""
        if self._unawaited:
            await asyncio.wait(self._unawaited)

    def _forget(self, future: asyncio.Future[Receipt]) -> None:
        self._unawaited.discard(future)
        if not future.cancelled() and (error := future.exception()):
            logger.warning("A chunk may not have reached its viewers: %s", error)

    def _enqueue(self, queued: _Queued) -> asyncio.Future[Receipt]:
        if self._link.closed:
            raise unknown_outcome(CLOSED)
        self._queue.append(queued)
        if not self._flushing:
            self._work.set()
        return queued.future

    async def _send_alone(self, queued: _Queued) -> Receipt:
        """With no others to gather, the writer's own task saves two turns of the event loop."""
        try:
            await self._flush([queued])
        finally:
            if self._queue:
                self._work.set()
        return await queued.future

    async def _run(self) -> None:
        batch: list[_Queued] = []
        try:
            while True:
                await self._work.wait()
                while not self._flushing and (batch := self._take()):
                    await self._flush(batch)
                self._work.clear()
        finally:
            _fail([*batch, *self._flushing, *self._queue], unknown_outcome(CLOSED))

    def _take(self) -> list[_Queued]:
        batch, size = [], 0
        while self._queue and len(batch) < FLUSH_APPENDS and size < FLUSH_BYTES:
            queued = self._queue.popleft()
            if not queued.future.done():
                batch.append(queued)
                size += queued.append.size
        return batch

    async def _flush(self, batch: list[_Queued]) -> None:
        self._flushing = batch
        try:
            await self._write(batch)
        except Exception as error:
            _fail(batch, error)
        finally:
            self._flushing, self._was_alone = (), len(batch) == 1

    async def _write(self, batch: list[_Queued]) -> None:
        if batch[-1].held:
            # No new append has joined those that Redis put off, so there is no hurry.
            await asyncio.sleep(_HELD_PAUSE)
        if cold := [queued for queued in batch if queued.cold]:
            await self._seed(cold)
            batch = [queued for queued in batch if not queued.future.done()]
        flushed = await self._send_until_answered(batch)
        if flushed is None:
            return
        durable = await self._is_durable(flushed)
        again = []
        for index, outcome in flushed.outcomes:
            queued = batch[index]
            if outcome.status in ("cold", "held"):
                queued.cold, queued.held = outcome.status == "cold", outcome.status == "held"
                again.append(queued)
            elif not queued.future.done():
                queued.future.set_result(Receipt(outcome, flushed.appended_us, durable))
        self._queue.extendleft(reversed(again))
        if any(queued.held for queued in again):
            # Enough of them to fill a flush would keep out the append that they wait for.
            self._queue = deque(sorted(self._queue, key=lambda each: not each.append.insists))
        meters.flushes += 1
        meters.appends += len(batch) - len(again)

    async def _seed(self, cold: list[_Queued]) -> None:
        """Give each session's first append what history knows of the session.

        Those that get no seed this time come back cold, and keep their place in the queue.
        """
        first: dict[SessionKey, Append] = {}
        for queued in cold:
            first.setdefault(queued.append.keys.key, queued.append)
        try:
            ends, seeds = await self._link.history.read(lambda tx: read_seeds(tx, list(first)))
        except TurnlogError as error:
            _fail(cold, error)
            return
        for key, seed in seeds.items():
            first[key].seed(ends[first[key].keys.partition], *seed)

    async def _send_until_answered(self, batch: list[_Queued]) -> Flushed | None:
        """Resend the very same flush through an outage, failing each append at its deadline."""
        appends = [queued.append for queued in batch]
        sent, cause = False, f"Redis at {self._link.bus.server.name} did not answer in time."
        while deadlines := [queued.deadline for queued in batch if not queued.future.done()]:
            now, deadline = time.monotonic(), min(deadlines)
            if deadline <= now:
                _fail(
                    [queued for queued in batch if queued.deadline <= now], unknown_outcome(cause)
                )
                continue
            try:
                async with asyncio.timeout(deadline - now):
                    await self._link.guarantees()
                    await self._writer.assign_app_versions(appends)
                    again, sent = sent, True
                    return await self._writer.send(appends, again=again)
            except BusFull:
                raise
            except Unavailable as error:
                cause = str(error)
                await asyncio.sleep(_RETRY_PAUSE)
            except TimeoutError:
                pass
        return None

    async def _is_durable(self, flushed: Flushed) -> bool:
        try:
            known = await self._link.guarantees()
            if known.weakness is None and known.replication_id != flushed.replication_id:
                known = await self._link.guarantees(fresh=True)
        except TurnlogError:
            return False
        return known.weakness is None and known.replication_id == flushed.replication_id


def _fail(batch: list[_Queued], error: Exception) -> None:
    for queued in batch:
        if not queued.future.done():
            queued.future.set_exception(error)
