"""A million events are replayed, rebuilt and exported; and sessions are read, now and as they were.

Each command runs in a process of its own, whose memory is watched.
"""

import asyncio
import time
from asyncio.subprocess import PIPE
from functools import partial

from turnlog.schema import SessionKey

from . import peers, workload
from .adk import LOADS, SESSION, SESSION_EVENTS
from .backlog import LONG_SESSION
from .harness import drained, fresh_stage, median_times, peak_memory
from .report import Row, milliseconds, per_second
from .throughput import turnlog_rate

MILLION = 1_000_000
LONG_KEY = SessionKey("shop", "ann", "million")

_BATCH = 250
_BATCHES_AHEAD = 100


async def fill(log, keys):
    """Put a million events in history, spread over these sessions. It needs a session consumer."""
    await asyncio.gather(*map(log.create, keys))
    for batch in range(MILLION // _BATCH):
        await log.append_many(keys[batch % len(keys)], workload.events(_BATCH, batch))
        if batch % _BATCHES_AHEAD == 0:
            await drained(log)
    await drained(log)


async def run_command(stage, *args):
    """The seconds that a command takes, its peak memory in MB, and the lines that it prints."""
    began, lines = time.perf_counter(), 0
    async with stage.python("-m", "turnlog.cli", *args, *stage.options, stdout=PIPE) as process:
        with peak_memory(process.pid) as peak:
            while output := await process.stdout.read(2**20):
                lines += output.count(b"\n")
        assert await process.wait() == 0
    return time.perf_counter() - began, peak(), lines


async def memory_row(stage, *args, lines):
    seconds, peak, printed = await run_command(stage, *args)
    assert printed >= lines
    work = f"Memory of `{args[0]}`, over a million events"
    return Row(work, per_second(MILLION / seconds), "", peak, " MB", at_most=200)


async def many_sessions():
    async with fresh_stage() as stage, stage.running() as log:
        live = await turnlog_rate(log, "live")
        await fill(log, workload.keys(2000, "filled"))
        began = time.perf_counter()
        count = 0
        async for record in log.replay():
            count += record.kind == "event"
        rate = count / (time.perf_counter() - began)
        against = f"64 live writers: {per_second(live)}"
        return [
            Row("Replay from history, decoded", per_second(rate), against, rate / live, at_least=3),
            await memory_row(stage, "replay", "--json", lines=MILLION),
            await memory_row(stage, "rebuild", lines=1),
        ]


async def past_state(log):
    [key] = workload.keys(1, "long")
    await log.create(key, state={"user:tier": "gold", "app:sale": True})
    for seed in range(LONG_SESSION // 1000):
        await log.append_many(key, workload.events(1000, seed))
    await drained(log)
    seqs = (1, LONG_SESSION // 2, LONG_SESSION)
    reads = [lambda _, at=at: log.get(key, at=at, num_recent_events=0) for at in seqs]
    whole, *pasts = await median_times([lambda _: log.get(key), *reads], rounds=10)
    work, slowest = "The state at a seq of 20,000, at worst", max(pasts)
    against = f"loading the session: {milliseconds(whole)}"
    return Row(work, milliseconds(slowest), against, slowest / whole, at_most=1)


async def load(stage, log):
    async def ours(_):
        assert len((await log.get(key)).events) == SESSION_EVENTS

    async def theirs(service, _):
        assert len((await service.get_session(**SESSION)).events) == SESSION_EVENTS

    key = SessionKey(*SESSION.values())
    await (await log.create(key)).append_many(workload.events(SESSION_EVENTS))
    await drained(log)
    async with peers.adk_services(stage) as services:
        for service in services.values():
            session = await service.create_session(**SESSION)
            await service.append_events(session, workload.adk_events(SESSION_EVENTS))
        calls = [ours, *(partial(theirs, service) for service in services.values())]
        taken, *others = await median_times(calls, rounds=LOADS)
    best, name = min(zip(others, services, strict=True))
    against = f"google-adk's fastest ({name}): {milliseconds(best)}"
    return Row(
        "Load 1,000 events",
        milliseconds(taken),
        against,
        taken / best,
        at_most=0.1,
        label="Load 1,000 events: google-adk",
    )


async def long_sessions():
    async with fresh_stage() as stage, stage.running() as log:
        rows = [await load(stage, log), await past_state(log)]
        await fill(log, [LONG_KEY])
        ids = (LONG_KEY.app, LONG_KEY.user, LONG_KEY.session)
        return [*rows, await memory_row(stage, "export", *ids, lines=MILLION)]


async def measure():
    return await many_sessions() + await long_sessions()
