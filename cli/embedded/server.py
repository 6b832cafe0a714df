"""Runs one folder's Redis, on a private socket and with an fsync on every write."""

import os
import re
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn

import anyio
import anyio.to_thread
from anyio.abc import Process
from redis.asyncio import UnixDomainSocketConnection
from redis.exceptions import BusyLoadingError, RedisError

from ...schema import Unavailable
from .folder import claim_folder, try_lock
from .programs import Notify, find_redis_server

PATIENCE_SECONDS = 30
POLL_SECONDS = 0.01

_OPTIONS = {
    "port": "0",
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    # A write that a crash cut short was never acknowledged.
    "aof-load-truncated": "yes",
    "maxmemory-policy": "noeviction",
    "save": "",
    # A rewrite forks and takes CPU from the appends, so it is made rare and light.
    "auto-aof-rewrite-min-size": "256mb",
    "rdbcompression": "no",
    # The slow log would keep the start of events, out of an erasure's reach.
    "slowlog-log-slower-than": "-1",
    "pidfile": "redis.pid",
}
# Notices, and the advice on kernel settings that most starts give.
_ROUTINE_LOG_LINE = re.compile(r"^\d+:\w .*?\.\d{3} (\*|# WARNING) ")


class EmbeddedRedis:
    """A running server. `embedded_redis` makes it and stops it."""

    def __init__(self, process: Process, log: Path, log_start: int) -> None:
        self.pid = process.pid
        self.log = log
        self._process = process
        self._log_start = log_start

    async def watch(self) -> NoReturn:
        """Wait for the server to end, then raise `Unavailable` with the cause."""
        await self._process.wait()
        raise self._failure("stopped unexpectedly")

    async def _wait_until_loaded(self, socket: Path) -> None:
        with anyio.move_on_after(PATIENCE_SECONDS) as silence:
            while self._process.returncode is None:
                try:
                    return await _send(socket, "PING")
                except BusyLoadingError:
                    # Loading takes as long as the data needs. Only silence has a limit.
                    silence.deadline = anyio.current_time() + PATIENCE_SECONDS
                except RedisError:
                    pass
                await anyio.sleep(POLL_SECONDS)
        raise self._failure("did not start")

    async def _stop(self) -> None:
        with anyio.CancelScope(shield=True):
            with suppress(ProcessLookupError):
                self._process.terminate()
            # When cancelled, `aclose` kills. That loses nothing: every write is on disk.
            with anyio.move_on_after(PATIENCE_SECONDS):
                await self._process.aclose()

    def _failure(self, what: str) -> Unavailable:
        status = self._process.returncode
        if status is None:
            how = f"no answer for {PATIENCE_SECONDS} seconds"
        else:
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            lines = log.read().decode(errors="replace").splitlines()
        cause = [f"  {line}" for line in lines if line and not _ROUTINE_LOG_LINE.match(line)]
        summary = f"The embedded Redis {what} ({how}). Its log is {self.log}."
        return Unavailable("\n".join([summary, *cause[-5:]]))


@asynccontextmanager
async def embedded_redis(
    directory: Path, socket: Path, *, notify: Notify | None = None
) -> AsyncIterator[EmbeddedRedis]:
    """Run Redis on `socket` for the length of the block, with its files in `directory`/redis.

    The block begins once the data is loaded. `notify` is given a sentence for the user if Redis
    has to be fetched first; it is called from another thread.
    """
    with claim_folder(directory.absolute(), socket := socket.absolute()) as data:
        async with run_redis(data, socket, notify=notify) as server:
            yield server


@asynccontextmanager
async def run_redis(
    data: Path, socket: Path, *, notify: Notify | None = None
) -> AsyncIterator[EmbeddedRedis]:
    """As `embedded_redis`, for a caller that has claimed the folder."""
    async with AsyncExitStack() as stack:
        program = await anyio.to_thread.run_sync(
            partial(find_redis_server, notify=notify), abandon_on_cancel=True
        )
        async with redis_stopped(data, socket) as data_lock:
            server = await _spawn(program, data, data_lock, socket)
            stack.push_async_callback(server._stop)
        await server._wait_until_loaded(socket)
        yield server


@asynccontextmanager
async def redis_stopped(data: Path, socket: Path) -> AsyncIterator[BinaryIO]:
    """Hold the lock on Redis's files. The caller must have claimed the folder."""
    with (data / "redis.lock").open("ab") as data_lock:
        await _take_over(data, data_lock, socket)
        yield data_lock


async def _take_over(data: Path, data_lock: BinaryIO, socket: Path) -> None:
    """Shut down any Redis that a killed run left behind, and take the lock on its data."""
    with anyio.move_on_after(PATIENCE_SECONDS):
        while True:
            # Ask even if the lock is free: a Redis whose folder was deleted can have the socket.
            with suppress(RedisError):
                await _send(socket, "SHUTDOWN", "NOSAVE")
            if try_lock(data_lock):
                return
            await anyio.sleep(POLL_SECONDS)
    raise Unavailable(
        f"A Redis from an earlier run still uses {data} and does not answer on {socket}. "
        f"End that process, whose id is in {data / 'redis.pid'}, and try again."
    )


async def _spawn(program: Path, data: Path, data_lock: BinaryIO, socket: Path) -> EmbeddedRedis:
    options = {**_OPTIONS, "unixsocket": str(socket)}
    arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
    log_path = data / "redis.log"
    with log_path.open("ab") as log:
        log_start = log.tell()
        process = await anyio.open_process(
            [program, *arguments],
            cwd=data,
            # Redis refuses to start if the user's locale is not installed.
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # Redis holds the lock itself, so the data stays locked if this process is killed.
            pass_fds=[data_lock.fileno()],
            # Ctrl-C must not reach Redis while the consumers still need it.
            start_new_session=True,
        )
    return EmbeddedRedis(process, log_path, log_start)


async def _send(socket: Path, *command: str) -> None:
    connection = UnixDomainSocketConnection(path=str(socket))
    try:
        await connection.send_command(*command)
        await connection.read_response()
    finally:
        await connection.disconnect(nowait=True)
