"""The whole pipeline in one process: Redis, the audit sink, the session consumer, the gateway."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

import anyio
from anyio.abc import TaskStatus

from ..consumers import consume_audit, consume_sessions
from ..consumers.ui import serve_gateway
from ..schema import Misconfigured, TurnlogError
from ..sessions import Log, Settings
from .api_key import ApiKey, find_or_make_key
from .embedded import EmbeddedRedis, embedded_redis
from .embedded.folder import claim_folder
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
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if settings.embedded:
            redis = await enter(embedded_redis(settings.directory, settings.socket, notify=note))
            await enter(running(partial(_watch, redis)))
        else:
            stack.enter_context(claim_folder(settings.directory, settings.socket))
        key = find_or_make_key(settings.directory)
        log = await enter(Log(settings))
        # The session consumer purges deleted rows, and keeps them only for sinks that it knows of.
        await enter(running(partial(consume_audit, log)))
        await enter(running(partial(consume_sessions, log)))
        stack.push_async_callback(_drain, log)
        gateway = partial(serve_gateway, log, api_key=key.secret, host=host, origins=origins)
        url = await enter(running(partial(_serve, gateway, port, or_any_port)))
        yield Pipeline(log, url, key)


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
