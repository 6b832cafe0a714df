"""Runs on a worker process: how soon the first chunk comes, and what many waiting runs cost."""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

from redis.asyncio import Redis

from turnlog.schema import Event

from . import workload
from .harness import fresh_stage, median_times, peak_memory, until
from .latency import bare_xadd
from .report import Row, milliseconds

ROUNDS, TURNS_A_ROUND = 10, 30
IDLE_SECONDS = 0.03
RUNS, CHUNKS, MODEL_SECONDS = 500, 10, 1.0


async def _answer(context):
    """The message says how many chunks to stream, and how long the model takes over each."""
    chunks, seconds = context.message.text.split()
    answer = Event.message("model", "word " * int(chunks))
    for _ in range(int(chunks)):
        if float(seconds):
            await asyncio.sleep(float(seconds))
        yield Event.message("model", "word ", partial=True).replace(id=answer.id)
    yield answer


agent = SimpleNamespace(name="model", run=_answer)


@asynccontextmanager
async def _working():
    async with (
        fresh_stage() as stage,
        stage.running() as log,
        stage.turnlog("worker", f"{__name__}:agent") as worker,
    ):
        await until(log.status, lambda status: status.run_workers, timeout=20)
        yield stage, log, worker


async def _first_chunk():
    [key], ours, bare = workload.keys(1, "turns"), [], []
    async with _working() as (stage, log, _), Redis.from_url(stage.bus) as redis:
        await log.create(key)
        async with log.follow(key) as feed:
            for _ in range(ROUNDS):
                bare += await median_times([bare_xadd(redis, 200)], rounds=200)
                for _ in range(TURNS_A_ROUND):
                    await asyncio.sleep(IDLE_SECONDS)
                    began = time.perf_counter()
                    await log.submit(key, "1 0")
                    while (await anext(feed)).kind != "chunk":
                        pass
                    ours.append(time.perf_counter() - began)
                    while (await anext(feed)).kind != "run":
                        pass
    ours, bare = statistics.median(ours), statistics.median(bare)
    work = "Submit to first chunk at a viewer, idle worker process, instant model"
    against = f"bare XADD: {milliseconds(bare)}"
    return [Row(work, milliseconds(ours), against, ours / bare, at_most=20)]


async def _waiting_runs():
    keys, streaming, together, done = workload.keys(RUNS, "waiting"), set(), 0, 0
    async with _working() as (_, log, worker), asyncio.timeout(120):
        await asyncio.gather(*map(log.create, keys))
        with peak_memory(worker.pid) as peak:
            async with log.watch() as feed:
                began = time.perf_counter()
                await asyncio.gather(*(log.submit(k, f"{CHUNKS} {MODEL_SECONDS}") for k in keys))
                while done < RUNS:
                    record = await anext(feed)
                    if record.kind == "chunk":
                        streaming.add(record.key)
                        together = max(together, len(streaming))
                    elif record.run and not record.run.is_open:
                        if record.run.status != "done":
                            raise RuntimeError(f"A run did not finish: {record.run}")
                        streaming.remove(record.key)
                        done += 1
                took = time.perf_counter() - began
    work = f"{RUNS} concurrent runs that mostly wait, on one worker"
    alone = f"its model alone: {CHUNKS * MODEL_SECONDS:g} s a run"
    return [
        Row(f"{work}: streaming at once", f"{took:.3g} s in all", alone, together, "", RUNS),
        Row(f"{work}: peak memory", f"{peak():.0f} MB", "", peak(), " MB", at_most=300),
    ]


async def measure():
    return [*await _first_chunk(), *await _waiting_runs()]
