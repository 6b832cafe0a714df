"""The gateway on uvicorn, inside the caller's event loop."""

import asyncio
import errno
import socket
import sys
from contextlib import suppress

import anyio
import uvicorn
from anyio.abc import TaskStatus
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...schema import InvalidInput, Misconfigured
from ...sessions import Log
from .app import create_app

SEND_TIMEOUT_SECONDS = 30.0

_GRACE_SECONDS = 2.0
# Longer than proxies keep an idle connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 75
_MOST_OPEN_FILES_ON_MACOS = 10_240


async def serve_gateway(
    log: Log,
    *,
    api_key: str,
    host: str = "127.0.0.1",
    port: int,
    task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled. `task_status` gets the URL, with the real port if `port` is 0.

    On cancellation streams end at once, and other requests get two seconds to finish.
    """
    app = create_app(log, api_key=api_key)
    _raise_open_file_limit()
    with _listen(host, port) as listener:
        server = _Server(app)
        try:
            with anyio.CancelScope(shield=True):
                await server.startup([listener])
            task_status.started(f"http://{_authority(host, listener.getsockname()[1])}")
            await server.main_loop()
        finally:
            app.state.viewers.close()
            with anyio.CancelScope(shield=True):
                await server.stop()


class _Server(uvicorn.Server):
    """Is run in steps, because `serve` would take over the process's signals."""

    def __init__(self, app: ASGIApp) -> None:
        async def run_request(scope: Scope, receive: Receive, send: Send) -> None:
            # Only `stop` cancels a request, and uvicorn would log that with a traceback.
            with suppress(asyncio.CancelledError):
                await app(scope, receive, send)

        config = uvicorn.Config(
            run_request,
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        config.load()
        super().__init__(config)
        self.lifespan = config.lifespan_class(config)
        self.servers = []

    async def stop(self) -> None:
        connections, requests = self.server_state.connections, self.server_state.tasks
        with anyio.move_on_after(_GRACE_SECONDS):
            for connection in connections:
                if isinstance(connection, _Connection) and connection.is_stalled_stream():
                    connection.transport.abort()
            await self.shutdown()
        for connection in list(connections):
            connection.transport.abort()
        for request in requests:
            request.cancel()
        if requests:
            await asyncio.wait(requests, timeout=_GRACE_SECONDS)


class _Connection(HttpToolsProtocol):
    """Drops a client that has stopped reading.

    An ASGI app cannot: it can only close a connection, and closing waits for the client to read.
    """

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        # A URL may hold the key. uvicorn's own option only clears a logger that others can set up.
        self.access_log = False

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


def _listen(host: str, port: int) -> socket.socket:
    if not host:
        raise InvalidInput("The host is empty. Give 127.0.0.1, or 0.0.0.0 for every interface.")
    if not 0 <= port <= 65535:
        raise InvalidInput(f"The port must be from 0 to 65535, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Misconfigured(
                f"Port {port} on {host} is in use. Stop what is using it, or choose another port."
            ) from error
        raise Misconfigured(
            f"Cannot listen on {_authority(host, port)}: {error.strerror}. "
            "Choose another host or port."
        ) from error
    # Connections inherit this. Without it a small frame can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _raise_open_file_limit() -> None:
    """Each viewer is an open file, and the usual soft limit is 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # An unlimited hard limit, as macOS has, is not a valid soft one.
        wanted = _MOST_OPEN_FILES_ON_MACOS if hard == resource.RLIM_INFINITY else hard
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
