"""The limits on a connection that uvicorn lacks and an ASGI app cannot enforce."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

SEND_TIMEOUT_SECONDS = 30.0
MAX_HEAD_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """Drops a client that has stopped reading, or whose headers do not end.

    An app can only close a connection, and closing waits for the client to read.
    """

    _timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        # A URL may hold the key. uvicorn's own option only clears a logger that others can set up.
        self.access_log = False

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are longer than 64 KiB.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def is_stalled_stream(self) -> bool:
        return self.flow.write_paused and not self.cycle.response_complete

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_progress()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._cancel_timer()

    def _expect_progress(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(SEND_TIMEOUT_SECONDS, self._check_progress, unsent)

    def _check_progress(self, unsent_before: int) -> None:
        if self.transport.get_write_buffer_size() < unsent_before:
            self._expect_progress()
        else:
            self.transport.abort()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
