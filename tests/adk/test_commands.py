"""google-adk's own commands, run with the lines that the docs give."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import httpx
import pytest

from support.adk import viewed
from support.commands import Shell
from support.servers import free_port
from support.waiting import eventually
from turnlog.schema import SessionKey

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/google-adk.md").read_text()
ADK = (sys.executable, "-m", "google.adk.cli")
KEY = SessionKey("shipper", "ann", "s1")
PATH = "/apps/shipper/users/ann/sessions/s1"


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def documented(command):
    [line] = re.findall(rf"^adk ({command} .*)", PAGE, re.MULTILINE)
    return shlex.split(line)


@pytest.fixture
def shell(deployment, tmp_path):
    """A folder laid out as the docs say. In a new home, google-adk has no consent to telemetry."""
    folder = tmp_path / "agents/shipper"
    shutil.copytree(ROOT / "examples/adk_agent", folder)
    assert (folder / "services.yaml").read_text() == block("yaml")
    shutil.copy(folder / "services.yaml", folder.parent)
    with Shell(tmp_path, deployment.env | {"HOME": str(tmp_path)}) as shell:
        yield shell


def start_server(shell, command):
    port = free_port()
    process = shell.start(*documented(command), "--port", port, program=ADK)
    client = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
    return process, client


async def listening(process, client):
    async def answers():
        assert process.code is None, process.err
        try:
            return (await client.get("/list-apps")).json() == ["shipper"]
        except httpx.ConnectError:
            return False

    await eventually(answers, timeout=90)


async def say(client, text):
    body = {"appName": KEY.app, "userId": KEY.user, "sessionId": KEY.session, "streaming": True}
    message = {"role": "user", "parts": [{"text": text}]}
    return (await client.post("/run_sse", json=body | {"newMessage": message})).text


async def test_two_api_servers_serve_alternate_turns_of_one_session(shell, log):
    servers = [start_server(shell, "api_server") for _ in range(2)]
    async with servers[0][1] as one, servers[1][1] as other:
        for server in servers:
            await listening(*server)
        assert (await one.post(PATH, json={})).status_code == 200
        assert (await other.post(PATH, json={})).status_code == 409
        for n, client in enumerate([one, other, one, other]):
            assert f"A{n} is on its way." in await say(client, f"Ship A{n}")
        assert (await one.patch(PATH, json={"stateDelta": {"tab": 1}})).status_code == 200
        session = (await other.get(PATH)).json()
        assert session == (await one.get(PATH)).json()
    assert session["state"] == {"shipped": ["A0", "A1", "A2", "A3"], "tab": 1}
    chunks = "".join(text for kind, text in await viewed(log, KEY) if kind == "chunk")
    assert chunks == "".join(f"A{n} is on its way. " for n in range(4))


async def test_adk_web_keeps_its_sessions_in_the_log(shell, log):
    await log.create(KEY)
    process, client = start_server(shell, "web")
    async with client:
        await listening(process, client)
        assert (await client.get("/dev-ui/")).status_code == 200
        await say(client, "Hi")
    seen = await viewed(log, KEY)
    assert (seen[1], seen[-1]) == (("chunk", "Nothing "), ("event", "Nothing has shipped yet."))


async def test_adk_run_keeps_its_session_in_the_log(shell, log, tmp_path):
    (typed := tmp_path / "typed").write_text("Ship A17\nexit\n")
    with typed.open() as stdin:
        command = await shell.run(*documented("run"), program=ADK, stdin=stdin)
    assert "A17 is on its way." in command.out
    [session] = await log.list("shipper")
    assert session.state["shipped"] == ["A17"]


async def test_the_docs_program_runs(shell, log):
    program = block("python")
    command = await shell.run("-c", program, program=[sys.executable], env={"PYTHONPATH": "agents"})
    assert command.out == "A17 is on its way.\n"
    assert ("chunk", "A17 ") in await viewed(log, SessionKey("shop", "ann", "s1"))
