"""The same work at one size and at ten times that: its CPU time for each event, and its memory.

The time is that of the client, Redis and the session consumer together; for viewers, the gateway's.
"""

import asyncio
import random
import statistics
from contextlib import asynccontextmanager

from redis.asyncio import Redis

from . import workload
from .harness import MB, cpu_seconds, drained, fresh_stage, peak_memory, until
from .report import Row
from .throughput import WRITERS
from .viewers import SSE, VIEWERS_A_SESSION, on_uvloop, trials

SESSIONS, EVENTS, WATCHED_SESSIONS = 4_000, 20_000, 50
CHUNKS_A_SECOND = 2000
MOST_GROWTH = 1.25
TURNS = 5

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


@asynccontextmanager
async def _among_cold_sessions(count):
    keys, [event] = workload.keys(count, "cold"), workload.events(1)
    chosen = random.Random(0).sample(keys, SESSIONS)

    async def turn(n):
        work = _each(lambda key: log.append(key, event), some := chosen[n::TURNS])
        return *await _cost(stage, log, work, len(some)), at_rest

    async with fresh_stage() as stage, stage.running() as log:
        await _each(log.create, keys)
        at_rest = await _redis_memory_at_rest(stage)
        yield turn


@asynccontextmanager
async def _in_a_long_session(count):
    [key] = workload.keys(1, "long")

    async def append_and_read_back(events):
        before = (await log.get(key, num_recent_events=0)).seq
        await _each(lambda event: log.append(key, event), events)
        await drained(log)
        assert sum([1 async for _ in log.records(key, first_seq=before + 1)]) == len(events)

    async def turn(_):
        events = workload.events(EVENTS // TURNS)
        return await _cost(stage, log, append_and_read_back(events), len(events))

    async with fresh_stage() as stage, stage.running() as log:
        await log.create(key)
        for seed in range(1, count // _BATCH + 1):
            await log.append_many(key, workload.events(_BATCH, seed))
            await drained(log)
        yield turn


@asynccontextmanager
async def _with_viewers(sessions):
    async def turn(_):
        return [(await trial(CHUNKS_A_SECOND, seconds=2)).cpu_a_chunk]

    async with trials(SSE, sessions) as trial:
        yield turn


async def _in_turns(setting, size):
    """The median figures at a size and at ten times that. Taking turns, they share the noise."""
    async with setting(size) as small, setting(size * 10) as large:
        turns = [(await small(n), await large(n)) for n in range(TURNS)]
    sides = zip(*turns, strict=True)
    return [list(map(statistics.median, zip(*side, strict=True))) for side in sides]


async def _compare(work, noun, setting, size, *, each=1):
    """Rows for what the turns of `setting(size)` give, in the order of `figures`."""
    figures = [
        ("CPU for each event", lambda seconds: f"{seconds * 1e6:.0f} µs"),
        ("the session consumer's memory", "{:.0f} MB".format),
        ("Redis's memory at rest", "{:.1f} MB".format),
    ]
    small, large = await on_uvloop(_in_turns(setting, size))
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
