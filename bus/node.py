"""The connections to one Redis process."""

import asyncio
from contextlib import nullcontext, suppress
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio.connection import AbstractConnection, ConnectionPool, SSLConnection

from .address import Options

MAX_CONNECTIONS = 16

Command = tuple[str | bytes | int, ...]

_NO_TURN = nullcontext()


class Node:
    """Stands in for redis-py's client and pool, which pack arguments in Python and yield to the
    event loop before every send, so that a flush would wait behind all other tasks.
    """

    def __init__(self, options: Options) -> None:
        self.name = options.get("path") or f"{options['host']}:{options['port']}"
        self._make_connection = ConnectionPool(**options).make_connection
        self._connections: list[AbstractConnection] = []
        self._idle: list[AbstractConnection] = []
        self._turns = asyncio.Semaphore(MAX_CONNECTIONS)
        self._calls: set[asyncio.Timeout] = set()

    async def call(self, command: Command, timeout: float) -> Any:
        """Raises redis-py's errors, `OSError` and `TimeoutError`."""
        packed = hiredis.pack_command(command)  # pyright: ignore[reportArgumentType]
        # A blocked read must not keep appends waiting. Those are as few as the streams watched.
        turn = _NO_TURN if command[0] == "XREAD" else self._turns
        async with asyncio.timeout(timeout) as call:
            self._calls.add(call)
            try:
                async with turn:
                    connection = self._idle.pop() if self._idle else self._add_connection()
                    try:
                        return await _exchange(connection, packed)
                    finally:
                        self._idle.append(connection)
            finally:
                self._calls.remove(call)

    async def hang_up(self) -> None:
        """Time out the calls in flight, and close every connection. Later calls connect anew."""
        for call in self._calls:
            if not call.expired():
                call.reschedule(0)
        # One that is being closed must not be picked for a call.
        idle, self._idle = self._idle, []
        for connection in idle:
            self._connections.remove(connection)
            await connection.disconnect(nowait=True)

    async def close(self) -> None:
        for connection in list(self._connections):
            with suppress(exceptions.RedisError, OSError):
                await connection.disconnect()

    def _add_connection(self) -> AbstractConnection:
        connection = self._make_connection()
        for other in self._connections[:1]:
            if isinstance(connection, SSLConnection) and isinstance(other, SSLConnection):
                # Loading certificates holds up the event loop, so it is done once.
                connection.ssl_context = other.ssl_context
        self._connections.append(connection)
        return connection


async def _exchange(connection: AbstractConnection, packed: bytes) -> Any:
    """A connection connects when it must, and closes itself on any failure or cancellation."""
    was_open = connection.is_connected
    try:
        await connection.send_packed_command(packed, check_health=False)
        return await connection.read_response()
    except exceptions.ConnectionError:
        await connection.disconnect(nowait=True)
        if not was_open:
            raise
    # The server may have closed it while it lay idle.
    return await _exchange(connection, packed)


def parse_info(text: bytes) -> dict[str, str]:
    lines = text.decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)
