"""The limits on a connection that uvicorn lacks and an ASGI app cannot enforce."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from ...sessions.meters import meters

SEND_TIMEOUT_SECONDS = 30.0
RECEIVE_TIMEOUT_SECONDS = 30.0
MAX_HEAD_BYTES = 64 * 1024
MAX_CONNECTIONS = 50_000
MAX_PIPELINED = 32

# An unfinished request must grow by so much in each period, so a trickle cannot keep it open.
_LEAST_RECEIVED_BYTES = 16 * 1024
_NO_ROOM = (
    b"HTTP/1.1 503 Service Unavailable\r\n"
    b"connection: close\r\ncontent-type: application/json\r\nretry-after: 1\r\n\r\n"
    b'{"error":"full","message":"The gateway has all the connections that it takes. Try again."}'
)

# Below the level of a warning, uvicorn and websockets log each URL, which may hold a credential.
_socket_logger = logging.getLogger("turnlog.websocket")
_socket_logger.setLevel(logging.WARNING)


class _Watchdog:
    """Aborts a connection on which nothing moves. Closing would wait for the client to read."""

    __slots__ = ("_timer", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._timer: asyncio.TimerHandle | None = None

    def start(self, seconds: float, progress: Callable[[], int], least: int) -> None:
        """Unless it is watching already, demand that `progress` rise by `least` in each period."""

        def check(before: int) -> None:
            self._timer = None
            if progress() >= before + least:
                self.start(seconds, progress, least)
            else:
                self._transport.abort()

        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(seconds, check, progress())

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class _DropsDeafClients(asyncio.Protocol):
    """Drops a client that has stopped reading."""

    transport: asyncio.Transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._sending = _Watchdog(self.transport)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._sending.start(
            SEND_TIMEOUT_SECONDS, lambda: -self.transport.get_write_buffer_size(), least=1
        )

    def resume_writing(self) -> None:
        super().resume_writing()
        self._sending.stop()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._sending.stop()


class Connection(_DropsDeafClients, HttpToolsProtocol):
    """Also turns away one too many, and drops a client whose requests stall or pile up."""

    # With a few attributes more than uvicorn's, each instance's dict would take far more memory.
    __slots__ = ("_answering", "_head_bytes", "_received_bytes", "_receiving", "_sending")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._answering: RequestResponseCycle | None = None
        self._head_bytes = self._received_bytes = 0
        # A URL may hold the key. uvicorn's own option only clears a logger that others can set up.
        self.access_log = False
        self._receiving = _Watchdog(self.transport)
        self._watch_the_request()
        # uvicorn's `limit_concurrency` lets WebSockets pass, and refuses earlier clients too.
        if len(self.connections) > MAX_CONNECTIONS:
            meters.request_errors["503"] += 1
            self.transport.write(_NO_ROOM)
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._received_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are longer than 64 KiB.")
        # For each request that uvicorn answers, it reads and queues all that have come since.
        if len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()
        self._watch_the_request()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._receiving.stop()
        # uvicorn tells only the last request, so a stream with one behind it would never end.
        if self._answering and not self._answering.response_complete:
            self._answering.disconnected = True
            self._answering.message_event.set()

    def is_stalled_stream(self) -> bool:
        return self.flow.write_paused and not self.cycle.response_complete

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def _watch_the_request(self) -> None:
        is_unfinished = not self.cycle or self.cycle.more_body or self.cycle.response_complete
        if is_unfinished and self.transport.get_protocol() is self:
            self._receiving.start(
                RECEIVE_TIMEOUT_SECONDS, lambda: self._received_bytes, _LEAST_RECEIVED_BYTES
            )
        else:
            self._receiving.stop()


class SocketConnection(_DropsDeafClients, WebSocketsSansIOProtocol):
    """A connection that has become a WebSocket."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.logger = self.conn.logger = _socket_logger
        self.conn.debug = False
        super().connection_made(transport)

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:
            self.conn.data_to_send()  # Answers would pile up for a client that does not read.

    def handle_cont(self, event: Frame) -> None:
        # Empty fragments would pile up, and never reach the limit on a message's size.
        if event.data or event.fin:
            super().handle_cont(event)

    def is_stalled_stream(self) -> bool:
        return not self.writable.is_set()
