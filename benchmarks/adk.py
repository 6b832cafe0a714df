"""Through google-adk's interface, against the best of its own durable services for each row."""

import statistics
from contextlib import asynccontextmanager
from functools import partial

from turnlog.producers.adk import TurnlogSessionService

from . import peers, workload
from .harness import drained, fresh_stage, median_times
from .report import Row, milliseconds, per_second
from .throughput import ROUNDS, adk_rate, best_adk_rate

SESSION_EVENTS = 1000
GROWN_SESSIONS = 5
LOADS = 30
SESSION = {"app_name": "shop", "user_id": "ann", "session_id": "long"}


@asynccontextmanager
async def contenders():
    """On new servers: google-adk's Redis service leaves hundreds of megabytes to write out."""
    async with fresh_stage() as stage, stage.running() as log, peers.adk_services(stage) as theirs:
        yield log, [TurnlogSessionService(log=log), *theirs.values()], list(theirs)


async def append_times(services):
    """Each service's median append, over one session that grows to its full length."""

    async def appender(service):
        session = await service.create_session(**SESSION)
        events = workload.adk_events(SESSION_EVENTS)
        return lambda n: service.append_event(session, events[n])

    calls = [await appender(service) for service in services]
    return await median_times(calls, rounds=SESSION_EVENTS, block=100)


async def load_times(services):
    async def load(service, _):
        assert len((await service.get_session(**SESSION)).events) == SESSION_EVENTS

    return await median_times([partial(load, service) for service in services], rounds=LOADS)


async def with_tool_calls(services):
    """Replace the session by one whose events have no short cut."""
    calls = [call.replace(id=f"e{n}") for n, call in enumerate(workload.tool_calls(SESSION_EVENTS))]
    for service in services:
        await service.delete_session(**SESSION)
        await service.append_events(
            await service.create_session(**SESSION), workload.for_adk(calls)
        )


def time_row(work, times, names, at_most):
    ours, *others = times
    best, name = min(zip(others, names, strict=True))
    against = f"its fastest ({name}): {milliseconds(best)}"
    return Row(
        f"google-adk: {work}",
        milliseconds(ours),
        against,
        ours / best,
        at_most=at_most,
        label=f"Drop-in, {work.partition(', median')[0]}: google-adk",
    )


async def measure():
    async with fresh_stage() as stage, stage.running() as log:
        ours = TurnlogSessionService(log=log)
        rates = [
            await adk_rate(ours, f"round{round}", waves=4, arrived=partial(drained, log))
            for round in range(ROUNDS)
        ]
        best, name = await best_adk_rate(stage)
    appends = []
    for _ in range(GROWN_SESSIONS - 1):
        async with contenders() as (_, services, _):
            appends.append(await append_times(services))
    async with contenders() as (log, services, theirs):
        appends.append(await append_times(services))
        await drained(log)
        loads = await load_times(services)
        await with_tool_calls(services)
        await drained(log)
        call_loads = await load_times(services)
    appends = list(map(statistics.median, zip(*appends, strict=True)))
    rate, against = statistics.median(rates), f"its fastest ({name}): {per_second(best)}"
    work = "google-adk: 64 sessions appending, through to history"
    return [
        Row(
            work,
            per_second(rate),
            against,
            rate / best,
            at_least=20,
            label="Drop-in, 64 sessions: google-adk",
        ),
        time_row("one append, median up to 1,000 events", appends, theirs, 0.25),
        time_row("load 1,000 events", loads, theirs, 0.5),
        time_row("load 1,000 tool calls", call_loads, theirs, 1),
    ]
