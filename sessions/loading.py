"""Loading a session, as it is or as it was: its state, and a window of its events."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TypeVar

from ..schema import Record, SessionKey, Timestamp, Unavailable
from ..schema.head import PAGE_RECORDS
from ..schema.record import RawRecord, decode_record
from .client import Client
from .reader import Reader, Snapshot, Vanished
from .travel import At, find_point, read_past

R = TypeVar("R", Record, RawRecord)

_ATTEMPTS = 20


async def load(
    client: Client, key: SessionKey, at: At | None, since: Timestamp | None, count: int | None
) -> tuple[Snapshot, list[Record]]:
    """Starts again if the session is made anew, or Redis restarts, in the middle of the read."""
    reader, whole = client.reader, since is None and count is None
    for _ in range(_ATTEMPTS):
        with suppress(Vanished):
            if at is None:
                snapshot, records = await reader.session(key, with_state=True), []
            else:
                point = await find_point(reader, key, at)
                snapshot, records = await read_past(client, point, whole=whole)
            return snapshot, records or await _window(reader, snapshot, since, count)
    raise Unavailable(f"Some records of {key} cannot be found. See `turnlog rebuild --check`.")


async def read_records(
    reader: Reader,
    key: SessionKey,
    first_seq: int,
    limit: int | None,
    decode: Callable[[bytes], R] = decode_record,
) -> AsyncIterator[R]:
    """The record of each seq from one on, a page in memory at a time."""
    snapshot = await reader.session(key, with_state=False)
    last_seq = snapshot.head.seq if limit is None else min(snapshot.head.seq, first_seq + limit - 1)
    if first_seq <= last_seq:
        size = min(last_seq - first_seq + 1, PAGE_RECORDS)
        async for page in reader.pages(key, snapshot.span(first_seq), size=size):
            for record in map(decode, page):
                header = record.header if isinstance(record, RawRecord) else record
                if header.kind != "run":
                    yield record
                    if header.seq == last_seq:
                        return


async def _window(
    reader: Reader, snapshot: Snapshot, since: Timestamp | None, count: int | None
) -> list[Record]:
    """The records of the events timed at or after `since`, or the last `count` of those."""
    first = 1
    if since:
        first = await reader.first_seq_from(snapshot, since)
    elif count is not None:
        first = max(1, snapshot.head.seq - count + 1)
    if first > snapshot.head.seq or count == 0:
        return []
    records = [r for r in await reader.records(snapshot.key, snapshot.span(first)) if r.event]
    if since:
        return [record for record in records if record.timestamp >= since][-(count or 0) :]
    return records
