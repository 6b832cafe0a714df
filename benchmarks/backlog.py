"""A backlog of a million events is drained; then a long session is timed in that history."""

import asyncio
import time
from contextlib import suppress

from . import workload
from .harness import MB, drained, fresh_stage, median_times, peak_memory, until
from .report import Row, milliseconds, per_second

SESSIONS = 2000
EVENTS_EACH = 500
LONG_SESSION = 20_000
NEAR_IDLE_MB = 5


async def publish(log, keys):
    for first in range(0, len(keys), 100):
        group = keys[first : first + 100]
        await asyncio.gather(*map(log.create, group))
        for turn in range(0, EVENTS_EACH, 10):
            events = workload.events(10, turn)
            await asyncio.gather(*(log.append_many(key, events) for key in group))


async def drain(stage, log):
    async def redis_size():
        return (await log.status()).bus_memory / MB

    idle = await redis_size()
    await publish(log, workload.keys(SESSIONS, "backlog"))
    full, backlog = await redis_size(), (await log.status()).lag["session"]
    async with stage.turnlog("consume", "session") as consumer:
        with peak_memory(consumer.pid) as peak:
            began = time.perf_counter()
            await drained(log, every=0.1)
            rate = backlog / (time.perf_counter() - began)
            with suppress(TimeoutError):
                await until(redis_size, lambda now: now < idle + 1, timeout=40, every=0.5)
    after = await redis_size()
    sizes = f"{full:.0f} MB, then {after:.1f} MB"
    return [
        Row(
            "Consumer's memory, draining a million events",
            per_second(rate),
            "",
            peak(),
            " MB",
            at_most=200,
        ),
        Row(
            "Redis above idle afterwards",
            sizes,
            f"idle: {idle:.1f} MB",
            after - idle,
            " MB",
            at_most=NEAR_IDLE_MB,
        ),
    ]


async def long_session(log):
    [long], new = workload.keys(1, "long"), workload.keys(20, "new")
    await log.create(long)
    for seed in range(LONG_SESSION // 1000):
        await log.append_many(long, workload.events(1000, seed))
    for key in new:
        await (await log.create(key)).append_many(workload.events(10))
    await drained(log)
    events = workload.events(2000, seed=-1)
    work = {
        "Append": lambda key, n: log.append(key, events[n]),
        "Tail read": lambda key, n: log.get(key, num_recent_events=10),
    }
    rows = []
    for name, call in work.items():
        calls = [lambda n, call=call: call(long, n), lambda n, call=call: call(new[n // 100], n)]
        in_long, in_new = await median_times(calls, rounds=len(events))
        against = f"a new session: {milliseconds(in_new)}"
        title = f"{name} with 20,000 events in the session"
        rows.append(Row(title, milliseconds(in_long), against, in_long / in_new, at_most=1.2))
        await drained(log)
    return rows


async def measure():
    async with fresh_stage() as stage:
        async with stage.connect() as log:
            rows = await drain(stage, log)
        async with stage.running() as log:
            return rows + await long_session(log)
