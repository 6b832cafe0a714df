"""Viewers: a session from any cursor on, and the live records of many sessions."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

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

Batches = AsyncGenerator[list[RawRecord], None]


class Feed:
    """Records in order: `async for record in feed`.

    A gateway takes `batches` instead, to pass records on without decoding them. A batch is empty
    only after `nudge`.
    """

    def __init__(self, batches: Batches, inbox: Inbox) -> None:
        self.batches = batches
        self.nudge = inbox.wake
        self._batch = iter(())

    def __aiter__(self) -> AsyncIterator[Record]:
        return self

    async def __anext__(self) -> Record:
        while (raw := next(self._batch, None)) is None:
            self._batch = iter(await anext(self.batches))
        return raw.decode()


async def watch(inbox: Inbox) -> Batches:
    """Live records, with a `reset` of no session in the place of any that were missed."""
    while True:
        batch = await inbox.take()
        if inbox.stale:
            inbox.clear()
            batch = [_notice("reset", SessionKey("", "", ""))]
        yield batch


class Follower:
    """Takes a viewer from its cursor through storage into the live records, as often as needed.

    The inbox fills from before storage is read, so the two overlap and leave no gap.
    """

    def __init__(
        self, link: Link, reader: Reader, key: SessionKey, cursor: Cursor, inbox: Inbox
    ) -> None:
        self._bus = link.bus
        self._reader = reader
        self._key = key
        self._cursor = cursor
        self._inbox = inbox

    async def batches(self, snapshot: Snapshot | None) -> Batches:
        """Ends after the session is deleted, and outlasts outages. `snapshot` saves a read."""
        while True:
            try:
                if snapshot is None:
                    self._inbox.clear()
                    snapshot = await self._reader.session(self._key, with_state=False)
                async with aclosing(self._stored_then_live(snapshot)) as batches:
                    async for batch in batches:
                        if batch:
                            self._cursor = batch[-1].header.place
                        yield batch
                        if batch and batch[-1].header.kind == "deleted":
                            return
            except (Vanished, Unavailable) as error:
                logger.debug("A viewer will catch up again: %s", error)
                await asyncio.sleep(_RETRY_PAUSE)
            except SessionNotFound:
                yield [_notice("deleted", self._key)]
                return
            snapshot = None

    async def _stored_then_live(self, snapshot: Snapshot) -> Batches:
        if not await self._can_resume(snapshot):
            yield [_notice("reset", self._key)]
        batch, size = [], 0
        async for record in self._stored(snapshot):
            batch.append(record)
            size += len(record.data)
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
        overlapping = True
        while True:
            batch = await self._inbox.take()
            if self._inbox.stale:
                return
            if overlapping and batch:
                batch = [record for record in batch if _is_after(record, self._cursor)]
                if not batch:
                    continue
                if not self._continues(batch[0], snapshot):
                    return
                overlapping = False
            yield _through_deletion(batch)

    async def _can_resume(self, snapshot: Snapshot) -> bool:
        """Whether what the viewer saw last is still true, and what followed it is still kept."""
        cursor, head = self._cursor, snapshot.head
        if cursor == Cursor():
            return True
        if cursor.incarnation != head.incarnation or cursor.seq > head.seq:
            return False
        seen = cursor._replace(chunk="")
        if seen != Cursor(head.incarnation, head.seq, head.position, head.epoch):
            span = snapshot.span(cursor.seq, cursor.position - 1)
            page = await anext(self._reader.pages(self._key, span, size=1), None)
            if not page or RawRecord(page[0]).header.place != seen:
                return False
        if not cursor.chunk:
            return True
        chunk = await anext(read_chunks(self._bus, self._key, cursor.chunk), None)
        return chunk is not None and chunk.header.place == cursor

    async def _stored(self, snapshot: Snapshot) -> AsyncIterator[RawRecord]:
        """The records after the cursor, each followed by those of its chunks that are kept."""
        cursor = self._cursor
        chunks = read_chunks(self._bus, self._key, cursor.chunk)
        chunk = await anext(chunks, None)
        async for page in self._reader.pages(self._key, snapshot.span(cursor.seq, cursor.position)):
            for record in map(RawRecord, page):
                while chunk and chunk.header.position < record.header.position:
                    if _is_after(chunk, cursor):
                        yield chunk
                    chunk = await anext(chunks, None)
                yield record
        while chunk and chunk.header.position <= snapshot.head.position:
            if _is_after(chunk, cursor):
                yield chunk
            chunk = await anext(chunks, None)

    def _continues(self, record: RawRecord, snapshot: Snapshot) -> bool:
        """Whether the first live record comes from the same life of Redis as what was read."""
        header, cursor = record.header, self._cursor
        if header.kind == "chunk":
            return (header.position, header.epoch) == (cursor.position, cursor.epoch)
        return header.epoch == snapshot.epoch


def _is_after(record: RawRecord, cursor: Cursor) -> bool:
    header = record.header
    return _order(header.position, header.chunk) > _order(cursor.position, cursor.chunk)


def _order(position: int, chunk: str) -> tuple[int, ...]:
    return (position, *map(int, chunk.split("-"))) if chunk else (position,)


def _through_deletion(batch: list[RawRecord]) -> list[RawRecord]:
    for index, record in enumerate(batch):
        if record.header.kind == "deleted":
            return batch[: index + 1]
    return batch


def _notice(kind: Kind, key: SessionKey) -> RawRecord:
    """A record that only this viewer gets. Its cursor points at the session's start."""
    return RawRecord(encode(Record(kind=kind, key=key, seq=0)))
