"""The gateway on uvicorn, inside the caller's event loop."""

import asyncio
import errno
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress

import anyio
import uvicorn
from anyio.abc import TaskStatus
from starlette.types import ASGIApp, Receive, Scope, Send

from ...schema import InvalidInput, Misconfigured
from ...sessions import Log
from .app import create_app
from .connection import SEND_TIMEOUT_SECONDS, Connection, SocketConnection
from .viewers import HEARTBEAT_SECONDS
from .websocket import MAX_MESSAGE_BYTES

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
    origins: Iterable[str] = (),
    task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled. `task_status` gets the URL, with the real port if `port` is 0.

    On cancellation streams end at once, and other requests get two seconds to finish.
    """
    app = create_app(log, api_key=api_key, origins=origins)
    _raise_open_file_limit()
    with _listen(host, port) as listener:
        server = _Server(app)
        try:
            with anyio.CancelScope(shield=True):
                await server.startup([listener])
            task_status.started(f"http://{_authority(host, listener.getsockname()[1])}")
            await server.main_loop()
        finally:
            app.viewers.close()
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
            http=Connection,
            ws=SocketConnection,
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_ping_interval=HEARTBEAT_SECONDS,
            ws_ping_timeout=2 * SEND_TIMEOUT_SECONDS,
            # Compressing would cost memory for each socket, and time for each viewer of a frame.
            ws_per_message_deflate=False,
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
                is_ours = isinstance(connection, Connection | SocketConnection)
                if is_ours and connection.is_stalled_stream():
                    connection.transport.abort()
            await self.shutdown()
        for connection in list(connections):
            connection.transport.abort()
        for request in requests:
            request.cancel()
        if requests:
            await asyncio.wait(requests, timeout=_GRACE_SECONDS)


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
