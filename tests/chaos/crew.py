"""The processes of a stage, under a supervisor that starts again whichever has ended."""

import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from support.servers import HOST, free_port

TESTS = Path(__file__).parents[1]
SERVER_IS_DOWN = 3
"""The exit code of a command that cannot reach a server when it starts."""

FULL = {"session": 2, "audit": 2, "consumer": 2, "gateway": 2, "worker": 2, "writer": 3}
SMALL = dict.fromkeys(FULL, 1) | {"session": 2, "writer": 2}


class Member:
    """One process after another, under one name. Hold `lock` to keep the supervisor away."""

    def __init__(self, deployment, folder, role, name, command):
        self.role, self.name = role, name
        self.lock = threading.Lock()
        self.life = 0
        self._deployment, self._command = deployment, command
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        self.start()

    def start(self):
        self.life += 1
        args = [str(arg).format(name=self.name, life=self.life) for arg in self._command]
        with self._out.open("wb") as out, self._err.open("ab") as err:
            self.process = self._deployment.python(*args, cwd=TESTS, stdout=out, stderr=err)

    def signal(self, number):
        self.process.send_signal(number)

    @property
    def ready(self):
        return self._out.stat().st_size > 0

    @property
    def stopped(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED
        return False

    @property
    def last_words(self):
        return self._err.read_text(errors="replace").strip().rpartition("\n")[2]


class Crew:
    def __init__(self, deployment, folder, notes, sizes, *, seed, rate):
        self.has_crashed = False
        self._notes = notes
        self._done = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise)
        self.writers = [f"writer{n}" for n in range(sizes["writer"])]
        ports = [free_port() for _ in range(sizes["gateway"])]
        gateways = ",".join(f"http://{HOST}:{port}" for port in ports)
        turnlog, share = ("-m", "turnlog.cli"), rate / len(self.writers)

        def command(role, n):
            return {
                "session": ("-m", "chaos.actors.session", "consume", "session"),
                "audit": (*turnlog, "consume", "audit"),
                "consumer": (*turnlog, "consume", "chaos.actors.consumer:witness"),
                "gateway": (*turnlog, "serve", "--port", ports[n % len(ports)]),
                "worker": (*turnlog, "worker", "chaos.actors.agent:agent"),
                "writer": ("-m", "chaos.actors.writer", "{name}", "{life}", seed, share),
                "viewer": ("-m", "chaos.actors.viewer", ",".join(self.writers), gateways),
            }[role]

        self.members = [
            Member(deployment, folder, role, f"{role}{n}", command(role, n))
            for role, size in (sizes | {"viewer": 1}).items()
            for n in range(size)
        ]

    def __enter__(self):
        self._supervisor.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._supervisor.join()
        for member in self.members:
            member.process.kill()
            member.process.wait()

    def of(self, role):
        return [member for member in self.members if member.role == role]

    @property
    def ready(self):
        return all(member.ready for member in self.members)

    def retire(self, role):
        """Stop a role in good order, and for good."""
        for member in self.of(role):
            member.lock.acquire()
            member.signal(signal.SIGTERM)
        for member in self.of(role):
            with suppress(subprocess.TimeoutExpired):
                member.process.wait(60)
            if member.process.returncode != 0:
                self._note_crash(member)

    def kill(self, member):
        self._note_end(member)
        member.process.kill()
        member.process.wait()

    def _note_end(self, member):
        """Note that a process has ended by itself, if it has, and say whether."""
        code = member.process.poll()
        if code is not None and (member.ready or code != SERVER_IS_DOWN):
            self._note_crash(member)
        return code is not None

    def _note_crash(self, member):
        self._notes.add(crashed=member.name, code=member.process.poll(), said=member.last_words)
        self.has_crashed = True

    def _supervise(self):
        while not self._done.wait(0.1):
            for member in self.members:
                if member.lock.acquire(blocking=False):
                    if self._note_end(member):
                        member.start()
                    member.lock.release()
