"""64 writers, each awaiting its append, counted until the events have arrived.

Every contender gets the same sessions of 100 events, one for each writer at a time. The fast ones
get several in a row, so that each is timed for seconds.
"""

import asyncio
import statistics
import time
from asyncio.subprocess import DEVNULL, PIPE
from functools import partial

from turnlog.schema import encode_event

from . import peers, workload
from .harness import drained, fresh_stage
from .report import Row, per_second

WRITERS = 64
SESSION_EVENTS = 100
ROUNDS = 5
SLOW_PEER_SECONDS = 10


async def writers_rate(appends, make_events, *, arrived=None, seconds=None):
    """Events a second. Each of `appends` adds to one session; `seconds` cuts a slow run short."""
    sessions = [(append, make_events(SESSION_EVENTS, n)) for n, append in enumerate(appends)]
    written, began = 0, time.perf_counter()

    async def write(own):
        nonlocal written
        for append, events in own:
            for event in events:
                await append(event)
                written += 1
                if seconds and time.perf_counter() - began > seconds:
                    return

    await asyncio.gather(*(write(sessions[n::WRITERS]) for n in range(WRITERS)))
    if arrived:
        await arrived()
    return written / (time.perf_counter() - began)


async def turnlog_rate(log, name, *, stored=True):
    keys = [key for wave in range(10) for key in workload.keys(WRITERS, f"{name}-{wave}")]
    await asyncio.gather(*map(log.create, keys))
    appends = [partial(log.append, key) for key in keys]
    return await writers_rate(appends, workload.events, arrived=stored and partial(drained, log))


async def rate_without_history():
    """What the writers and Redis reach when they have the machine to themselves."""
    async with fresh_stage() as stage, stage.connect() as log:
        return await turnlog_rate(log, "alone", stored=False)


async def faststream_rate(stage):
    sessions = WRITERS * 4
    command = ("-m", peers.__name__, stage.bus, str(sessions * SESSION_EVENTS))
    async with (
        stage.python(*command, stdout=DEVNULL, stderr=PIPE) as subscriber,
        peers.faststream_broker(stage.bus) as broker,
    ):

        def publish(event):
            return broker.publish(encode_event(event), stream=peers.STREAM)

        async def hear(word):
            assert await subscriber.stderr.readline() == word

        await hear(b"ready\n")
        arrived = partial(hear, b"done\n")
        return await writers_rate([publish] * sessions, workload.events, arrived=arrived)


async def adk_rate(service, name, *, waves=1, arrived=None):
    async def append(session, event):
        # Under this load google-adk's SQLite stores give up on their lock, and a user would retry.
        while True:
            try:
                return await service.append_event(session, event)
            except Exception as error:
                if "database is locked" not in str(error):
                    raise

    sessions = [
        await service.create_session(app_name=key.app, user_id=key.user, session_id=key.session)
        for wave in range(waves)
        for key in workload.keys(WRITERS, f"{name}-{wave}")
    ]
    appends = [partial(append, session) for session in sessions]
    return await writers_rate(
        appends, workload.adk_events, arrived=arrived, seconds=SLOW_PEER_SECONDS
    )


async def best_adk_rate(stage):
    async with peers.adk_services(stage) as services:
        return max([(await adk_rate(service, "peer"), name) for name, service in services.items()])


async def measure():
    ours, faststream, unstored = [], [], []
    async with fresh_stage() as stage, stage.running() as log:
        for round in range(ROUNDS):
            ours.append(await turnlog_rate(log, f"round{round}"))
            faststream.append(await faststream_rate(stage))
            unstored.append(await rate_without_history())
        adk, name = await best_adk_rate(stage)
    rate, faststream, unstored = map(statistics.median, (ours, faststream, unstored))
    others = [
        ("FastStream, storing nothing", faststream, 3, 5),
        (f"google-adk's fastest ({name})", adk, 40, 60),
    ]
    rows = [
        Row(
            "64 writers, through to history",
            per_second(rate),
            f"{peer}: {per_second(theirs)}",
            rate / theirs,
            at_least=target,
            stretch=stretch,
            label=f"64 writers: {peer}",
        )
        for peer, theirs, target, stretch in others
    ]
    against = f"FastStream, storing nothing: {per_second(faststream)}"
    work = "64 writers, to Redis only: the session consumer is stopped"
    return [*rows, Row(work, per_second(unstored), against, unstored / faststream)]
