"""The routes that append a session's events and page through them."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any, BinaryIO, NamedTuple, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from ...schema import Conflict, Event, InvalidInput, LimitExceeded, SessionKey, decode_event
from ...schema.codec import encode
from ...schema.documents import read_documents
from ...schema.draft import MAX_APPEND_EVENTS, draft_event
from ...schema.record import Cursor, RawRecord
from ...sessions import Log
from .inputs import Query, count, read_body, session_key
from .responses import PageItem, json_response, page_response

T = TypeVar("T")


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


async def append_events(log: Log, request: Request) -> Response:
    key, expect = session_key(request), Query(request, "expect").get("expect", count)
    placed = await read_body(request, _parse_events)
    try:
        records = await log.append_many(key, [event for _, event in placed], expect=expect)
    except InvalidInput:
        # The log does not say which event it refused. Asking only now keeps good appends cheap.
        for place, event in placed:
            place.run(draft_event, event)
        raise
    receipts = [
        {"kind": each.kind, "seq": each.seq, "id": each.event.id, "cursor": each.cursor}
        for each in records
        if each.event
    ]
    return json_response({"records": receipts})


async def list_events(log: Log, request: Request) -> Response:
    key, query = session_key(request), Query(request, "after", "first_seq", "limit")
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
        return await page_response(request, "events", frames, limit)


async def _frames(
    log: Log, key: SessionKey, first_seq: int, limit: int
) -> AsyncGenerator[PageItem]:
    async for record in log.records(key, first_seq=first_seq, limit=limit):
        yield RawRecord(encode(record)).frame, record.cursor


async def _frames_after(
    log: Log, key: SessionKey, after: Cursor, limit: int
) -> AsyncGenerator[PageItem]:
    """Reads the cursor's own record first, so that pages never mix two sessions of one id."""
    async with aclosing(_frames(log, key, after.seq, limit + 1)) as frames:
        _, found = await anext(frames, (b"", ""))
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
        # As JSON again: given a str, `decode_event` would parse the text inside it.
        placed.append((place, place.run(decode_event, encode(value))))
    if not placed:
        raise InvalidInput("The body holds no event. Send one, an array of them, or JSONL.")
    return placed


def _values(body: BinaryIO) -> Iterator[tuple[_Place, object]]:
    for line, value in read_documents(body, wrapping=1):
        if isinstance(value, list):
            yield from ((_Place(line, item), each) for item, each in enumerate(value, 1))
        else:
            yield _Place(line), value
