"""Replay: the records of a session, a user, an app or the whole log, once more."""

import heapq
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterable
from time import monotonic
from typing import Protocol

from anyio import sleep
from anyio.lowlevel import checkpoint

from ..bus.backlog import read_backlog
from ..bus.keys import partition_of
from ..bus.reads import read_recent
from ..history.replay import Selection, read_selected
from ..schema import InvalidInput, Record, SessionKey, Timestamp, Unavailable
from ..schema.record import RawRecord
from .client import Client
from .connections import Connections
from .reporting import Progress, no_progress

Page = list[RawRecord]

_REMEMBERED_SESSIONS = 50_000
_OTHER_RECORDING_SECONDS = 60
"""Time that steps back further than this is not jitter between writers: the pace starts anew."""


class Handles(Protocol):
    """A `turnlog.consumers.Consumer`."""

    def handle(self, records: Iterable[Record]) -> Awaitable[int]: ...


class Replay:
    """What the log holds when the iteration begins, in order for each user, in constant memory."""

    def __init__(
        self,
        connections: Connections,
        ids: tuple[str, ...],
        since: Timestamp | None,
        until: Timestamp | None,
        speed: float | None,
        longest_pause: float | None,
    ) -> None:
        for name, number in (("speed", speed), ("longest_pause", longest_pause)):
            if number is not None and not (type(number) in (int, float) and 0 < number < math.inf):
                raise InvalidInput(f"`{name}` must be a number above 0, not {number!r:.40}.")
        if since and until and since > until:
            raise InvalidInput(f"The range of time ends at {until}, before it begins at {since}.")
        self.done = 0
        """How many records have been looked at, of `total`."""
        self.total = 0
        self._connections = connections
        self._ids = ids
        self._since = since
        self._until = until
        self._speed = speed
        self._longest_pause = longest_pause or math.inf

    async def __aiter__(self) -> AsyncIterator[Record]:
        async for page in self.pages():
            for raw in page:
                yield raw.decode()

    async def into(self, consumer: Handles, *, progress: Progress = no_progress) -> int:
        """Give a consumer the records, and count those it took. Its position does not move."""
        taken = 0
        async for page in self.pages():
            taken += await consumer.handle(map(RawRecord.decode, page))
            progress(self.done, self.total)
        return taken

    async def pages(self) -> AsyncIterator[Page]:
        """The records undecoded, as many at a time as are due."""
        client = await self._connections.client()
        self.done = 0
        pages = self._session(client) if len(self._ids) == 3 else self._sessions(client)
        if self._since or self._until:
            pages = (list(filter(self._is_in_range, page)) async for page in pages)
        if self._speed:
            pages = _paced(pages, self._speed, self._longest_pause)
        async for page in pages:
            if page:
                yield page

    def _is_in_range(self, raw: RawRecord) -> bool:
        at = raw.decode().timestamp
        return not (self._since and at < self._since) and not (self._until and at >= self._until)

    async def _session(self, client: Client) -> AsyncIterator[Page]:
        snapshot = await client.reader.session(SessionKey(*self._ids), with_state=False)
        self.total = snapshot.head.seq
        async for stored in client.reader.pages(snapshot.key, snapshot.span(0)):
            page = list(map(RawRecord, stored))
            self.done = page[-1].header.seq
            yield page

    async def _sessions(self, client: Client) -> AsyncIterator[Page]:
        bus, ids = client.link.bus, self._ids
        partitions = [partition_of(bus.partitions, *ids)] if ids[1:] else range(bus.partitions)
        ends = {each: await read_recent(bus, each, [], []) for each in partitions}
        self.total = sum(end.position for end in ends.values())
        sources = [self._partition(client, p, end.epoch, end.position) for p, end in ends.items()]
        living: dict[SessionKey, int] = {}
        async for page in _merged(sources):
            # A deletion may be waiting in Redis, and a fork may be unfinished.
            if len(living) > _REMEMBERED_SESSIONS:
                living.clear()
            if new := {raw.header.key for raw in page} - living.keys():
                found = await client.reader.snapshots(new, with_state=False)
                living |= {each.key: each.head.incarnation for each in found}
            yield [raw for raw in page if raw.header.incarnation == living[raw.header.key] != 0]

    async def _partition(
        self, client: Client, partition: int, epoch: int, end: int
    ) -> AsyncIterator[Page]:
        after = 0
        while after < end:
            before = after
            async for page, reached in self._read_on(client, partition, after, end):
                # Positions that are given out again belong to other records.
                if page and page[-1].header.epoch > epoch:
                    raise _lost()
                self.done, after = self.done + reached - after, reached
                yield page
            if after == before:
                raise _lost()

    async def _read_on(
        self, client: Client, partition: int, after: int, end: int
    ) -> AsyncIterator[tuple[Page, int]]:
        """Some of the selected records that follow a position, and how far each page reaches."""
        link, ids = client.link, self._ids
        selection = Selection(*ids)._replace(since=self._since.text if self._since else "")

        async def stored() -> tuple[Page, int]:
            await checkpoint()
            page, reached = await link.history.read(
                lambda tx: read_selected(tx, selection, partition, after, end)
            )
            return list(map(RawRecord, page)), reached

        page, reached = await stored()
        if reached == after:
            async for pending in read_backlog(link.bus, partition):
                if not (pending := [raw for raw in pending if after < raw.header.position <= end]):
                    continue
                if pending[0].header.position != after + 1:
                    break
                after = pending[-1].header.position
                yield [raw for raw in pending if _ids_of(raw)[: len(ids)] == ids], after
            # What Redis has let go of is in history by now.
            page, reached = await stored()
        yield page, reached


def _ids_of(raw: RawRecord) -> tuple[str, str]:
    return raw.header.key.app, raw.header.key.user


def _lost() -> Unavailable:
    return Unavailable("Redis lost records in the middle of the replay. Start it again.")


async def _merged(sources: list[AsyncIterator[Page]]) -> AsyncIterator[Page]:
    """The sources' records by the time of their appends. Each source keeps its own order."""
    waiting: list[tuple[int, int, deque[RawRecord]]] = []

    async def refill(source: int) -> None:
        async for page in sources[source]:
            if page:
                heapq.heappush(waiting, (page[0].header.appended_us, source, deque(page)))
                return

    for source in range(len(sources)):
        await refill(source)
    merged: Page = []
    while waiting:
        _, source, records = waiting[0]
        merged.append(records.popleft())
        if records:
            heapq.heapreplace(waiting, (records[0].header.appended_us, source, records))
        else:
            heapq.heappop(waiting)
            yield merged
            merged = []
            await refill(source)


async def _paced(pages: AsyncIterator[Page], speed: float, longest: float) -> AsyncIterator[Page]:
    """Each record once it is due by the events' own times. A reader that is late catches up."""
    due, recorded = monotonic(), None
    async for page in pages:
        for raw in page:
            if raw.header.kind == "event":
                at = raw.decode().timestamp.seconds
                if recorded is None or at < recorded - _OTHER_RECORDING_SECONDS:
                    recorded = at
                elif at > recorded:
                    due, recorded = due + min((at - recorded) / speed, longest), at
                    await sleep(max(due - monotonic(), 0))
            yield [raw]
