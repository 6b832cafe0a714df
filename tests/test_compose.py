"""compose.yaml with no Docker engine: as Compose reads it, and run as local processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path

import httpx
import psycopg
import pytest

from support.commands import Shell
from support.postgres import UNPRIVILEGED, postgres_programs, server_folder
from support.servers import HOST, free_port
from support.waiting import eventually
from turnlog.cli.embedded import conda_program, find_redis_server
from turnlog.consumers.audit import verify

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SECRETS = {
    "TURNLOG_API_KEY": "composetestkey",
    "TURNLOG_REDIS_PASSWORD": "composetestredis",
    "TURNLOG_POSTGRES_PASSWORD": "composetestpostgres",
}


def compose_config(**env):
    compose = conda_program("docker-compose", "docker-compose")
    command = [compose, "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    config = compose_config(**SECRETS)
    assert config.returncode == 0, config.stderr
    return json.loads(config.stdout)["services"]


def replicas(service):
    return service.get("deploy", {}).get("replicas", 1)


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    config = compose_config(**{name: SECRETS[name] for name in SECRETS if name != secret})
    assert config.returncode != 0 and secret in config.stderr


def test_only_the_gateway_is_published_and_only_on_loopback(services):
    ports = {name: each["ports"] for name, each in services.items() if "ports" in each}
    assert {name: [port["host_ip"] for port in own] for name, own in ports.items()} == {
        "gateway": [HOST]
    }
    assert str(ports["gateway"][0]["target"]) in services["gateway"]["command"]
    first, last = map(int, ports["gateway"][0]["published"].split("-"))
    assert first < last, "one port could not scale"


def test_no_service_runs_as_root_or_keeps_data_outside_a_volume(services):
    [image_user] = re.findall(r"^USER (\w+)", DOCKERFILE, re.MULTILINE)
    for service in services.values():
        user = service.get("user", image_user if "build" in service else "root")
        assert user not in ("root", "0")
        assert service["read_only"]
        assert all(
            each["type"] == "volume" or each["read_only"] for each in service.get("volumes", ())
        )
    with_data = {
        name
        for name, each in services.items()
        if any(mount["type"] == "volume" for mount in each.get("volumes", ()))
    }
    assert with_data == {"redis", "postgres", "audit"}


def test_the_image_is_given_what_the_package_is_built_from_and_no_more():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", "LICENSE", project["project"]["readme"]}
    needed.update(project["tool"]["setuptools"]["package-dir"].values())
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed


class LocalStack(ExitStack):
    """Runs the services' own commands, with this machine's addresses and folders put in."""

    def __init__(self, services, folder):
        super().__init__()
        self._services = services
        self._shell = self.enter_context(Shell(folder))
        self._database = server_folder()
        self.callback(shutil.rmtree, self._database)
        self._postgres_shell = self.enter_context(Shell(self._database))
        self._shared_ports = {"6379": free_port(), "5432": free_port()}
        self._own_ports = defaultdict(lambda: {"8470": free_port(), "9464": free_port()})
        self.data = folder / "data"

    def port(self, container, inner):
        return (self._shared_ports | self._own_ports[container])[inner]

    def start(self, container):
        """A container is a service's name and a number."""
        service = self._services[container[0]]
        if service["command"][0] == "postgres":
            self._make_database(service)
        entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
        own = entrypoint if "build" in service else []
        return self.exec(container, *own, *service["command"])

    async def is_healthy(self, container):
        form, *check = self._services[container[0]]["healthcheck"]["test"]
        assert form == "CMD"
        command = self.exec(container, *check)
        await eventually(lambda: command.code is not None, timeout=60)
        return command.code == 0

    def exec(self, container, program, *args):
        service, redis = self._services[container[0]], find_redis_server()
        programs = {
            "turnlog": [Path(sys.executable).with_name("turnlog")],
            "python": [sys.executable],
            "redis-server": [redis, "--bind", HOST, "--port", "6379"],
            "redis-cli": [redis.with_name("redis-cli"), "-h", HOST, "-p", "6379"],
            "postgres": [
                postgres_programs() / program,
                "-Ddata",
                "-k",
                "",
                "-h",
                HOST,
                "-p",
                "5432",
            ],
            "pg_isready": [postgres_programs() / program],
        }
        ports = self._shared_ports | self._own_ports[container]
        local = {"redis:": f"{HOST}:", "postgres:": f"{HOST}:", "0.0.0.0": HOST, **ports}
        local["/data"] = self.data

        def localize(text):
            return re.sub(
                rf"(?<=@)\w+:|0\.0\.0\.0|^/data|\b({'|'.join(ports)})\b",
                lambda m: str(local[m[0]]),
                text,
            )

        path, *options = programs[program]
        env = {name: localize(value) for name, value in service["environment"].items()}
        shell, user = self._shell, {}
        if program == "postgres":
            shell, user = self._postgres_shell, UNPRIVILEGED
        for mount in service.get("volumes", ()):
            if mount["target"] == service.get("working_dir"):
                shutil.copytree(mount["source"], shell.folder, dirs_exist_ok=True)
        args = map(localize, [*options, *args])
        return shell.start(*args, program=[path], env=env | {"LC_ALL": "C"}, **user)

    def _make_database(self, service):
        """As the image's entry point does: a superuser, who runs the scripts over a socket."""
        env, folder = {"LC_ALL": "C", **service["environment"]}, self._database
        user = env.get("POSTGRES_USER", "postgres")
        (folder / "password").write_text(env["POSTGRES_PASSWORD"])

        def run(program, *args, **options):
            command = [postgres_programs() / program, *args]
            subprocess.run(command, cwd=folder, env=env, check=True, **options, **UNPRIVILEGED)

        login = (f"--username={user}", "--pwfile=password", "--auth-host=scram-sha-256")
        run("initdb", "-Ddata", *login, "--auth-local=trust", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "-Ddata", "-llog", f"--options=-F -h '' -k {folder}", "start")
        try:
            for mount in service["volumes"]:
                if mount["target"].startswith("/docker-entrypoint-initdb.d/"):
                    script = Path(mount["source"]).read_bytes()
                    run("psql", "-Xw", "-vON_ERROR_STOP=1", "-h", folder, "-U", user, input=script)
        finally:
            run("pg_ctl", "-Ddata", "stop")


def assert_turnlog_is_an_ordinary_owner(port):
    password = SECRETS["TURNLOG_POSTGRES_PASSWORD"]
    log_in = partial(psycopg.connect, host=HOST, port=port, dbname="turnlog", password=password)
    with log_in(user="turnlog") as database:
        powers = "rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication"
        owner = f"SELECT rolname, {powers} FROM pg_roles JOIN pg_database ON pg_roles.oid = datdba"
        assert database.execute(f"{owner} WHERE datname = 'turnlog'").fetchone() == (
            "turnlog",
            False,
        )
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        log_in(user="postgres")


async def start_in_order(stack, services, **scale):
    order = TopologicalSorter({name: each.get("depends_on", {}) for name, each in services.items()})
    order.prepare()
    running = {}
    while order.is_active():
        names = order.get_ready()
        for name in names:
            assert not await stack.is_healthy((name, 0))
        counts = {name: scale.get(name) or replicas(services[name]) for name in names}
        containers = [(name, n) for name, count in counts.items() for n in range(count)]
        running |= {container: stack.start(container) for container in containers}
        for container in containers:
            await eventually(partial(stack.is_healthy, container), timeout=90)
        order.done(*names)
    return running


async def test_the_services_carry_a_run_and_their_health_checks_tell_the_truth(services, tmp_path):
    with LocalStack(services, tmp_path) as stack:
        running = await start_in_order(stack, services, gateway=2, worker=2)

        path = "/v1/apps/example/users/ann/sessions/s1"
        one, other = (f"http://{HOST}:{stack.port(('gateway', n), '8470')}{path}" for n in (0, 1))
        key = {"authorization": f"Bearer {SECRETS['TURNLOG_API_KEY']}"}
        with httpx.Client(headers=key, trust_env=False) as http:
            http.post(one, json={}).raise_for_status()
            run = http.post(f"{one}/runs", json={"message": "Lisbon?"}).raise_for_status().json()
            await eventually(
                lambda: http.get(f"{other}/runs/{run['id']}").json()["status"] == "done"
            )
            for container, command in running.items():
                if "build" in services[container[0]]:
                    await command.prints("}\n")
                    assert "turnlog_servers_up 1" in http.get(command.json["metrics"]).text

        status = (await stack.exec(("audit", 0), "turnlog", "status", "--json").ends()).json
        assert status["workers"] == {"session": 2, "audit": 1} and len(status["run_workers"]) == 2
        assert status["acknowledged_by"] == "bus" and status["history"].startswith("postgresql")
        await eventually(lambda: verify(stack.data / "audit").records == status["records"])
        assert (await stack.exec(("audit", 0), "redis-cli", "-e", "ping").ends()).code != 0
        assert_turnlog_is_an_ordinary_owner(stack.port(("postgres", 0), "5432"))
        # An erasure vacuums tables, which takes their owner.
        erasing = stack.exec(("audit", 0), "turnlog", "erase", "example", "ann", "--yes")
        assert (await erasing.ends()).code == 0

        for name in ("worker", "audit", "session", "redis", "postgres"):
            # The postgres image stops with SIGINT, and turnlog and Redis take that too.
            for container in (each for each in running if each[0] == name):
                assert (await running[container].stop(signal.SIGINT)).code == 0
            assert not await stack.is_healthy((name, 0))
        assert not await stack.is_healthy(("gateway", 0))
        for command in running.values():
            assert not any(secret in command.out + command.err for secret in SECRETS.values())
