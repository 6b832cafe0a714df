"""Sinks: consumers that take records from history, so they never see one that it does not keep."""

from collections.abc import Collection, Mapping
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from ..history import positions
from ..history.database import Transaction
from ..history.positions import Claim
from ..history.reads import read_partition
from ..schema.head import PAGE_BYTES
from ..schema.record import RawRecord
from ..sessions import Log
from ..sessions.client import Client
from ..sessions.meters import meters
from .loop import ConsumerLoop

_GATHER_SECONDS = 0.05


class Sink(Protocol):
    name: str
    takes_all: bool

    async def resume(self, stored: Mapping[int, int]) -> Mapping[int, int]:
        """Given the positions that history has for it, the ones to go on after."""
        ...

    async def write(
        self, records: Mapping[int, list[RawRecord]], reached: Mapping[int, int]
    ) -> None:
        """Take each partition's next records: all that history has up to the position reached.

        After an `Unavailable`, `resume` is called again.
        """

    async def idle(self) -> None:
        """Called when there is nothing to write, about once a second. Errors are as `write`'s."""


async def run_sink(
    log: Log, sink: Sink, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    """Feed a sink every record, in order for each session, until cancelled."""
    client = await log.connections.client()
    await ConsumerLoop(client.link, _SinkJob(client, sink)).run(task_status=task_status)


def read_next(
    tx: Transaction, claims: Mapping[int, Claim]
) -> tuple[dict[int, list[RawRecord]], dict[int, int], bool]:
    """The next records, the positions that they reach, and whether more are waiting."""
    ends = positions.read_ends(tx)
    records, reached, size = {}, {}, 0
    for partition, claim in claims.items():
        if claim.position < ends[partition] and size < PAGE_BYTES:
            page = read_partition(tx, partition, claim.position, ends[partition])
            size += sum(map(len, page))
            # No page means that the rest was deleted before this sink existed.
            reached[partition] = ends[partition]
            if page:
                records[partition] = list(map(RawRecord, page))
                reached[partition] = records[partition][-1].header.position
    behind = any(reached.get(p, claim.position) < ends[p] for p, claim in claims.items())
    return records, reached, behind


class _SinkJob:
    def __init__(self, client: Client, sink: Sink) -> None:
        self.name = sink.name
        self.takes_all = sink.takes_all
        self._sink = sink
        self._history = client.link.history
        self._progress = client.progress
        self._news = client.progress.news()
        self._claims: dict[int, Claim] = {}

    async def take(self, partitions: Collection[int]) -> None:
        self._claims = await self._history.write(
            lambda tx: positions.claim(tx, self.name, partitions)
        )
        if self._claims:
            stored = {partition: claim.position for partition, claim in self._claims.items()}
            await self._advance(await self._sink.resume(stored))

    async def work(self) -> bool:
        # Taken before the read, so that what is stored during it is not slept through.
        self._news = self._progress.news()
        records, reached, full = await self._history.read(lambda tx: read_next(tx, self._claims))
        if not reached:
            await self._sink.idle()
            return False
        await self._sink.write(records, reached)
        meters.consumed[self.name] += sum(map(len, records.values()))
        await self._advance(reached)
        if not full:
            await anyio.sleep(_GATHER_SECONDS)
        return True

    async def wait(self) -> None:
        await self._news.wait()

    async def _advance(self, reached: Mapping[int, int]) -> None:
        # Those that moved go to the back of the line, so that each partition gets its turn.
        moved = {p: Claim(self._claims.pop(p).fence, position) for p, position in reached.items()}
        self._claims |= moved
        await self._history.write(lambda tx: positions.advance(tx, self.name, moved), fenced=True)
