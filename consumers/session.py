"""The session consumer: it moves records from the streams into history, exactly once."""

import time
from collections.abc import Collection

import anyio
import msgspec
from anyio.abc import TaskStatus

from ..bus import log as streams
from ..history import positions, writes
from ..history.database import Transaction
from ..history.positions import SESSION_CONSUMER, Claim
from ..history.purging import find_purgeable, purge
from ..schema import LeaseLost, Misconfigured, Timestamp
from ..schema.record import decode_stored_record
from ..sessions import Log
from ..sessions.forking import clear_abandoned_forks
from ..sessions.link import Link
from ..sessions.meters import meters
from .erasure_steps import keep_finishing_erasures
from .loop import ConsumerLoop
from .reaper import reap_runs

IDLE_MS = 10_000
"""A session's head leaves Redis between one and two such times after its last append."""

_TIDY_SECONDS = 1.0
_GATHER_SECONDS = 0.04
_CHORES = (reap_runs, keep_finishing_erasures, clear_abandoned_forks)


async def consume_sessions(
    log: Log, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    """Run a session consumer until cancelled. Any number of them share the partitions.

    Being the one role that is always up, it also ends the runs, finishes the erasures and clears
    the forks of processes that have died.
    """
    client = await log.connections.client()
    chores = [client.link.spawn(chore(client)) for chore in _CHORES]
    try:
        await ConsumerLoop(client.link, SessionJob(client.link)).run(task_status=task_status)
    finally:
        for chore in chores:
            chore.cancel()


class _Batch:
    """What one transaction stores: records, dead letters, and how far that brings history."""

    def __init__(self) -> None:
        self.changes = writes.Changes()
        self.letters: list[writes.DeadLetter] = []
        self.claims: dict[int, Claim] = {}
        self.marks: dict[int, str] = {}

    def add(self, partition: int, claim: Claim, entries: list[streams.Entry]) -> None:
        position = claim.position
        for entry in entries:
            try:
                incoming = _read_entry(partition, entry, position)
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                found = Timestamp.now().text
                data = entry.numbers + entry.records
                self.letters.append(
                    writes.DeadLetter(
                        SESSION_CONSUMER, partition, entry.id, found, str(error), data
                    )
                )
            else:
                self.changes.add(partition, incoming)
                position += len(incoming)
        self.claims[partition] = Claim(claim.fence, position)
        self.marks[partition] = entries[-1].mark

    def store(self, transaction: Transaction) -> None:
        # The fence comes first: a paused worker may wake after losing its lease.
        positions.advance(transaction, SESSION_CONSUMER, self.claims)
        self.changes.store(transaction)
        writes.store_dead_letters(transaction, self.letters)
        writes.store_marks(transaction, self.marks)


def _read_entry(partition: int, entry: streams.Entry, position: int) -> list[writes.Incoming]:
    """The records of an entry that history keeps. Raises `ValueError` if it is unreadable."""
    if not (lines := entry.lines()):
        raise ValueError("The entry lacks turnlog's fields: epoch, follows, numbers and records.")
    incoming = []
    for line in lines:
        if line.startswith(b'{"chunk":'):
            continue
        record = decode_stored_record(line)
        position += 1
        if record.position < position:
            raise ValueError(f"The entry repeats position {record.position}.")
        if record.position > position:
            raise Misconfigured(
                f"Partition {partition} lacks the records before position {record.position}: "
                "something other than turnlog has trimmed its stream. Restore Redis, or empty its "
                "database to go on from history."
            )
        incoming.append((record, line))
    return incoming


class SessionJob:
    name = SESSION_CONSUMER
    takes_all = False

    def __init__(self, link: Link) -> None:
        self._link = link
        self._claims: dict[int, Claim] = {}
        self._places: dict[int, streams.Place] = {}
        self._trimmable: dict[int, streams.Place] = {}
        self._tidied = 0.0
        self._woken: set[int] = set()

    async def take(self, partitions: Collection[int]) -> None:
        def claim(tx: Transaction) -> tuple[dict[int, Claim], dict[int, tuple[int, str]]]:
            claims = positions.claim(tx, SESSION_CONSUMER, partitions)
            return claims, {p: (c.position, positions.read_mark(tx, p)) for p, c in claims.items()}

        # A recovery fences the session consumer, so it goes before the claim.
        await self._link.bus.recover()
        self._claims, ends = await self._link.history.write(claim)
        self._places = await streams.checkpoint(self._link.bus, ends)

    async def work(self) -> bool:
        woken, self._woken = self._woken, set()
        places = {p: place for p, place in self._places.items() if p in woken} or self._places
        if time.monotonic() - self._tidied > _TIDY_SECONDS:
            await self._tidy()
            # Only a read notices that a quiet partition has been recovered.
            places = self._places
        read = await streams.read_entries(self._link.bus, places)
        if read.lost:
            raise LeaseLost("Redis has restarted, or another worker has moved on.")
        if not read.entries:
            return False
        batch = _Batch()
        for partition, entries in read.entries.items():
            batch.add(partition, self._claims[partition], entries)
        await self._link.history.write(batch.store, fenced=True)
        meters.consumed[self.name] += len(batch.changes)
        self._claims |= batch.claims
        ends = {each: (claim.position, batch.marks[each]) for each, claim in batch.claims.items()}
        for partition, place in (await streams.checkpoint(self._link.bus, ends)).items():
            # Going to the back of the line keeps a busy partition from using up every read.
            if self._places.pop(partition).epoch != place.epoch:
                raise LeaseLost("Redis has restarted.")
            self._places[partition] = place
        return read.full

    async def wait(self) -> None:
        woken = await streams.wait_for_entries(self._link.bus, self._places)
        if woken and (await self._link.guarantees()).weakness is None:
            # No writer is waiting for this consumer, so a larger batch can build up.
            await anyio.sleep(_GATHER_SECONDS)
        else:
            self._woken = set(woken)

    async def _tidy(self) -> None:
        # Trimming lags by a round, so that viewers find the entries still in the stream.
        through = {each: self._trimmable.get(each, streams.Place()) for each in self._places}
        await streams.free_applied(self._link.bus, through, idle_ms=IDLE_MS)
        self._trimmable = dict(self._places)
        history = self._link.history
        if deleted := await history.read(lambda tx: find_purgeable(tx, self._places)):
            await history.write(lambda tx: purge(tx, deleted))
        self._tidied = time.monotonic()
