"""A session as server-sent events."""

from collections.abc import AsyncGenerator

from starlette.responses import Response

from ...schema.record import RawRecord
from .call import Call
from .inputs import cursor, parse_named
from .routing import SESSION, Routes
from .streaming import EVENT_STREAM, Batches, EventStream

routes = Routes()


@routes.add(
    "GET",
    SESSION + "/stream",
    needs="read",
    query={"after": "The cursor to resume after. The header `Last-Event-ID` outranks it."},
    answer=EVENT_STREAM,
    endless=True,
)
async def stream_session(call: Call) -> Response:
    """Follow a session, from its start or a cursor. Each event's data is a `Frame`."""
    after = call.query.get("after", cursor)
    # An EventSource reconnects to the same URL, so the header is the newer of the two.
    if last_seen := call.request.headers.get("last-event-id"):
        after = parse_named("The header `Last-Event-ID`", cursor, last_seen)
    return EventStream(call, call.key, _frames, after=after)


async def _frames(batches: Batches) -> AsyncGenerator[bytes]:
    async for batch in batches:
        yield b"".join([record.once(_frame) for record in batch])


def _frame(record: RawRecord) -> bytes:
    return b"id: %b\ndata: %b\n\n" % (record.place.text.encode(), record.frame)
