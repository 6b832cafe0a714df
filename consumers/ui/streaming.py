"""A streamed answer in any protocol: heartbeats, a token's expiry, disconnects and shutdown."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing

import anyio
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...schema import SessionKey, TurnlogError
from ...schema.record import RawRecord
from ...sessions import Feed
from .call import Call
from .responses import HEADERS

logger = logging.getLogger("turnlog")

EVENT_STREAM = "text/event-stream"

Batches = AsyncIterator[list[RawRecord]]
Translate = Callable[[Batches], AsyncGenerator[bytes]]

_HEARTBEAT = b":\n\n"
_HEADERS = Headers({**HEADERS, "x-accel-buffering": "no", "content-type": EVENT_STREAM}).raw


class EventStream(Response):
    """Follows a session, and sends the server-sent events that `translate` makes of it.

    `translate` gets batches that are never empty, are redacted for a token, and last until it asks
    for the next. The stream ends when it returns. For work that all of a record's viewers can
    share, use `RawRecord.once`.
    """

    media_type = EVENT_STREAM

    def __init__(
        self,
        call: Call,
        key: SessionKey,
        translate: Translate,
        *,
        after: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.raw_headers = [*_HEADERS, *Headers(headers).raw]
        self._call = call
        self._key = key
        self._translate = translate
        self._after = after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Until the response starts, an error is answered as on any other route.
        async with self._call.follow(self._key, after=self._after) as feed:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] != "HEAD":
                with anyio.CancelScope() as life, self._call.streaming(life, feed.nudge):
                    # A task group would add a tenth to the memory of each viewer.
                    listening = asyncio.create_task(_cancel_on_disconnect(receive, life))
                    try:
                        await self._send_frames(feed, send)
                    finally:
                        listening.cancel()
        await send({"type": "http.response.body"})

    async def _send_frames(self, feed: Feed, send: Send) -> None:
        # Some proxies and clients hold the headers back until the body begins.
        await _send_heartbeat(send)
        try:
            async with aclosing(self._translate(_with_heartbeats(feed, send))) as frames:
                async for body in frames:
                    if body:
                        await send({"type": "http.response.body", "body": body, "more_body": True})
                    del body  # Or an idle viewer would keep its last frames.
        except TurnlogError as error:
            logger.warning("A stream was ended: %s", error)


async def _with_heartbeats(feed: Feed, send: Send) -> Batches:
    async for batch in feed.batches:
        if batch:
            yield batch
        else:
            await _send_heartbeat(send)


async def _send_heartbeat(send: Send) -> None:
    await send({"type": "http.response.body", "body": _HEARTBEAT, "more_body": True})


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
