"""History in PostgreSQL, against google-adk's database service on the same server."""

import statistics
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from redis.asyncio import Redis

from . import workload
from .harness import fresh_stage, median_times
from .report import Row, milliseconds, per_second
from .throughput import adk_rate, turnlog_rate

# The tests' server, which they import from there.
sys.path.append(str(Path(__file__).parent.parent / "tests"))

ROUNDS = 3
APPENDS = 1000


@asynccontextmanager
async def turnlog_on(server, *, appendfsync):
    """With anything but `always`, an append returns only when history has it."""
    with server.database() as database:
        async with fresh_stage(history=database.url) as stage:
            async with Redis.from_url(stage.bus) as redis:
                await redis.config_set("appendfsync", appendfsync)
            async with stage.running() as log:
                yield log


@asynccontextmanager
async def adk_on(server):
    from google.adk.sessions import DatabaseSessionService

    with server.database() as database:
        service = DatabaseSessionService(database.url.replace("://", "+asyncpg://"))
        try:
            yield service
        finally:
            await service.close()


async def median_rate(log):
    return statistics.median([await turnlog_rate(log, f"round{n}") for n in range(ROUNDS)])


async def append_times(log, adk):
    [key] = workload.keys(1, "alone")
    await log.create(key)
    session = await adk.create_session(app_name=key.app, user_id=key.user, session_id=key.session)
    ours, theirs = workload.events(APPENDS), workload.adk_events(APPENDS)
    calls = [lambda n: log.append(key, ours[n]), lambda n: adk.append_event(session, theirs[n])]
    return await median_times(calls, rounds=APPENDS, block=100)


async def measure():
    from support.postgres import PostgresServer

    # Not in /tmp, which is often memory, where an fsync costs nothing.
    with PostgresServer(fsync=True, local=True, parent="/var/tmp") as server:
        async with adk_on(server) as adk:
            theirs = await adk_rate(adk, "peer")
            async with turnlog_on(server, appendfsync="always") as log:
                by_redis = await median_rate(log)
            async with turnlog_on(server, appendfsync="everysec") as log:
                alone, adk_alone = await append_times(log, adk)
                by_history = await median_rate(log)

    def rate_row(work, rate, at_least):
        against = f"google-adk's database service: {per_second(theirs)}"
        return Row(
            work,
            per_second(rate),
            against,
            rate / theirs,
            at_least=at_least,
            label=work.removesuffix(", through to history") + ": google-adk",
        )

    return [
        rate_row("PostgreSQL: 64 writers, through to history", by_redis, 25),
        rate_row("PostgreSQL: 64 writers, history acknowledging", by_history, 10),
        Row(
            "PostgreSQL: one append, history acknowledging, median",
            milliseconds(alone),
            f"google-adk's database service: {milliseconds(adk_alone)}",
            alone / adk_alone,
            at_most=1,
            label="PostgreSQL: one append, history acknowledging: google-adk",
        ),
    ]
