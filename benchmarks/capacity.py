"""The CPU that an event costs in each role, and what a million a second would take.

Every role is a process of its own, on PostgreSQL, under 64 writers that each await their append.
The sinks take the whole log afterwards, in full pages, as they do when they are the bottleneck.
The computed rows take the costs with history acknowledging, as it does on a Cluster, and assume
that they stay as they are on one machine.
"""

import asyncio
import json
import math
import os
import sys
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import psutil
from redis.asyncio import Redis

from turnlog.consumers import consumer
from turnlog.schema import encode_event

from . import workload
from .harness import fresh_stage, until
from .http_appends import http_client
from .report import Row, per_second
from .throughput import WRITERS
from .viewers import SSE, session_path, turnlog_gateway

# The tests' server, which is imported from there.
sys.path.append(str(Path(__file__).parent.parent / "tests"))

EVENTS_A_WRITER = 500
TARGET_RATE = 1_000_000
MACHINE_CORES, MACHINE_LOAD = 16, 0.6

REDIS, POSTGRES, AUDIT = "Redis", "PostgreSQL, storing", "the audit sink"
SESSION, OWN = "the session consumer", "a consumer whose handler does nothing"


@consumer("idle", start="first")
async def idle(_):
    pass


def _cpu(process):
    """Seconds so far. A server's include those of its children, living or dead."""
    seconds = sum(process.cpu_times()[:4])
    for child in process.children() if process.pid != os.getpid() else ():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds


@contextmanager
def _costs_of(processes, events):
    """Yields a dict that, after the block, has each process's CPU seconds an event."""
    before, costs = {role: _cpu(process) for role, process in processes.items()}, {}
    yield costs
    costs |= {role: (_cpu(each) - before[role]) / events for role, each in processes.items()}


@asynccontextmanager
async def _consuming(stage, target):
    command = ("-m", "turnlog.cli", "consume", target, "--json", *stage.options)
    async with stage.python(*command, stdout=PIPE) as process:
        json.loads(await process.stdout.readline())
        yield psutil.Process(process.pid)


class _Load:
    """Rounds of events, each on sessions of its own."""

    def __init__(self, log):
        self.appended = 0
        self._log = log
        self._events = [workload.events(EVENTS_A_WRITER, n) for n in range(WRITERS)]

    async def costs(self, name, write, processes):
        """Each process's CPU seconds an event, until every consumer has caught up."""
        keys = workload.keys(WRITERS, name)
        await asyncio.gather(*map(self._log.create, keys))
        await self.settle()
        count = WRITERS * EVENTS_A_WRITER
        with _costs_of(processes, count) as costs:
            await asyncio.gather(*map(write, keys, self._events))
            await self.settle()
        self.appended += count
        stored = await self._log.list(keys[0].app, with_state=False)
        if sum(each.seq for each in stored if each.key.session == name) != count:
            raise RuntimeError(f"Events of the round {name} are missing.")
        return costs

    async def append(self, key, events):
        for event in events:
            await self._log.append(key, event)

    async def settle(self):
        await until(self._log.status, lambda status: not any(status.lag.values()), every=0.2)


async def _gateway_costs(stage, load):
    async def post(key, events):
        async with http_client(gateway.port) as send:
            for event in events:
                body = json.loads(encode_event(event))
                if not await send("POST", f"{session_path(key)}/events", body):
                    raise RuntimeError("An append over HTTP failed.")

    async def view(key, events):
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
        writer.write(SSE.request(key))
        await reader.readuntil(b'"created"')
        last = f'"seq":{len(events)},'.encode()

        async def read_all():
            seen = b""
            while last not in seen:
                if not (more := await reader.read(1 << 16)):
                    raise RuntimeError("A stream ended early.")
                seen = seen[-len(last) :] + more

        await asyncio.gather(load.append(key, events), read_all())
        writer.close()

    async with turnlog_gateway(stage) as gateway:
        taking = {"the gateway, taking it in a request of its own": gateway.process}
        showing = {"the gateway, showing it to one viewer": gateway.process}
        return await load.costs("post", post, taking) | await load.costs("view", view, showing)


async def _sink_costs(stage, load, postgres):
    costs = {}
    for role, target in ((AUDIT, "audit"), (OWN, f"{__name__}:idle")):
        async with _consuming(stage, target) as sink:
            processes = {role: sink, f"PostgreSQL, serving {role}": postgres}
            with _costs_of(processes, load.appended) as own:
                await load.settle()
        costs |= own
    return costs


async def _costs(server, appendfsync):
    async with AsyncExitStack() as stack:
        enter, database = stack.enter_async_context, stack.enter_context(server.database())
        stage = await enter(fresh_stage(history=database.url))
        async with Redis.from_url(stage.bus) as redis:
            await redis.config_set("appendfsync", appendfsync)
            redis_process = psutil.Process((await redis.info("server"))["process_id"])
        [(checkpointer,)] = server.sql(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"
        )
        postgres = psutil.Process(checkpointer).parent()
        load = _Load(await enter(stage.connect()))
        storing = {"the writer": psutil.Process(), REDIS: redis_process}
        storing |= {SESSION: await enter(_consuming(stage, "session")), POSTGRES: postgres}
        costs = await load.costs("store", load.append, storing)
        gateway = await _gateway_costs(stage, load)
        return costs | await _sink_costs(stage, load, postgres) | gateway


def _microseconds(seconds):
    return f"{seconds * 1e6:.0f} µs"


def _computed_rows(costs):
    at = f"Computed, for {TARGET_RATE:,} events a second"
    for role, cost in costs.items():
        yield Row(f"{at}: {role}", f"{cost * TARGET_RATE:.0f} cores")
    cores = sum(costs.values()) * TARGET_RATE
    machines = math.ceil(cores / (MACHINE_CORES * MACHINE_LOAD))
    size = f"of {MACHINE_CORES} cores, {MACHINE_LOAD:.0%} busy"
    yield Row(f"{at}: all of these", f"{cores:.0f} cores", f"{machines} machines {size}")
    for limit, cores, role in (
        ("the one audit sink", 1, AUDIT),
        ("one Redis thread", 1, REDIS),
        ("session consumers, on the default 16 partitions", 16, SESSION),
        (f"a PostgreSQL primary of {MACHINE_CORES} cores, by CPU alone", MACHINE_CORES, POSTGRES),
    ):
        yield Row(f"Computed, the most for {limit}", per_second(round(cores / costs[role], -3)))


async def measure():
    from support.postgres import PostgresServer

    # Not in /tmp, which is often memory, where an fsync costs nothing.
    with PostgresServer(fsync=True, local=True, parent="/var/tmp") as server:
        by_redis, by_history = await _costs(server, "always"), await _costs(server, "everysec")
    measured = [
        Row(
            f"CPU an event: {role}",
            _microseconds(cost),
            f"with history acknowledging: {_microseconds(by_history[role])}",
        )
        for role, cost in by_redis.items()
    ]
    return [*measured, *_computed_rows(by_history)]
