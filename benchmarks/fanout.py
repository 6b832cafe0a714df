"""The gateway: chunks to many viewers, what idle viewers cost, and appends over HTTP."""

import asyncio
import json
import resource
from dataclasses import replace

from redis.asyncio import Redis

from turnlog.bus.node import MAX_CONNECTIONS

from . import workload
from .harness import MB, drained, fresh_stage
from .http_appends import measure_appends
from .report import Row
from .viewers import (
    SESSIONS,
    SSE,
    VIEWERS_A_SESSION,
    Kind,
    browser_request,
    highest_rate,
    on_uvloop,
    serving,
    turnlog_gateway,
    watching,
)

IDLE_VIEWERS, PAST_EVENTS = 10_000, 10

_UPGRADE = (
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
)


def _subscribe(key):
    """A short text frame whose mask is zero."""
    command = json.dumps({"op": "subscribe", "key": [key.app, key.user, key.session]}).encode()
    return bytes([0x81, 0x80 | len(command), 0, 0, 0, 0]) + command


WEBSOCKET = Kind(lambda key: browser_request("GET", "/v1/socket", key, *_UPGRADE), _subscribe)
PLAIN = replace(SSE, gateway=lambda s: serving(s, "-m", "benchmarks.plain_gateway", s.bus))


async def _rates():
    sse, plain, socket = [await highest_rate(kind) for kind in (SSE, PLAIN, WEBSOCKET)]
    viewers = f"{SESSIONS * VIEWERS_A_SESSION:,}"
    work = f"viewers of {SESSIONS} sessions: the highest chunk rate with p99 under 50 ms"
    against = f"Starlette with an XREAD for each viewer: {plain}"
    share = socket.rate / sse.rate
    return [
        Row(
            f"{viewers} SSE {work}",
            str(sse),
            against,
            sse.rate / plain.rate,
            at_least=2,
            stretch=3,
            label="Chunks to 1,000 viewers: an XREAD for each",
        ),
        Row(f"{viewers} WebSocket {work}", str(socket), f"SSE: {sse}", share, at_least=0.5),
    ]


async def _redis_clients(stage):
    async with Redis.from_url(stage.bus) as redis:
        return (await redis.info("clients"))["connected_clients"]


async def _idle_viewers():
    keys, events = workload.keys(IDLE_VIEWERS, "idle"), workload.events(PAST_EVENTS)

    async def talk(key):
        await log.create(key)
        await log.append_many(key, events)

    async with fresh_stage() as stage, stage.running() as log, turnlog_gateway(stage) as gateway:
        for first in range(0, len(keys), 500):
            await asyncio.gather(*map(talk, keys[first : first + 500]))
        await drained(log)
        before = await _redis_clients(stage)
        async with watching(gateway, SSE, keys):
            await asyncio.sleep(2)
            memory = gateway.process.memory_info().rss / MB
            added = await _redis_clients(stage) - before
    work = f"{IDLE_VIEWERS:,} idle SSE viewers, each of its own session of {PAST_EVENTS} events"
    most = MAX_CONNECTIONS + 1  # The pool, and the one blocked read.
    return [
        Row(f"{work}: memory", f"{memory:.0f} MB", "", memory, " MB", at_most=400),
        Row(f"{work}: Redis connections added", str(added), "", added, "", at_most=most),
    ]


async def measure():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, IDLE_VIEWERS + 200), hard))
    return [*await _rates(), *await on_uvloop(_idle_viewers()), await on_uvloop(measure_appends())]
