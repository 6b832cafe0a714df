"""One test's deployment: its servers, and the clients and processes that run on them."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress

import anyio

from support.waiting import eventually
from turnlog.consumers import consume_sessions
from turnlog.sessions import connect


class Deployment:
    def __init__(self, redis_server, directory, database=None):
        """`database` is a PostgreSQL one for the history. Without it, that is a SQLite file."""
        self.database = database
        self.redis = redis_server
        self.bus = redis_server.url
        self.directory = directory
        self.history_file = directory / "history.db"
        self.history = database.url if database else f"sqlite:///{self.history_file}"
        self.env = {
            **os.environ,
            "TURNLOG_BUS": redis_server.url,
            "TURNLOG_HISTORY": self.history,
            "TURNLOG_DIR": str(directory),
        }
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with process:
                process.send_signal(signal.SIGKILL)

    def connect(self, **options):
        options = {"bus": self.bus, "history": self.history, **options}
        return connect(directory=self.directory, **options)

    @asynccontextmanager
    async def running(self, role):
        """Run `role(log, task_status=...)` in this process, on connections of its own."""

        async def run(started):
            async with self.connect() as log, anyio.create_task_group() as tasks:
                await tasks.start(role, log)
                started.set()

        started = asyncio.Event()
        task = asyncio.create_task(run(started))
        try:
            await eventually(lambda: started.is_set() or task.done())
            yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def consuming(self):
        return self.running(consume_sessions)

    def python(self, *args, env=None, **options):
        """Start Python on this deployment. The process is killed when the test ends."""
        process = subprocess.Popen([sys.executable, *args], env=self.env | (env or {}), **options)
        self._processes.append(process)
        return process

    def turnlog(self, *args, **options):
        """Start a `turnlog` command on this deployment."""
        return self.python("-m", "turnlog.cli", *args, **options)

    def sql(self, statement, *parameters):
        if self.database:
            return self.database.sql(statement, *parameters)
        with closing(sqlite3.connect(self.history_file, timeout=30)) as history, history:
            return history.execute(statement, parameters).fetchall()


async def caught_up(log, consumer="session", *, timeout=20):
    """Wait until a consumer has taken every record."""

    async def no_lag():
        return (await log.status()).lag.get(consumer) == 0

    await eventually(no_lag, timeout=timeout)
