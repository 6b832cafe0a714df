"""compose.yaml with no Docker engine: as Compose reads it, and run as local processes."""

import json
import os
import re
import subprocess
import sys
import tomllib
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path

import httpx
import pytest

from support.commands import Shell
from support.servers import HOST, free_port
from support.waiting import eventually
from turnlog.cli.embedded import conda_program, find_redis_server
from turnlog.consumers.audit import verify
from turnlog.sessions import connect

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
API_KEY = "compose-test-key"


def compose_config(**env):
    compose = conda_program("docker-compose", "docker-compose")
    command = [compose, "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    config = compose_config(TURNLOG_API_KEY=API_KEY)
    assert config.returncode == 0, config.stderr
    return json.loads(config.stdout)["services"]


def test_compose_refuses_to_start_without_a_key():
    config = compose_config()
    assert config.returncode != 0 and "TURNLOG_API_KEY" in config.stderr


def test_only_the_gateway_is_published_and_only_on_loopback(services):
    ports = {name: each["ports"] for name, each in services.items() if "ports" in each}
    assert {name: [port["host_ip"] for port in own] for name, own in ports.items()} == {
        "gateway": [HOST]
    }
    assert str(ports["gateway"][0]["target"]) in services["gateway"]["command"]


def test_no_service_runs_as_root_or_keeps_data_outside_a_volume(services):
    [image_user] = re.findall(r"^USER (\w+)", DOCKERFILE, re.MULTILINE)
    for service in services.values():
        user = service.get("user", image_user if "build" in service else "root")
        assert user not in ("root", "0")
        assert service["read_only"]
        assert [(each["type"], each["target"]) for each in service["volumes"]] == [
            ("volume", "/data")
        ]


def test_the_image_is_given_what_the_package_is_built_from_and_no_more():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", "LICENSE", project["project"]["readme"]}
    needed.update(project["tool"]["setuptools"]["package-dir"].values())
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed


class LocalStack:
    """Runs the services' own commands, with this machine's addresses and folders put in."""

    def __init__(self, services, shell):
        self._services, self._shell = services, shell
        self._redis_port, self.port = free_port(), free_port()
        self.data = shell.folder / "data"
        self.bus = f"redis://{HOST}:{self._redis_port}"
        self._local = {
            "redis:6379": f"{HOST}:{self._redis_port}",
            "0.0.0.0": HOST,
            str(services["gateway"]["ports"][0]["target"]): str(self.port),
            "/data": str(self.data),
        }

    def start(self, name):
        service = self._services[name]
        entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
        return self._spawn(name, [*(entrypoint if "build" in service else []), *service["command"]])

    async def is_healthy(self, name):
        form, *check = self._services[name]["healthcheck"]["test"]
        assert form == "CMD"
        command = self._spawn(name, check)
        await eventually(lambda: command.code is not None)
        return command.code == 0

    def _spawn(self, name, command):
        redis = find_redis_server()
        programs = {
            "turnlog": [Path(sys.executable).with_name("turnlog")],
            "python": [sys.executable],
            "redis-server": [redis, "--bind", HOST, "--port", str(self._redis_port)],
            "redis-cli": [redis.with_name("redis-cli"), "-h", HOST, "-p", str(self._redis_port)],
        }
        settings = self._services[name].get("environment", {})
        env = {variable: self._localize(value) for variable, value in settings.items()}
        args = map(self._localize, command[1:])
        return self._shell.start(*args, program=programs[command[0]], env=env | {"LC_ALL": "C"})

    def _localize(self, text):
        return re.sub("|".join(map(re.escape, self._local)), lambda m: self._local[m[0]], text)


async def test_the_services_carry_an_event_and_their_health_checks_tell_the_truth(
    services, tmp_path
):
    with Shell(tmp_path) as shell:
        stack, running = LocalStack(services, shell), {}
        needs = {name: service.get("depends_on", {}) for name, service in services.items()}
        order = TopologicalSorter(needs)
        order.prepare()
        while order.is_active():
            ready = order.get_ready()
            for name in ready:
                assert not await stack.is_healthy(name)
            running |= {name: stack.start(name) for name in ready}
            for name in ready:
                await eventually(partial(stack.is_healthy, name), timeout=60)
            order.done(*ready)

        url = f"http://{HOST}:{stack.port}/v1/apps/shop/users/ann/sessions/s1"
        with httpx.Client(headers={"authorization": f"Bearer {API_KEY}"}, trust_env=False) as http:
            http.post(url, json={}).raise_for_status()
            http.post(f"{url}/events", json={"author": "user"}).raise_for_status()
        await eventually(lambda: verify(stack.data / "audit").records == 2)
        async with connect(stack.bus, directory=stack.data) as log:
            assert (await log.status()).acknowledged_by == "bus"

        for name in ("audit", "session", "redis"):
            assert (await running[name].stop()).code == 0
            assert not await stack.is_healthy(name)
        assert not await stack.is_healthy("gateway")
        assert (await running["gateway"].stop()).code == 0
