"""Batches through to history, beside Redis alone taking the same bytes from a client in C."""

import asyncio
import csv
import statistics
import time
from asyncio.subprocess import PIPE
from pathlib import Path

from redis.asyncio import Redis

from turnlog.cli.embedded import find_redis_server
from turnlog.schema import encode_event

from . import workload
from .harness import drained, fresh_stage
from .report import Row, per_second

WRITERS, BATCH, EVENTS = 8, 500, 100_000
ROUNDS = 3


async def _turnlog_rate(log, name, events):
    keys = workload.keys(EVENTS // BATCH, name)
    await asyncio.gather(*map(log.create, keys))
    waiting, began = iter(keys), time.perf_counter()

    async def write():
        for key in waiting:
            await log.append_many(key, events)

    await asyncio.gather(*(write() for _ in range(WRITERS)))
    await drained(log)
    return EVENTS / (time.perf_counter() - began)


async def _xadd_rate(stage, size):
    program = Path(find_redis_server()).with_name("redis-benchmark")
    load = ("-c", str(WRITERS), "-P", str(BATCH), "-n", str(EVENTS))
    command = ("XADD", "bare", "*", "event", "x" * size)
    socket = stage.bus.removeprefix("unix://")
    process = await asyncio.create_subprocess_exec(
        program, "-s", socket, "--csv", *load, *command, stdout=PIPE
    )
    output, _ = await process.communicate()
    async with Redis.from_url(stage.bus) as redis:
        assert await redis.xlen("bare") >= EVENTS
        await redis.delete("bare")
    [result] = csv.DictReader(output.decode().splitlines())
    return float(result["rps"])


async def measure():
    events, ours, bare = workload.events(BATCH), [], []
    size = round(statistics.mean(len(encode_event(event)) for event in events))
    async with fresh_stage() as stage, stage.running() as log:
        for n in range(ROUNDS):
            ours.append(await _turnlog_rate(log, f"round{n}", events))
            bare.append(await _xadd_rate(stage, size))
    ours, bare = statistics.median(ours), statistics.median(bare)
    work = f"Bulk append, through to history: {WRITERS} writers, {BATCH} events a call"
    against = f"redis-benchmark, pipelined XADD of {size} bytes: {per_second(bare)}"
    return [
        Row(
            work,
            per_second(ours),
            against,
            ours / bare,
            at_least=0.6,
            label="Bulk append: redis-benchmark's pipelined XADD",
        )
    ]
