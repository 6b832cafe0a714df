"""Many sessions on one WebSocket."""

import asyncio
from contextlib import suppress
from typing import Literal

import anyio
import anyio.lowlevel
import msgspec
from anyio.abc import TaskStatus
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from ...schema import InvalidInput, LimitExceeded, SessionKey, TurnlogError
from ...schema.codec import encode
from .call import Connected
from .errors import describe_error
from .routing import Routes

routes = Routes()

MAX_MESSAGE_BYTES = 16 * 1024
MAX_SUBSCRIPTIONS = 100
MAX_CATCHING_UP = 2

_SERVICE_RESTART = 1012
_TOKEN_EXPIRED = 4401
# What a send raises once the client has gone, and once the server has closed the socket itself.
_GONE = (OSError, RuntimeError)


class Command(msgspec.Struct, forbid_unknown_fields=True):
    op: Literal["subscribe", "unsubscribe"]
    key: SessionKey
    after: str | None = None


@routes.add("WEBSOCKET", "/v1/socket", needs="caller", status=101, endless=True)
async def open_socket(call: Connected[WebSocket]) -> ASGIApp:
    """Follow many sessions on one WebSocket.

    Send `{"op": "subscribe", "key": [app, user, session], "after": cursor}`, and the same with
    `"unsubscribe"`. Each message that comes back is a `Frame`, or the answer to a command.
    """
    return _Socket(call)


class _Socket:
    def __init__(self, call: Connected[WebSocket]) -> None:
        self._call = call
        self._subscriptions: dict[SessionKey, anyio.CancelScope] = {}
        self._pages = call.allowance.pages or asyncio.Semaphore(MAX_CATCHING_UP)
        self._sending = asyncio.Lock()

    async def __call__(self, _: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        with suppress(*_GONE):
            await receive()
            await send({"type": "websocket.accept"})
            async with anyio.create_task_group() as self._tasks:
                with self._call.streaming(self._tasks.cancel_scope):
                    while (message := await receive())["type"] == "websocket.receive":
                        await self._obey(message.get("text") or message.get("bytes") or "")
                self._tasks.cancel_scope.cancel()
                return
            has_expired = self._tasks.cancel_scope.deadline <= anyio.current_time() + 0.1
            code = _TOKEN_EXPIRED if has_expired else _SERVICE_RESTART
            await send({"type": "websocket.close", "code": code})

    async def _obey(self, message: str | bytes) -> None:
        key = None
        try:
            command = _parse(message)
            key = command.key
            key.check()
            # A subscription to a session that has one replaces it.
            if following := self._subscriptions.pop(key, None):
                following.cancel()
            if command.op == "unsubscribe":
                await self._say({"kind": "unsubscribed", "key": key})
            elif len(self._subscriptions) < MAX_SUBSCRIPTIONS:
                # Commands wait for this, so a socket has one read of storage starting at a time.
                await self._tasks.start(self._follow, key, command.after)
            else:
                raise LimitExceeded(f"A socket may have at most {MAX_SUBSCRIPTIONS} subscriptions.")
        except TurnlogError as error:
            await self._say_error(key, error)

    async def _follow(
        self, key: SessionKey, after: str | None, *, task_status: TaskStatus[None]
    ) -> None:
        with self._call.allowance.streams:
            await self._send_feed(key, after, task_status)

    async def _send_feed(
        self, key: SessionKey, after: str | None, task_status: TaskStatus[None]
    ) -> None:
        async with self._call.follow(key, after=after, pages=self._pages) as feed:
            await self._say({"kind": "subscribed", "key": key})
            with anyio.CancelScope() as scope:
                self._subscriptions[key] = scope
                task_status.started()
                try:
                    async for batch in feed.batches:
                        # Or each subscription would copy a frame for a client that reads none.
                        async with self._sending:
                            for record in batch:
                                # A send that need not wait is no checkpoint.
                                if scope.cancel_called:
                                    return
                                await self._send_text(record.frame)
                except TurnlogError as error:
                    await self._say_error(key, error)
                if not scope.cancel_called:
                    del self._subscriptions[key]

    async def _say_error(self, key: SessionKey | None, error: TurnlogError) -> None:
        await self._say({"kind": "error", "key": key, **describe_error(error)[1]})

    async def _say(self, answer: dict[str, object]) -> None:
        await self._send_text(encode(answer))

    async def _send_text(self, data: bytes) -> None:
        try:
            await self._send({"type": "websocket.send", "text": data.decode()})
        except _GONE:
            self._tasks.cancel_scope.cancel()
            await anyio.lowlevel.checkpoint()


def _parse(message: str | bytes) -> Command:
    if len(message) > MAX_MESSAGE_BYTES:
        raise LimitExceeded(f"A command may be at most {MAX_MESSAGE_BYTES // 1024} KiB.")
    try:
        return msgspec.json.decode(message, type=Command)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidInput(f"The command is not valid: {error!s:.200}.") from error
