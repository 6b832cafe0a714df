"""The routes that append a session's events and page through them."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any, BinaryIO, NamedTuple, TypeVar

import msgspec
from starlette.responses import Response

from ...schema import (
    Conflict,
    Event,
    InvalidInput,
    LimitExceeded,
    Part,
    Run,
    SessionKey,
)
from ...schema.dialects import read_event
from ...schema.documents import read_documents
from ...schema.draft import MAX_APPEND_EVENTS, draft_event
from ...schema.record import Cursor, Kind, RawRecord
from ...sessions import Log
from ...sessions.loading import read_records
from .call import Call
from .inputs import PAGE_SIZE, count
from .responses import PageItem, json_response, page_response
from .routing import SESSION, Routes

routes = Routes()

T = TypeVar("T")


class Receipt(msgspec.Struct):
    kind: Kind
    seq: int
    id: str
    cursor: str


class Receipts(msgspec.Struct):
    records: list[Receipt]


class Frame(msgspec.Struct):
    """A record, as pages and streams carry it."""

    kind: Kind
    key: SessionKey
    seq: int
    cursor: str
    event: Event | None = None
    earlier: tuple[Part, ...] = ()
    state: dict[str, Any] | None = None
    run: Run | None = None


class EventPage(msgspec.Struct):
    events: list[Frame]
    next: str | None


class _Place(NamedTuple):
    """Where an event stands in a body."""

    line: int
    item: int = 0

    def run(self, step: Callable[[T], Any], value: T) -> Any:
        """Call `step`, and put this place in front of its error."""
        try:
            return step(value)
        except InvalidInput as error:
            item = f"Item {self.item} of the array on line" if self.item else "Line"
            raise type(error)(f"{item} {self.line}: {error}") from error


@routes.add(
    "POST",
    SESSION + "/events",
    needs="write",
    query={"expect": "Append only if the session is at this seq."},
    body=Event | list[Event],
    answer=Receipts,
)
async def append_events(call: Call) -> Response:
    """Append one event, an array of them or JSONL, in any dialect: all of them or none."""
    expect = call.query.get("expect", count)
    placed = await call.read_body(_parse_events)
    try:
        records = await call.append(call.key, [event for _, event in placed], expect=expect)
    except InvalidInput:
        # The log knows no line numbers. Finding the place only now keeps good appends cheap.
        for place, event in placed:
            place.run(draft_event, event)
        raise
    receipts = [Receipt(r.kind, r.seq, r.event.id, r.cursor) for r in records if r.event]
    return json_response(Receipts(receipts))


@routes.add(
    "GET",
    SESSION + "/events",
    needs="read",
    query={
        "after": "The cursor to go on after.",
        "first_seq": "The seq to begin at.",
        "limit": PAGE_SIZE,
    },
    answer=EventPage,
)
async def list_events(call: Call) -> Response:
    """Page through a session's events, without chunks."""
    log, key, query = call.log, call.key, call.query
    after, first_seq = query.get("after", Cursor.parse), query.get("first_seq", count)
    if after and first_seq is not None:
        raise InvalidInput("Give `after` or `first_seq`, not both.")
    limit = query.page_size()
    # One more than fits shows whether there is a next page.
    if after:
        frames = _frames_after(log, key, after._replace(chunk=""), limit + 1)
    else:
        frames = _frames(log, key, first_seq or 1, limit + 1)
    async with aclosing(frames):
        return await page_response(call.request, "events", frames, limit)


async def _frames(
    log: Log, key: SessionKey, first_seq: int, limit: int
) -> AsyncGenerator[PageItem]:
    reader = (await log.connections.client()).reader
    async for record in read_records(reader, key, first_seq, limit, RawRecord):
        yield record.frame, record.place.text


async def _frames_after(
    log: Log, key: SessionKey, after: Cursor, limit: int
) -> AsyncGenerator[PageItem]:
    """Reads the cursor's own record first, so that pages never mix two sessions of one id."""
    async with aclosing(_frames(log, key, after.seq, limit + 1)) as frames:
        # A tuple as the default of `anext` raises SystemError on Python 3.11.
        _, found = await anext(frames, None) or (b"", "")
        if found != after.text:
            seq = (await log.get(key, num_recent_events=0)).seq
            raise Conflict(after.seq, seq, "the cursor's record is not in this session")
        async for frame in frames:
            yield frame


def _parse_events(body: BinaryIO) -> list[tuple[_Place, Event]]:
    placed = []
    for place, value in _values(body):
        if len(placed) == MAX_APPEND_EVENTS:
            raise LimitExceeded(f"A body may hold at most {MAX_APPEND_EVENTS:,} events. Split it.")
        placed.append((place, place.run(read_event, value)))
    if not placed:
        raise InvalidInput("The body holds no event. Send one, an array of them, or JSONL.")
    return placed


def _values(body: BinaryIO) -> Iterator[tuple[_Place, object]]:
    for line, value in read_documents(body, wrapping=1):
        if isinstance(value, list):
            yield from ((_Place(line, item), each) for item, each in enumerate(value, 1))
        else:
            yield _Place(line), value
