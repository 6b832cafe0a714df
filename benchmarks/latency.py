"""One append alone, beside a bare XADD of the same bytes."""

from redis.asyncio import Redis

from turnlog.schema import encode_event

from . import workload
from .harness import fresh_stage, median_times
from .report import Row, milliseconds

APPENDS = 5000


def bare_xadd(redis, count):
    payloads = list(map(encode_event, workload.events(count)))
    return lambda n: redis.xadd("bare", {"event": payloads[n]})


async def measure():
    events, [key] = workload.events(APPENDS), workload.keys(1, "alone")
    async with fresh_stage() as stage, stage.running() as log, Redis.from_url(stage.bus) as redis:
        await log.create(key)
        calls = [lambda n: log.append(key, events[n]), bare_xadd(redis, APPENDS)]
        # Long turns, so that the consumer's work falls on turnlog's side.
        ours, bare = await median_times(calls, rounds=APPENDS, block=500)
    against = f"bare XADD: {milliseconds(bare)}"
    goals = {"at_most": 2.5, "stretch": 2, "label": "One append: a bare XADD"}
    return [Row("One append alone, median", milliseconds(ours), against, ours / bare, **goals)]
