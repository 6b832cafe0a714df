"""Viewers: a session from any cursor on, and the live records of many sessions."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import nullcontext
from typing import Self

from ..bus.bus import Bus
from ..bus.reads import read_chunks
from ..schema import Record, SessionKey, SessionNotFound, Unavailable
from ..schema.codec import encode
from ..schema.record import Cursor, Kind, RawRecord
from .hub import Inbox
from .link import Link
from .reader import Reader, Snapshot, Vanished

logger = logging.getLogger("turnlog")

_BATCH_BYTES = 256 * 1024
_RETRY_PAUSE = 0.2

Batch = list[RawRecord]


class Feed:
    """Records in order: `async for record in feed`. A wait that is cancelled loses nothing.

    A gateway takes `batches` instead, to pass records on without decoding them. A batch is empty
    after `nudge`, and now and then while an outage is waited out.
    """

    def __init__(self, batches: AsyncIterator[Batch], inbox: Inbox) -> None:
        self.batches = batches
        self.nudge = inbox.wake
        self._batch: Iterator[RawRecord] = iter(())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Record:
        while (raw := next(self._batch, None)) is None:
            self._batch = iter(await anext(self.batches))
        return raw.decode()


class Watcher:
    """Live records, with a `reset` of no session in the place of any that were missed."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        batch = await self._inbox.take()
        if not self._inbox.stale:
            return batch
        self._inbox.clear()
        return [_notice("reset", SessionKey("", "", ""))]


class Follower:
    """Takes a viewer from its cursor through storage into the live records, as often as needed.

    The inbox fills from before storage is read, so the two overlap and leave no gap. It outlasts
    outages, and ends after the session is deleted.
    """

    def __init__(
        self,
        link: Link,
        reader: Reader,
        key: SessionKey,
        cursor: Cursor,
        inbox: Inbox,
        pages: asyncio.Semaphore | None,
    ) -> None:
        self._bus = link.bus
        self._reader = reader
        self._key = key
        self._cursor = cursor
        self._inbox = inbox
        self._pages = pages
        self._catching_up: AsyncGenerator[Batch] | None = None
        self._epoch = 0
        self._is_live = False
        self._ended = False

    async def start(self) -> None:
        """Begin to catch up. Raises `SessionNotFound`."""
        self._inbox.clear()
        snapshot = await self._reader.session(self._key, with_state=False)
        self._epoch = snapshot.epoch
        self._catching_up = self._stored_batches(snapshot)

    async def close(self) -> None:
        if self._catching_up:
            await self._catching_up.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        while not self._ended:
            try:
                batch = await (self._next_live() if self._is_live else self._next_stored())
            except (Vanished, Unavailable) as error:
                logger.debug("A viewer will catch up again: %s", error)
                await asyncio.sleep(_RETRY_PAUSE)
                batch = []
            except SessionNotFound:
                batch = [_notice("deleted", self._key)]
            if batch is not None:
                if batch:
                    self._cursor = batch[-1].place
                    self._ended = batch[-1].header.kind == "deleted"
                return batch
        raise StopAsyncIteration

    async def _next_live(self) -> Batch | None:
        taken = await self._inbox.take()
        batch, cursor = [], self._cursor
        for record in taken:
            if record.place.is_after(cursor):
                if not self._continues(record, cursor):
                    self._inbox.spoil()
                    break
                batch.append(record)
                cursor = record.place
                if record.header.kind == "deleted":
                    break
        self._is_live = not self._inbox.stale
        return batch if batch or (self._is_live and not taken) else None

    def _continues(self, record: RawRecord, cursor: Cursor) -> bool:
        """Whether a live record comes from the same life of Redis as what went before it."""
        header = record.header
        if header.kind == "chunk":
            return header.position == cursor.position and header.epoch == cursor.epoch
        return header.epoch == self._epoch

    async def _next_stored(self) -> Batch | None:
        if self._catching_up is None:
            await self.start()
        # If this step fails or is cancelled, the next starts afresh from the cursor.
        batches, self._catching_up = self._catching_up, None
        if batches and (batch := await anext(batches, None)):
            self._catching_up = batches
            return batch
        self._is_live = True
        return None

    async def _stored_batches(self, snapshot: Snapshot) -> AsyncGenerator[Batch]:
        async with self._pages or nullcontext():
            if not await self._can_resume(snapshot):
                yield [_notice("reset", self._key)]
            batch, size = [], 0
            async for record in read_after(self._bus, self._reader, snapshot, self._cursor):
                batch.append(record)
                size += len(record.data)
                if size >= _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
            if batch:
                yield batch

    async def _can_resume(self, snapshot: Snapshot) -> bool:
        """Whether what the viewer saw last is still true, and what followed it is still kept."""
        cursor, head = self._cursor, snapshot.head
        if cursor == Cursor():
            return True
        if cursor.incarnation != head.incarnation or cursor.seq > head.seq:
            return False
        seen = cursor._replace(chunk="")
        if seen.text != head.cursor:
            span = snapshot.span(cursor.seq, cursor.position - 1)
            page = await anext(self._reader.pages(self._key, span, size=1), None)
            if not page or RawRecord(page[0]).place != seen:
                return False
        if not cursor.chunk:
            return True
        chunk = await anext(read_chunks(self._bus, self._key, cursor.chunk), None)
        return chunk is not None and chunk.place == cursor


async def read_after(
    bus: Bus, reader: Reader, snapshot: Snapshot, cursor: Cursor
) -> AsyncIterator[RawRecord]:
    """The records after a cursor, each followed by those of its chunks that are kept."""
    kept = read_chunks(bus, snapshot.key, cursor.chunk)
    chunks = (chunk async for chunk in kept if chunk.place.is_after(cursor))
    chunk = await anext(chunks, None)
    async for page in reader.pages(snapshot.key, snapshot.span(cursor.seq, cursor.position)):
        for record in map(RawRecord, page):
            while chunk and chunk.header.position < record.header.position:
                yield chunk
                chunk = await anext(chunks, None)
            yield record
    while chunk and chunk.header.position <= snapshot.head.position:
        yield chunk
        chunk = await anext(chunks, None)


def _notice(kind: Kind, key: SessionKey) -> RawRecord:
    """A record that only this viewer gets. Its cursor points at the session's start."""
    return RawRecord(encode(Record(kind=kind, key=key, seq=0)))
