"""A user's consumer on a backlog: a handler that mostly waits, and ones that do nothing."""

import asyncio
import time

import anyio

from turnlog.consumers import Consumer, consume

from . import workload
from .harness import drained, fresh_stage, until
from .report import Row, per_second

SESSIONS, EVENTS_A_SESSION = 200, 200
HANDLER_SECONDS = 0.01


async def _wait(_):
    await asyncio.sleep(HANDLER_SECONDS)


async def _nothing(_):
    pass


async def _rate(log, name, handler, **options):
    """Records a second, from the consumer's start until its position is stored."""
    seqs = {}

    async def checking(given):
        await handler(given)
        for record in given if isinstance(given, list) else [given]:
            if record.seq != seqs.get(record.key, 0) + 1:
                raise RuntimeError(f"Seq {record.seq} of {record.key} came out of turn.")
            seqs[record.key] = record.seq

    began = time.perf_counter()
    async with anyio.create_task_group() as tasks:
        await tasks.start(consume, log, Consumer(name, checking, start="first", **options))
        await until(log.status, lambda status: status.lag[name] == 0, every=0.05)
        took = time.perf_counter() - began
        tasks.cancel_scope.cancel()
    if sum(seqs.values()) != SESSIONS * EVENTS_A_SESSION:
        raise RuntimeError(f"The {name} consumer missed records.")
    return SESSIONS * EVENTS_A_SESSION / took


async def measure():
    async with fresh_stage() as stage, stage.running() as log:
        events = list(workload.events(EVENTS_A_SESSION))
        for key in workload.keys(SESSIONS, "consumed"):
            await log.create(key)
            await log.append_many(key, events)
        await drained(log)
        waiting = await _rate(log, "waiting", _wait)
        single = await _rate(log, "single", _nothing)
        batched = await _rate(log, "batched", _nothing, batch=500)
    serial = 1 / HANDLER_SECONDS
    work = f"A handler that waits {HANDLER_SECONDS * 1000:g} ms a record, over {SESSIONS} sessions"
    against = f"one at a time, at best: {per_second(serial)}"
    return [
        Row(work, per_second(waiting), against, waiting / serial, at_least=50),
        Row("A handler that does nothing, one process", per_second(single)),
        Row("The same in batches of 500", per_second(batched)),
    ]
