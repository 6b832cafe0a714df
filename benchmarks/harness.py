"""The servers and processes that a benchmark runs on, and the ways it times."""

import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import psutil

from turnlog.cli.embedded import embedded_redis
from turnlog.sessions import Settings, connect

MB = 1_000_000


class Stage:
    """A fresh folder with the Redis that `turnlog up` would run there. The peers use it too."""

    def __init__(self, settings):
        self.directory = settings.directory
        self.bus = settings.bus
        self.history = settings.history
        self.options = ["--bus", self.bus, "--history", self.history, "--dir", str(self.directory)]

    def connect(self):
        return connect(self.bus, self.history)

    @asynccontextmanager
    async def python(self, *args, **options):
        process = await asyncio.create_subprocess_exec(sys.executable, *args, **options)
        try:
            yield process
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()

    def turnlog(self, *args):
        command = ("-m", "turnlog.cli", *args, *self.options)
        return self.python(*command, stdout=asyncio.subprocess.DEVNULL)

    @asynccontextmanager
    async def running(self):
        """A client, with a session consumer in a process of its own."""
        async with self.connect() as log, self.turnlog("consume", "session") as self.consumer:
            await until(log.status, lambda status: status.healthy, timeout=20)
            yield log


@asynccontextmanager
async def fresh_stage(history=None):
    # Not in /tmp, which is often memory, where an fsync costs nothing.
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir="build") as folder:
        settings = Settings(directory=folder)
        settings.bus = f"unix://{settings.socket}"
        settings.history = history or f"sqlite:///{settings.directory}/history.db"
        async with embedded_redis(settings.directory, settings.socket):
            yield Stage(settings)


async def until(read, accept, *, timeout=600, every=0.005):
    async with asyncio.timeout(timeout):
        while not accept(value := await read()):
            await asyncio.sleep(every)
    return value


async def drained(log, *, every=0.005):
    await until(log.status, lambda status: status.lag["session"] == 0, every=every)


async def median_times(calls, *, rounds, block=1):
    """The median seconds of each `call(n)`. They take turns, so that noise falls on all alike."""
    times = [[] for _ in calls]
    for start in range(0, rounds, block):
        for call, taken in zip(calls, times, strict=True):
            for n in range(start, start + block):
                began = time.perf_counter()
                await call(n)
                taken.append(time.perf_counter() - began)
    return list(map(statistics.median, times))


def cpu_seconds():
    """The CPU time so far of this process, and of the servers and workers that it is running."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (own, *own.children(recursive=True)))


@contextmanager
def peak_memory(pid):
    """Yields a function that gives the highest resident size seen of a process, in MB."""
    process, peak = psutil.Process(pid), 0

    async def sample():
        nonlocal peak
        while True:
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.02)

    sampling = asyncio.create_task(sample())
    try:
        yield lambda: peak / MB
    finally:
        sampling.cancel()
