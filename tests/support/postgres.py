"""A real PostgreSQL that a test can kill, pause and restart, and databases on it."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import psycopg
from testcontainers.core.container import DockerContainer

from support.servers import HOST, docker_answers, free_port
from support.waiting import wait_until
from turnlog.cli.embedded.programs import conda_program

POSTGRES_IMAGE = "postgres:18"
POSTGRES_PACKAGE = "postgresql 18.*"
USER = "turnlog"

UNPRIVILEGED = {"user": "nobody"} if os.geteuid() == 0 else {}
"""Options for `subprocess`: PostgreSQL's programs refuse to run as root."""


def postgres_programs():
    """The folder of `initdb` and `postgres`: on the PATH, Debian's, or else conda-forge's."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"), reverse=True)
    found = shutil.which("postgres") or next(iter(debian), None)
    return Path(found or _fetch_postgres()).resolve().parent


def _fetch_postgres():
    # The unprivileged user cannot enter root's own cache.
    with patch.dict(os.environ, {"XDG_CACHE_HOME": "/var/cache"} if UNPRIVILEGED else {}):
        return conda_program(POSTGRES_PACKAGE, "postgres")


def server_folder(parent=None):
    """A new folder for a server's files. Only their owner can enter pytest's own."""
    folder = Path(tempfile.mkdtemp(prefix="turnlog-postgres-", dir=parent))
    _hand_over(folder)
    return folder


def _hand_over(path):
    if UNPRIVILEGED:
        shutil.chown(path, **UNPRIVILEGED)


class PostgresServer:
    """A server whose port stays the same across restarts. As a context manager, it runs.

    It runs in a container where Docker answers, unless `local`. Without `fsync` it outlives a kill
    but not a power cut. `tls` is a certificate and its key. A local one's files go in `parent`.
    """

    def __init__(self, *, fsync=False, local=False, tls=(), parent=None):
        self.port = free_port()
        self.password = secrets.token_hex(8)
        options = [f"--port={self.port}", f"--fsync={fsync}", f"--ssl={bool(tls)}"]
        if local or tls or not docker_answers():
            self._server = _Process(options, self.password, tls, parent)
        else:
            self._server = _Container(options, self.password, self.port)

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.start()
            self.sql(f"CREATE ROLE {USER} LOGIN PASSWORD '{self.password}'")
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.close()

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}:{self.password}@{HOST}:{self.port}/{database}"

    def sql(self, statement, *parameters, database="postgres"):
        """Run a statement as the superuser."""
        return _run_sql(self.url(database), statement, parameters)

    @contextmanager
    def database(self, options=""):
        """An empty database, owned by a user with no other privilege."""
        name = f"test_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} OWNER {USER} TEMPLATE template0 {options}")
        try:
            yield Database(self, name)
        finally:
            self.resume()
            self.start()
            self.sql(f"DROP DATABASE {name} WITH (FORCE)")

    def start(self):
        """Start it unless it runs, and wait until it has recovered."""
        if not self._server.running():
            self._server.start()
        wait_until(self._ready, timeout=60)

    def kill(self):
        """End it as a crash does: with no checkpoint, and no word to its clients' transactions."""
        if self._server.running():
            self.resume()
            self._server.quit()
            wait_until(lambda: not self._server.running())

    def restart(self):
        self.kill()
        self.start()

    def pause(self):
        """Freeze it: connections stay open and get no answer."""
        self._server.freeze(True)

    def resume(self):
        if self._server.running():
            self._server.freeze(False)

    def close(self):
        self.kill()
        self._server.remove()

    def _ready(self):
        if not self._server.running():
            raise RuntimeError(f"PostgreSQL did not start:\n{self._server.log()}")
        return psycopg.pq.PGconn.ping(self.url().encode()) == psycopg.pq.Ping.OK


class Database:
    def __init__(self, server, name, url=None):
        self.server = server
        self.name = name
        self.url = url or server.url(name, USER)

    def sql(self, statement, *parameters):
        """Run a statement as the owner. Parameters are `?`, as in SQLite."""
        return _run_sql(self.url, statement, parameters)

    def drop_connections(self):
        """Disconnect every client, and say how many there were."""
        end = "SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE datname = ?"
        return len(self.server.sql(f"{end} AND usename = ?", self.name, USER))


def _run_sql(url, statement, parameters):
    if parameters:
        statement = statement.replace("%", "%%").replace("?", "%s")
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


class _Process:
    def __init__(self, options, password, tls, parent):
        self._options = [f"--listen_addresses={HOST}", "--unix_socket_directories=", *options]
        self._password = password
        self._tls = tls
        self._folder = server_folder(parent)
        self._process = None

    def start(self):
        if not (self._folder / "data").exists():
            (self._folder / "password").write_text(self._password)
            owner = ("--username=postgres", "--pwfile=password", "--auth=scram-sha-256")
            self._run("initdb", *owner, "--encoding=UTF8", "--no-locale", "--no-sync").wait()
            for file, name in zip(self._tls, ("server.crt", "server.key"), strict=False):
                _hand_over(shutil.copy(file, self._folder / "data" / name))
        self._process = self._run("postgres", *self._options)

    def running(self):
        return self._process is not None and self._process.poll() is None

    def quit(self):
        self._process.send_signal(signal.SIGQUIT)

    def freeze(self, frozen):
        number = signal.SIGSTOP if frozen else signal.SIGCONT
        self._process.send_signal(number)
        for child in psutil.Process(self._process.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def remove(self):
        shutil.rmtree(self._folder)

    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def _run(self, program, *args):
        command = [postgres_programs() / program, "-D", "data", *args]
        with (self._folder / "log").open("ab") as log:
            output = {"stdout": log, "stderr": log}
            env = {"LC_ALL": "C"}
            return subprocess.Popen(command, cwd=self._folder, env=env, **output, **UNPRIVILEGED)


class _Container:
    def __init__(self, options, password, port):
        self._owner = DockerContainer(POSTGRES_IMAGE, command=["postgres", *options])
        self._owner.with_env("POSTGRES_PASSWORD", password)
        # `with_bind_ports` takes no address, and would publish on every interface.
        self._owner.ports[f"{port}/tcp"] = (HOST, port)
        self._container = None

    def start(self):
        if self._container:
            self._container.start()
        else:
            self._container = self._owner.start().get_wrapped_container()

    def running(self):
        return self._status() in ("running", "paused")

    def quit(self):
        self._container.kill("SIGQUIT")

    def freeze(self, frozen):
        if frozen:
            self._container.pause()
        elif self._status() == "paused":
            self._container.unpause()

    def remove(self):
        if self._container:
            self._owner.stop()

    def log(self):
        return self._container.logs().decode(errors="replace")

    def _status(self):
        if self._container:
            self._container.reload()
        return self._container and self._container.status
