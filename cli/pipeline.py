"""The whole pipeline in one process: Redis, the audit sink, the session consumer, the gateway."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import anyio
from anyio.abc import TaskStatus

from ..consumers import consume_audit, consume_sessions
from ..consumers.ui import serve_gateway
from ..history.snapshots import sqlite_file
from ..schema import Misconfigured, TurnlogError
from ..sessions import Log, Settings
from .api_key import ApiKey, find_or_make_key
from .backups.restoring import apply_restores, wait_for_restore
from .embedded.folder import claim_folder, keep_private
from .embedded.server import EmbeddedRedis, run_redis
from .lifetime import running
from .terminal import note

DRAIN_SECONDS = 3.0

_DRAIN_POLL_SECONDS = 0.02


class Pipeline(NamedTuple):
    log: Log
    url: str
    key: ApiKey


@asynccontextmanager
async def run_pipeline(
    settings: Settings,
    *,
    host: str,
    port: int,
    origins: Sequence[str] = (),
    or_any_port: bool = False,
) -> AsyncIterator[Pipeline]:
    """Run every part beside the block. They stop in reverse order, and one that dies ends it."""
    with claim_folder(settings.directory, settings.socket) as data:
        key, log = find_or_make_key(settings.directory), Log(settings)
        gateway = partial(serve_gateway, log, api_key=key.secret, host=host, origins=origins)

        async def run(*, task_status: TaskStatus[str]) -> None:
            serve = partial(_serve, gateway, port, or_any_port)
            while True:
                await apply_restores(settings)
                async with _running_parts(log, data, serve) as url:
                    task_status.started(url)
                    await wait_for_restore(settings)
                    note("Stopping to restore a backup, and starting again on the same port.")
                task_status = anyio.TASK_STATUS_IGNORED
                serve = partial(_serve, gateway, urlsplit(url).port or port, False)

        # The parts' connections close for a restore. The block has its own, which outlast one.
        async with running(run) as url, Log(settings) as lasting:
            yield Pipeline(lasting, url, key)


@asynccontextmanager
async def _running_parts(
    log: Log, data: Path, serve: Callable[..., Coroutine[Any, Any, None]]
) -> AsyncIterator[str]:
    settings = log.settings
    if (history := sqlite_file(settings.history)) and history.parent == settings.directory:
        keep_private(history)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if settings.embedded:
            redis = await enter(run_redis(data, settings.socket, notify=note))
            await enter(running(partial(_watch, redis)))
        await enter(log)
        # The session consumer purges deleted rows, and keeps them only for sinks that it knows of.
        await enter(running(partial(consume_audit, log)))
        await enter(running(partial(consume_sessions, log)))
        stack.push_async_callback(_drain, log)
        yield await enter(running(serve))


async def _watch(redis: EmbeddedRedis, *, task_status: TaskStatus[None]) -> None:
    task_status.started()
    await redis.watch()


async def _serve(
    gateway: Callable[..., Awaitable[None]],
    port: int,
    or_any_port: bool,
    *,
    task_status: TaskStatus[str],
) -> None:
    serve = partial(gateway, task_status=task_status)
    try:
        await serve(port=port)
    except Misconfigured:
        if not or_any_port:
            raise
        await serve(port=0)


async def _drain(log: Log) -> None:
    """Give the consumers a moment to catch up. What is left waits in Redis for the next start."""
    with anyio.move_on_after(DRAIN_SECONDS, shield=True), suppress(TurnlogError):
        while (lag := (await log.status()).lag)["session"] or lag.get("audit"):
            await anyio.sleep(_DRAIN_POLL_SECONDS)
