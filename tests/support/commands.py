"""`turnlog` as users run it: a process, with its output in files."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil

from support.waiting import eventually, wait_until

TURNLOG = (sys.executable, "-m", "turnlog.cli")


class Command:
    """A running process. `out` and `err` are what it has printed so far."""

    def __init__(self, argv, logs, **options):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.process = subprocess.Popen(argv, **streams | options)
        self._children = []

    @property
    def out(self):
        return self._out.read_bytes().decode(errors="replace")

    @property
    def err(self):
        return self._err.read_bytes().decode(errors="replace")

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    @property
    def code(self):
        return self.process.poll()

    def children(self):
        """Its child processes. They are killed with it when the test ends."""
        with suppress(psutil.NoSuchProcess):
            if self.code is None:
                self._children = psutil.Process(self.process.pid).children()
        return self._children

    async def prints(self, text):
        def has_printed():
            assert text in self.out + self.err, self.out + self.err
            return True

        await eventually(has_printed, timeout=60)
        return self

    async def ends(self):
        await eventually(lambda: self.code is not None, timeout=60)
        assert "Traceback" not in self.err, self.err
        return self

    async def stop(self, number=signal.SIGTERM):
        self.children()
        self.process.send_signal(number)
        return await self.ends()

    def kill(self):
        children = self.children()
        with self.process:
            self.process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Shell(ExitStack):
    """Starts commands in one folder and environment, and kills what is left of them."""

    def __init__(self, folder, env=None):
        super().__init__()
        self.folder = folder
        self.env = dict(env or os.environ)
        # Output must be flushed without this help.
        self.env.pop("PYTHONUNBUFFERED", None)
        self._count = 0

    def start(self, *args, program=TURNLOG, env=None, **options):
        self._count += 1
        argv, logs = [*program, *map(str, args)], self.folder / f"command-{self._count}"
        command = Command(argv, logs, cwd=self.folder, env=self.env | (env or {}), **options)
        self.callback(command.kill)
        return command

    async def run(self, *args, code=0, **options):
        command = await self.start(*args, **options).ends()
        assert command.code == code, command.out + command.err
        return command
