"""Loading a session, as it is or as it was: its state, and a window of its events."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ..schema import Record, SessionKey, Timestamp, Unavailable
from ..schema.collector import collector_paused
from ..schema.head import PAGE_RECORDS
from ..schema.record import RawRecord, decode_record
from .client import Client
from .reader import Reader, Snapshot, Vanished
from .travel import At, find_point, read_past

R = TypeVar("R", Record, RawRecord)
T = TypeVar("T")

_ATTEMPTS = 20


async def load(
    client: Client, key: SessionKey, at: At | None, since: Timestamp | None, count: int | None
) -> tuple[Snapshot, list[Record]]:
    """The records of the events timed at or after `since`, or the last `count` of those."""

    def decode(data: bytes) -> Record | None:
        record = decode_record(data)
        return record if record.event and not (since and record.timestamp < since) else None

    async def as_it_was(at: At) -> tuple[Snapshot, list[Record]]:
        point = await find_point(client.reader, key, at)
        snapshot, records = await read_past(client, point, whole=since is None and count is None)
        return snapshot, records or await _window(client.reader, snapshot, since, count, decode)

    if at is None:
        return await load_with(decode, client.reader, key, since, count)
    return await _undisturbed(key, partial(as_it_was, at))


async def load_with(
    decode: Callable[[bytes], T | None],
    reader: Reader,
    key: SessionKey,
    since: Timestamp | None,
    count: int | None,
) -> tuple[Snapshot, list[T]]:
    """As `load`, in a form of the caller's. `decode` leaves out, by giving None, the records that
    have no event and the events before `since`.
    """

    async def as_it_is() -> tuple[Snapshot, list[T]]:
        snapshot = await reader.session(key, with_state=True)
        return snapshot, await _window(reader, snapshot, since, count, decode)

    return await _undisturbed(key, as_it_is)


async def _undisturbed(key: SessionKey, read: Callable[[], Awaitable[T]]) -> T:
    """Starts again if the session is made anew, or Redis restarts, in the middle of the read."""
    for _ in range(_ATTEMPTS):
        with suppress(Vanished):
            return await read()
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
    reader: Reader,
    snapshot: Snapshot,
    since: Timestamp | None,
    count: int | None,
    decode: Callable[[bytes], T | None],
) -> list[T]:
    first, window = 1, []
    if since:
        first = await reader.first_seq_from(snapshot, since)
    elif count is not None:
        first = max(1, snapshot.head.seq - count + 1)
    if first > snapshot.head.seq or count == 0:
        return window
    async for page in reader.pages(snapshot.key, snapshot.span(first)):
        with collector_paused():
            window += [each for each in map(decode, page) if each is not None]
    return window[-count:] if count else window
