"""Odd inputs through each interface: the CPU time for each unit at a size, and at ten times that.

The time is that of the client, Redis, the session consumer and the gateway together. Work on a
small session is done ten times, so that both sides of a ratio handle the same amount.
"""

import asyncio
import itertools
import json
import random
import statistics
from contextlib import asynccontextmanager

import httpx
import websockets
from redis.asyncio import Redis

from turnlog.producers import import_files
from turnlog.producers.adk import TurnlogSessionService
from turnlog.producers.adk.events import to_adk
from turnlog.schema import Event, SessionKey
from turnlog.schema.draft import draft_creation
from turnlog.sessions import export_session
from turnlog.sessions.lifecycle import begin_session

from .harness import cpu_seconds, drained, fresh_stage
from .inputs import INPUTS, as_lines
from .report import Row
from .viewers import API_KEY, session_path, turnlog_gateway

SESSIONS, SAMPLED_SESSIONS = 10_000, 2_000
ROUNDS = 3

_AT_ONCE = 500
_CREDENTIAL = {"Authorization": f"Bearer {API_KEY}"}


class Interfaces:
    """Each `through_…` writes events to an empty session, and reads them back."""

    def __init__(self, stage, log, http):
        self.stage, self.log, self.http = stage, log, http
        self.service = TurnlogSessionService(log=log)
        self._users = itertools.count()

    def new_key(self):
        return SessionKey("shop", f"user{next(self._users)}", "s")

    async def cost(self, work, units):
        began = cpu_seconds()
        await work
        await drained(self.log, every=0.05)
        return (cpu_seconds() - began) / units

    async def through_python(self, key, events):
        await self.log.append_many(key, events)
        assert len((await self.log.get(key)).events) == len(events)

    async def through_adk(self, key, events):
        ids = {"app_name": key.app, "user_id": key.user, "session_id": key.session}
        await self.service.append_events(await self.service.get_session(**ids), events)
        assert len((await self.service.get_session(**ids)).events) == len(events)

    async def through_gateway(self, key, lines):
        (await self.http.post(f"{session_path(key)}/events", content=lines)).raise_for_status()
        await self.get(session_path(key), num_recent_events=0)
        url = str(self.http.base_url.copy_with(scheme="ws", path="/v1/socket"))
        options = {"additional_headers": _CREDENTIAL, "max_size": None, "proxy": None}
        async with websockets.connect(url, **options) as socket:
            await socket.send(json.dumps({"op": "subscribe", "key": [key.app, key.user, "s"]}))
            # The answer and the session's creation come first.
            for _ in range(2 + lines.count(b"\n")):
                await socket.recv(decode=False)

    async def through_files(self, key, file):
        [result] = await import_files(self.log, [file], app=key.app, user=key.user, session="s")
        pieces = [piece async for piece in export_session(self.log, key)]
        assert len(pieces) == result.imported.added

    async def get(self, path, **query):
        return (await self.http.get(path, params=query)).raise_for_status()


@asynccontextmanager
async def _interfaces():
    async with fresh_stage() as stage, stage.running() as log, turnlog_gateway(stage) as gateway:
        url = f"http://127.0.0.1:{gateway.port}"
        options = {"headers": _CREDENTIAL, "timeout": 60, "trust_env": False}
        async with httpx.AsyncClient(base_url=url, **options) as http:
            yield Interfaces(stage, log, http)


async def _session_costs(ways, given, size, times):
    events = given.events(size)
    lines = as_lines(events)
    (file := ways.stage.directory / "session.jsonl").write_bytes(lines)

    async def cost(through, form):
        keys = [(await ways.log.create(ways.new_key())).key for _ in range(times)]
        return await ways.cost(_each(lambda key: through(key, form), keys, 1), size * times)

    return {
        "Python": await cost(ways.through_python, events),
        "google-adk": await cost(ways.through_adk, list(map(to_adk, events))),
        "HTTP and WebSocket": await cost(ways.through_gateway, lines),
        "import and export": await cost(ways.through_files, file),
    }


async def _each(call, items, at_once=_AT_ONCE):
    for start in range(0, len(items), at_once):
        await asyncio.gather(*map(call, items[start : start + at_once]))


async def _create(log, keys):
    # `log.create` would also read each back, which more than doubles the wait.
    client = await log.connections.client()
    await _each(lambda key: begin_session(client, key, [draft_creation({"n": 1})]), keys)
    await drained(log, every=0.05)


async def _one_user_costs(ways, count):
    app = f"app{count}"
    keys = [SessionKey(app, "ann", f"s{n}") for n in range(count)]
    pages = [f"/v1/console/apps/{app}/users/ann/sessions", "/v1/console/recent"] * 25
    return {
        "creating them": await ways.cost(_create(ways.log, keys), count),
        "listing them": await ways.cost(ways.log.list(app, "ann"), count),
        "a page of the console": await ways.cost(_each(ways.get, pages, 1), len(pages)),
    }


async def _cold_costs(count):
    keys = [SessionKey("shop", f"user{n}", "s") for n in range(count)]
    some, event = random.Random(0).sample(keys, SAMPLED_SESSIONS), Event.message("user", "Hi")
    async with _interfaces() as ways, Redis.from_url(ways.stage.bus) as redis:
        log = ways.log
        await _create(log, keys)
        await redis.flushall()  # Quicker than waiting for them all to go idle.
        await _each(log.get, keys[:_AT_ONCE])  # This recovers the partitions.
        return {
            "a read": await ways.cost(_each(log.get, some), len(some)),
            "an append": await ways.cost(_each(lambda k: log.append(k, event), some), len(some)),
        }


def _medians(rounds):
    return {work: statistics.median(costs[work] for costs in rounds) for work in rounds[0]}


def _rows(name, size, unit, small, large):
    return [
        Row(
            f"{name}: {work}",
            f"{size * 10:,} {unit}: {large[work] * 1e6:,.0f} µs",
            f"{size:,} {unit}: {small[work] * 1e6:,.0f} µs",
            large[work] / small[work],
        )
        for work in small
    ]


async def measure():
    rows = []
    async with _interfaces() as ways:
        for each in INPUTS:
            small, large = [], []
            for _ in range(ROUNDS):
                small.append(await _session_costs(ways, each, each.size, 10))
                large.append(await _session_costs(ways, each, each.size * 10, 1))
            rows += _rows(each.name, each.size, each.unit, _medians(small), _medians(large))
    async with _interfaces() as ways:
        costs = [await _one_user_costs(ways, count) for count in (SESSIONS, SESSIONS * 10)]
        rows += _rows("One user's sessions", SESSIONS, "sessions", *costs)
    costs = [await _cold_costs(count) for count in (SESSIONS, SESSIONS * 10)]
    return rows + _rows("Cold sessions", SESSIONS, "sessions", *costs)
