"""Real servers that a test can kill, pause, wipe and restart."""

import functools
import secrets
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import redis
from docker.errors import DockerException
from redis.backoff import NoBackoff
from redis.retry import Retry
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient
from testcontainers.core.utils import inside_container

from support.waiting import wait_until
from turnlog.cli.embedded import find_redis_server
from turnlog.cli.embedded.programs import conda_program

HOST = "127.0.0.1"
REDIS_IMAGE = "redis:8"
# Below the ports that Linux and macOS give to outgoing connections.
PORTS = range(20_000, 32_768)
OTHER_BUILDS = {"redis-7.0": "redis-server 7.0.*", "valkey": "valkey-server 9.*"}

_claims = []


@functools.cache
def _redis_program(build):
    if build is None:
        return find_redis_server()
    return conda_program(OTHER_BUILDS[build], OTHER_BUILDS[build].split()[0])


def free_port():
    """Return a loopback TCP port that no other test process gets while this one lives."""
    _claims.append(claim := _claim_port())
    return claim.getsockname()[1]


def _claim_port():
    """Claim a free TCP port by binding the UDP port of the same number.

    The claim holds while nothing listens on the TCP port, and cannot outlive its process.
    """
    for _ in range(100):
        address = (HOST, secrets.choice(PORTS))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            claim.close()
        else:
            return claim
    raise RuntimeError(f"Found no free port in {PORTS}.")


@functools.cache
def docker_answers():
    """Whether there is a Docker engine whose published ports are on our loopback."""
    if inside_container():
        return False
    with suppress(DockerException, OSError):
        docker = DockerClient(timeout=5)
        with closing(docker.client):
            return docker.client.ping() and docker.host() in ("localhost", HOST)
    return False


class Restartable:
    """For what has `start`, `kill`, `wipe` and `close`. As a context manager, it runs."""

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.close()

    def restart(self, empty=False):
        """Kill it and start it again, with or without its data."""
        self.kill()
        if empty:
            self.wipe()
        self.start()


class RedisServer(Restartable):
    """A Redis whose `url` stays the same across restarts.

    With `fsync` every write is on disk before its reply; without, nothing is kept. `args` are
    more options for `redis-server`. It runs in a container where Docker answers. Pass `local`
    if the test reads the files in `directory`, or the server must reach another on loopback.
    `build` is one of `OTHER_BUILDS`, and `config` a configuration file; both imply `local`.
    """

    def __init__(self, directory, *, fsync=True, args=(), local=False, build=None, config=None):
        self._claim = _claim_port()
        self._paused = False
        self.directory = Path(directory)
        self.port = self._claim.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        self.client = redis.Redis(HOST, self.port, retry=Retry(NoBackoff(), 0))
        durability = ("--appendonly", "yes", "--appendfsync", "always") if fsync else ()
        options = ["--port", str(self.port), "--save", "", *durability, *map(str, args)]
        if local or build or config or not docker_answers():
            program = [_redis_program(build), *([config] if config else [])]
            self._server = _Process([*program, "--bind", HOST, *options], self.directory)
        else:
            self._server = _Container(options, self.port)

    @property
    def running(self):
        return self._server.running()

    @property
    def answering(self):
        return self.running and not self._paused

    def start(self):
        """Start it unless it runs, and wait until it has loaded its data."""
        if not self.running:
            self._server.start()
        wait_until(self._ready, timeout=60)

    def kill(self):
        """End it with SIGKILL."""
        self._end(signal.SIGKILL)

    def stop(self):
        """Shut it down in good order."""
        self.resume()
        self._end(signal.SIGTERM)

    def wipe(self):
        """Remove its data. It must be down."""
        assert not self.running, "Kill or stop the server before wiping it."
        self._server.wipe()

    def pause(self):
        """Freeze it: connections stay open and get no answer."""
        self._signal(signal.SIGSTOP)

    def resume(self):
        self._signal(signal.SIGCONT)

    def close(self):
        """End it for good, and give up its data and its port."""
        self.kill()
        self.wipe()
        self._claim.close()

    def _signal(self, number):
        self._paused = number == signal.SIGSTOP and self.running
        if self.running:
            self._server.signal(number)

    def _end(self, number):
        self._signal(number)
        wait_until(lambda: not self.running)
        self.client.connection_pool.disconnect()

    def _ready(self):
        if not self.running:
            raise RuntimeError(f"Redis did not start:\n{self._server.log()}")
        try:
            return self.client.ping()
        except (redis.AuthenticationError, redis.ResponseError):
            return True  # It is up, and `args` told it to refuse us.
        except (redis.ConnectionError, redis.TimeoutError):
            return False


class _Process:
    def __init__(self, command, directory):
        self._command = command
        self._data = directory / "data"
        self._log = directory / "redis.log"
        self._process = None

    def start(self):
        self._data.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._data, stdout=log, stderr=log, env={"LC_ALL": "C"}
            )

    def running(self):
        return self._process is not None and self._process.poll() is None

    def signal(self, number):
        self._process.send_signal(number)

    def wipe(self):
        if self._data.exists():
            shutil.rmtree(self._data)

    def log(self):
        return self._log.read_text(errors="replace")


class _Container:
    """The data is in the container, which is kept across restarts until it is wiped."""

    def __init__(self, options, port):
        self._command = ["redis-server", "--protected-mode", "no", *options]
        self._port = port
        self._owner = self._container = None

    def start(self):
        if self._container:
            self._container.start()
            return
        self._owner = DockerContainer(REDIS_IMAGE, command=self._command)
        # `with_bind_ports` takes no address, and would publish on every interface.
        self._owner.ports[f"{self._port}/tcp"] = (HOST, self._port)
        self._container = self._owner.start().get_wrapped_container()

    def running(self):
        if not self._container:
            return False
        self._container.reload()
        return self._container.status == "running"

    def signal(self, number):
        self._container.kill(number.name)  # Numbers differ between macOS and Linux.

    def wipe(self):
        if self._owner:
            self._owner.stop()
        self._owner = self._container = None

    def log(self):
        return self._container.logs().decode(errors="replace")
