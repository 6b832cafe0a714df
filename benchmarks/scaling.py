"""The same work at one size and at ten times that: its CPU time for each event, and its memory.

The time is that of the client, Redis and the session consumer together; for viewers, the gateway's.
"""

import asyncio
import random
import statistics

from redis.asyncio import Redis

from . import workload
from .harness import MB, cpu_seconds, drained, fresh_stage, peak_memory, until
from .report import Row
from .throughput import WRITERS
from .viewers import SSE, VIEWERS_A_SESSION, on_uvloop, trials

SESSIONS, EVENTS, WATCHED_SESSIONS = 4_000, 20_000, 50
CHUNKS_A_SECOND = 2000
MOST_GROWTH = 1.25

_BATCH = 500


async def _each(call, items):
    waiting = iter(items)

    async def work():
        for item in waiting:
            await call(item)

    await asyncio.gather(*(work() for _ in range(WRITERS)))


async def _cost(stage, log, work, events):
    """The CPU seconds for each event of some work, and the session consumer's peak memory."""
    with peak_memory(stage.consumer.pid) as peak:
        began = cpu_seconds()
        await work
        await drained(log, every=0.05)
        return (cpu_seconds() - began) / events, peak()


async def _redis_memory_at_rest(stage):
    async with Redis.from_url(stage.bus) as redis:
        await until(lambda: redis.keys("*}:active"), lambda found: not found, every=0.5)
        return (await redis.info("memory"))["used_memory"] / MB


async def _among_cold_sessions(count):
    keys, [event] = workload.keys(count, "cold"), workload.events(1)
    async with fresh_stage() as stage, stage.running() as log:
        await _each(log.create, keys)
        at_rest = await _redis_memory_at_rest(stage)
        work = _each(lambda key: log.append(key, event), random.Random(0).sample(keys, SESSIONS))
        return *await _cost(stage, log, work, SESSIONS), at_rest


async def _in_a_long_session(count):
    [key] = workload.keys(1, "long")

    async def append_and_read_back(events):
        await _each(lambda event: log.append(key, event), events)
        await drained(log)
        assert sum([1 async for _ in log.records(key, first_seq=count + 1)]) == len(events)

    async with fresh_stage() as stage, stage.running() as log:
        await log.create(key)
        for seed in range(1, count // _BATCH + 1):
            await log.append_many(key, workload.events(_BATCH, seed))
            await drained(log)
        return await _cost(stage, log, append_and_read_back(workload.events(EVENTS)), EVENTS)


async def _with_viewers(sessions):
    async with trials(SSE, sessions) as trial:
        return [statistics.median([(await trial(CHUNKS_A_SECOND)).cpu_a_chunk for _ in range(3)])]


async def _compare(work, noun, measure, size, *, each=1):
    """Rows for what `measure(size)` gives, in the order of `figures`."""
    figures = [
        ("CPU for each event", lambda seconds: f"{seconds * 1e6:.0f} µs"),
        ("the session consumer's memory", "{:.0f} MB".format),
        ("Redis's memory at rest", "{:.1f} MB".format),
    ]
    small, large = await on_uvloop(measure(size)), await on_uvloop(measure(size * 10))
    return [
        Row(
            f"{work} {size * each * 10:,} {noun}: {figure}",
            show(after),
            f"{size * each:,} {noun}: {show(before)}",
            after / before,
            at_most=MOST_GROWTH,
        )
        for (figure, show), before, after in zip(figures, small, large, strict=False)
    ]


async def measure():
    return [
        *await _compare("Appends among", "cold sessions", _among_cold_sessions, SESSIONS),
        *await _compare("Appends and reads after", "events", _in_a_long_session, EVENTS),
        *await _compare(
            "Chunks to", "viewers", _with_viewers, WATCHED_SESSIONS, each=VIEWERS_A_SESSION
        ),
    ]
