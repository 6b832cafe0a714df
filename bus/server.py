"""The connection to Redis: its options, its scripts, its errors and what it guarantees."""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import hiredis
from redis import exceptions
from redis.asyncio.connection import AbstractConnection, ConnectionPool, parse_url

from ..schema import BusFull, InvalidInput, Misconfigured, TurnlogError, Unavailable
from ..schema.urls import without_secrets

CONNECT_TIMEOUT = 3.0
CALL_TIMEOUT = 10.0
MAX_CONNECTIONS = 16

_LUA = Path(__file__).parent / "lua"


class Refusal(TurnlogError):
    """A script declined to run. `code` says why."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


class Guarantees(NamedTuple):
    """What one life of a Redis server says of itself."""

    replication_id: str
    version: str
    weakness: str | None
    """Why a write that this server has acknowledged could still be lost, if it could."""
    used_memory: int


class Server:
    def __init__(self, url: str) -> None:
        self.name = without_secrets(url)
        try:
            options: dict[str, Any] = dict(parse_url(url))
        except ValueError as error:
            raise InvalidInput(
                f"{self.name} is not a Redis URL such as redis://localhost:6379/0."
            ) from error
        self._make_connection = ConnectionPool(
            **options
            | {
                "protocol": 2,
                "decode_responses": False,
                "socket_connect_timeout": CONNECT_TIMEOUT,
                # `command` sets the deadline: redis-py's own swallows cancellation on Python 3.11.
                "socket_timeout": None,
            }
        ).make_connection
        self._connections: list[AbstractConnection] = []
        self._idle: list[AbstractConnection] = []
        self._turns = asyncio.Semaphore(MAX_CONNECTIONS)

    async def close(self) -> None:
        for connection in self._connections:
            with suppress(exceptions.RedisError):
                await connection.disconnect()

    async def command(self, *args: str | bytes | int, timeout: float = CALL_TIMEOUT) -> Any:
        """Run a command that is safe to repeat. Its reply is as Redis sent it.

        This stands in for redis-py's client and pool, which pack arguments in Python and yield to
        the event loop before every send, so that a flush would wait behind all other tasks.
        """
        packed = hiredis.pack_command(args)  # pyright: ignore[reportArgumentType]
        try:
            async with asyncio.timeout(timeout), self._turns:
                if not self._idle:
                    self._connections.append(self._make_connection())
                    self._idle.append(self._connections[-1])
                connection = self._idle.pop()
                try:
                    return await _exchange(connection, packed)
                finally:
                    self._idle.append(connection)
        except exceptions.NoScriptError:
            raise
        except (TimeoutError, exceptions.RedisError, OSError) as error:
            raise self._translate(error) from error

    async def script(self, name: str, keys: Sequence[str | bytes], args: Sequence[Any]) -> Any:
        source, digest = _load_script(name)
        try:
            return await self.command("EVALSHA", digest, len(keys), *keys, *args)
        except exceptions.NoScriptError:
            return await self.command("EVAL", source, len(keys), *keys, *args)

    async def guarantees(self) -> Guarantees:
        """Ask the server how safe its writes are. One that may evict keys is refused."""
        text = await self.command("INFO", timeout=CONNECT_TIMEOUT + 1)
        info = dict(line.split(":", 1) for line in text.decode().splitlines() if ":" in line)
        if int(info["redis_version"].split(".")[0]) < 7:
            raise Misconfigured(
                f"Redis at {self.name} is version {info['redis_version']}; turnlog needs 7.0."
            )
        if info.get("maxmemory") != "0" and info["maxmemory_policy"] != "noeviction":
            raise Misconfigured(
                f"Redis at {self.name} may evict turnlog's keys (maxmemory-policy is "
                f"{info['maxmemory_policy']}). Set it to noeviction."
            )
        return Guarantees(
            info["master_replid"],
            info.get("valkey_version", info["redis_version"]),
            await self._weakness(info),
            int(info["used_memory"]),
        )

    async def _weakness(self, info: dict[str, str]) -> str | None:
        # The backlog outlives a replica's connection, so a replica that is away counts too.
        replicated = info["connected_slaves"] != "0" or info.get("repl_backlog_active") == "1"
        if replicated or info.get("cluster_enabled") == "1":
            return "it can fail over to a replica"
        if info.get("aof_enabled") != "1":
            return "it has no append-only file"
        try:
            reply = await self.command("CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite")
        except Misconfigured:
            return "it does not show whether it fsyncs"
        config = dict(zip(reply[::2], reply[1::2], strict=True))
        if config != {b"appendfsync": b"always", b"no-appendfsync-on-rewrite": b"no"}:
            return "it does not fsync every write"
        return None

    def _translate(self, error: Exception) -> TurnlogError:
        where, text = f"Redis at {self.name}", str(error)
        code = text.partition(" ")[0]
        if code in ("UNRECOVERED", "DIVERGED", "FOREIGN", "AHEAD"):
            return Refusal(code)
        if isinstance(error, exceptions.OutOfMemoryError):
            return BusFull(
                f"{where} is full. Appends work again once a session consumer has drained its "
                "backlog; if none is behind, raise maxmemory."
            )
        if isinstance(error, exceptions.AuthenticationError):
            return Misconfigured(f"{where} refused the user name or password: check the URL.")
        if isinstance(error, exceptions.NoPermissionError) or text.startswith("unknown "):
            return Misconfigured(f"{where} refused a command that turnlog needs: {text:.200}")
        if isinstance(error, TimeoutError | exceptions.TimeoutError):
            return Unavailable(f"{where} did not answer in time.")
        if isinstance(error, exceptions.ResponseError):
            return Unavailable(f"{where} answered with an error: {text:.300}")
        return Unavailable(f"Cannot reach {where}: {text:.300}")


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


@cache
def _load_script(name: str) -> tuple[bytes, str]:
    shebang, _, body = (_LUA / f"{name}.lua").read_bytes().partition(b"\n")
    source = b"\n".join((shebang, (_LUA / "prelude.lua").read_bytes(), body))
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()
