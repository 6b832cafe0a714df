"""Many light viewers of a gateway, and the highest rate of chunks that they get in time.

Every contender has the same publisher. A chunk's text is the time at which it was due, so a
publisher that falls behind hides nothing.
"""

import asyncio
import gc
import itertools
import json
import os
import re
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
import uvloop

from turnlog.consumers.tokens import make_token
from turnlog.schema import Content, Event, Part, SessionKey

from . import workload
from .harness import fresh_stage
from .report import milliseconds, per_second

SESSIONS, VIEWERS_A_SESSION = 500, 2
LATE_SECONDS = 0.05
TRIAL_SECONDS = 2.0
FIRST_RATE, HALVINGS = 2000, 4
API_KEY = "a-key-for-benchmarks"

_TICK_SECONDS = 0.002
_CONNECTING_AT_ONCE = 100


def session_path(key):
    return f"/v1/apps/{key.app}/users/{key.user}/sessions/{key.session}"


def http_request(method, path, credential, *headers, body=b""):
    head = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {credential}"]
    length = [f"Content-Length: {len(body)}"] if body else []
    return "\r\n".join([*head, *length, *headers, "", ""]).encode() + body


def browser_request(method, path, key, *headers, body=b""):
    """With a token, so that redaction is part of what is measured."""
    token = make_token(API_KEY, key.app, key.user, write=True)
    return http_request(method, path, token, *headers, body=body)


class Gateway(NamedTuple):
    port: int
    process: psutil.Process


@asynccontextmanager
async def serving(stage, *args, **options):
    """Run a Python program that prints `{"url": …}` once it listens."""
    async with stage.python(*args, stdout=asyncio.subprocess.PIPE, **options) as process:
        url = json.loads(await process.stdout.readline())["url"]
        yield Gateway(urlsplit(url).port, psutil.Process(process.pid))


def turnlog_gateway(stage):
    command = ("-m", "turnlog.cli", "serve", "--port", "0", "--json", *stage.options)
    return serving(stage, *command, env={**os.environ, "TURNLOG_API_KEY": API_KEY})


@asynccontextmanager
async def open_answers(_stage, _log, keys):
    yield {key: Event.new("invocation", author="assistant", partial=True) for key in keys}


@dataclass(frozen=True)
class Kind:
    """One way to watch a session."""

    request: Callable[[SessionKey], bytes]
    subscription: Callable[[SessionKey], bytes] = lambda _: b""
    """Sent once the request has been answered."""
    due_time: re.Pattern[bytes] = re.compile(rb"~(\d{15})~")
    """Finds each chunk's time, once, in what a viewer receives."""
    answers: Callable[..., AbstractAsyncContextManager[dict[SessionKey, Event]]] = open_answers
    """Given the stage, the log and the keys: for each session, the event that its chunks copy."""
    gateway: Callable[..., AbstractAsyncContextManager[Gateway]] = turnlog_gateway


SSE = Kind(lambda key: browser_request("GET", session_path(key) + "/stream", key))


class Trial(NamedTuple):
    rate: float
    p99: float
    cpu_a_chunk: float
    """The gateway's, in seconds."""

    def __str__(self):
        cpu = f"{self.cpu_a_chunk * 1e6:.0f} µs of CPU a chunk"
        return f"{per_second(self.rate)}, p99 {milliseconds(self.p99)}, {cpu}"


class _Viewer(asyncio.Protocol):
    def __init__(self, kind, key, delays):
        self.answered = asyncio.get_running_loop().create_future()
        self._kind, self._key, self._delays = kind, key, delays
        self._find, self._rest = kind.due_time.finditer, b""

    def connection_made(self, transport):
        self.transport = transport
        transport.write(self._kind.request(self._key))

    def data_received(self, data):
        if not self.answered.done():
            self.answered.set_result(data)
            self.transport.write(self._kind.subscription(self._key))
        now, data, end = _microseconds(), self._rest + data, 0
        for found in self._find(data):
            self._delays.append(now - int(found[1]))
            end = found.end()
        # A read may end inside a time.
        self._rest = data[max(end, len(data) - 32) :]


def _microseconds():
    return time.monotonic_ns() // 1000


@asynccontextmanager
async def watching(gateway, kind, keys):
    """A viewer for each key. Yields a list that gets each delivery's delay, in microseconds."""
    loop, delays, viewers, waiting = asyncio.get_running_loop(), [], [], iter(keys)

    async def connect():
        for key in waiting:
            viewer = _Viewer(kind, key, delays)
            await loop.create_connection(lambda made=viewer: made, "127.0.0.1", gateway.port)
            viewers.append(viewer)
            if not (answer := await viewer.answered).startswith((b"HTTP/1.1 200", b"HTTP/1.1 101")):
                raise RuntimeError(f"A viewer was refused: {answer}")

    try:
        async with asyncio.timeout(600):
            await asyncio.gather(*(connect() for _ in range(_CONNECTING_AT_ONCE)))
        yield delays
    finally:
        for viewer in viewers:
            viewer.transport.abort()


async def _publish(log, answers, rate, count):
    began, sessions = _microseconds(), itertools.cycle(answers.items())
    for n, (key, answer) in zip(range(count), sessions, strict=False):
        due = began + int(n * 1e6 / rate)
        while due > _microseconds():
            await asyncio.sleep(_TICK_SECONDS)
        content = Content(role="model", parts=(Part(text=f"~{due:015}~"),))
        await log.stream(key, answer.with_content(content))


@asynccontextmanager
async def trials(kind, sessions=SESSIONS):
    """Yields `trial(rate)`, which publishes at that rate until every viewer has every chunk."""
    keys = workload.keys(sessions, "watched")

    async def trial(rate, seconds=TRIAL_SECONDS):
        delays.clear()
        count, cpu_before = int(rate * seconds), sum(gateway.process.cpu_times()[:2])
        gc.disable()  # Its pauses here would count as the gateway's.
        try:
            async with asyncio.timeout(120):
                await _publish(log, answers, rate, count)
                while len(delays) < count * VIEWERS_A_SESSION:
                    await asyncio.sleep(0.01)
        finally:
            gc.enable()
        if len(delays) > count * VIEWERS_A_SESSION:
            raise RuntimeError("A viewer got a chunk twice.")
        cpu = sum(gateway.process.cpu_times()[:2]) - cpu_before
        return Trial(rate, sorted(delays)[int(len(delays) * 0.99)] / 1e6, cpu / count)

    async with fresh_stage() as stage, stage.running() as log, kind.gateway(stage) as gateway:
        await asyncio.gather(*map(log.create, keys))
        async with (
            kind.answers(stage, log, keys) as answers,
            watching(gateway, kind, keys * VIEWERS_A_SESSION) as delays,
        ):
            await trial(sessions, seconds=1)
            yield trial


async def _search(kind):
    best, too_high, rate, halvings = None, None, FIRST_RATE, 0
    async with trials(kind) as trial:
        while not (best and too_high and (halvings := halvings + 1) > HALVINGS):
            # One hiccup of the machine must not end the search.
            if (result := await trial(rate)).p99 >= LATE_SECONDS:
                result = await trial(rate)
            if result.p99 < LATE_SECONDS:
                best = result
            elif (too_high := rate) < SESSIONS / 2:
                raise RuntimeError(f"Chunks are late at any rate: {result}. Is the machine busy?")
            rate = ((best.rate if best else 0) + too_high) / 2 if too_high else rate * 2
    return best


async def on_uvloop(work):
    """Clients share the cores with what they measure, so they get the lighter event loop."""
    return await asyncio.to_thread(uvloop.run, work)


async def highest_rate(kind):
    """The fastest `Trial` whose p99 is under `LATE_SECONDS`."""
    return await on_uvloop(_search(kind))
