"""A session as server-sent events."""

import logging

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...schema import SessionKey, TurnlogError
from ...schema.record import RawRecord
from ...sessions import Feed, Log
from .inputs import Query, cursor, parse_named, session_key
from .responses import HEADERS
from .viewers import Viewers

logger = logging.getLogger("turnlog")

_HEARTBEAT = b":\n\n"


async def stream_session(log: Log, request: Request) -> Response:
    key, after = session_key(request), Query(request, "after").get("after", cursor)
    # An EventSource reconnects to the same URL, so the header is the newer of the two.
    if last_seen := request.headers.get("last-event-id"):
        after = parse_named("The header `Last-Event-ID`", cursor, last_seen)
    return _EventStream(log, request.app.state.viewers, key, after)


class _EventStream(Response):
    media_type = "text/event-stream"

    def __init__(self, log: Log, viewers: Viewers, key: SessionKey, after: str | None) -> None:
        self.init_headers({**HEADERS, "x-accel-buffering": "no"})
        self._log = log
        self._viewers = viewers
        self._key = key
        self._after = after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Until the response starts, an error is answered as on any other route.
        async with self._log.follow(self._key, after=self._after) as feed:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] != "HEAD":
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_cancel_on_disconnect, receive, tasks.cancel_scope)
                    with self._viewers.joined(tasks.cancel_scope, feed.nudge):
                        await _send_frames(feed, send)
                    tasks.cancel_scope.cancel()
        await send({"type": "http.response.body"})


async def _send_frames(feed: Feed, send: Send) -> None:
    # Some proxies and clients hold the headers back until the body begins.
    await send({"type": "http.response.body", "body": _HEARTBEAT, "more_body": True})
    try:
        async for batch in feed.batches:
            await send({"type": "http.response.body", "body": _frames(batch), "more_body": True})
    except TurnlogError as error:
        logger.warning("A stream was ended: %s", error)


def _frames(batch: list[RawRecord]) -> bytes:
    frames = [b"id: %b\ndata: %b\n\n" % (each.header.cursor.encode(), each.frame) for each in batch]
    return b"".join(frames) or _HEARTBEAT


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
