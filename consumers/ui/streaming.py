"""A streamed answer in any protocol: heartbeats, a token's expiry, disconnects and shutdown."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing

import anyio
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


class EventStream(Response):
    """Follows a session, and sends the server-sent events that `translate` makes of it.

    `translate` gets batches that are never empty and are redacted for a token. The stream ends
    when it returns. For work that all of a record's viewers can share, use `RawRecord.once`.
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
        self.init_headers({**HEADERS, "x-accel-buffering": "no", **(headers or {})})
        self._call = call
        self._key = key
        self._translate = translate
        self._after = after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Until the response starts, an error is answered as on any other route.
        async with self._call.follow(self._key, after=self._after) as feed:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] != "HEAD":
                async with anyio.create_task_group() as tasks:
                    life = tasks.cancel_scope
                    tasks.start_soon(_cancel_on_disconnect, receive, life)
                    with self._call.streaming(life, feed.nudge):
                        await self._send_frames(feed, send)
                    life.cancel()
        await send({"type": "http.response.body"})

    async def _send_frames(self, feed: Feed, send: Send) -> None:
        # Some proxies and clients hold the headers back until the body begins.
        await _send_heartbeat(send)
        try:
            async with aclosing(self._translate(_with_heartbeats(feed, send))) as frames:
                async for body in frames:
                    if body:
                        await send({"type": "http.response.body", "body": body, "more_body": True})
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
