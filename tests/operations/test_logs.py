"""What the roles log when user code fails with an event's content in its exception."""

import json

import pytest

from support.events import KEY, say
from support.gateway import API_KEY, Gateway, bearer, path_of, token_for

MARKER = "marker-4f9c"
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"

CARELESS = """
import asyncio, logging
from turnlog.consumers import consumer

async def fail(text):
    try:
        int(text)
    except ValueError as error:
        logging.getLogger("library").warning("Gave up: %s", error)
        raise ExceptionGroup(text, [KeyError(text)])

class Agent:
    name = "careless"

    async def run(self, context):
        await asyncio.wait([asyncio.create_task(fail(context.message.text))])
        await fail(context.message.text)
        yield

agent = Agent()

@consumer("careless", start="first", attempts=1)
async def handler(record):
    await fail(record.event.text)
"""


@pytest.fixture
async def log(log, tmp_path):
    (tmp_path / "careless.py").write_text(CARELESS)
    await log.create(KEY)
    return log


def printed(command):
    return command.out + command.err


@pytest.mark.parametrize("style", ["text", "json"])
async def test_no_content_key_or_token_is_logged(log, cli, deployment, style):
    env = {"TURNLOG_LOG": style, "TURNLOG_API_KEY": API_KEY}
    worker = cli.start("worker", "careless:agent", env=env)
    handler = cli.start("consume", "careless:handler", env=env)
    gateway = await cli.start("serve", "--port", 0, "--json", env=env).prints("}\n")
    token = token_for(KEY, write=True)
    async with Gateway(gateway.json["url"]) as http:
        headers = bearer(token) | {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}
        run = await http.post(path_of(KEY, "/runs"), json={"message": MARKER}, headers=headers)
        assert run.is_success, run.text
        await http.post(path_of(KEY, "/events"), content=f'{{"content": {MARKER}')
        await worker.prints("shop/ann/s1 failed")
        await worker.prints("Task exception was never retrieved")
        await handler.prints("has parked a session")
        deployment.redis.kill()
        await http.get(path_of(KEY, "/stream"), params={"token": token}, timeout=60)
        await gateway.prints("The gateway answered 503")

    for role in (worker, handler, gateway):
        assert not any(secret in printed(role) for secret in (MARKER, API_KEY, token))
    assert all(sign in worker.err for sign in ("careless.py", "ValueError", "KeyError"))
    if style == "json":
        lines = [json.loads(line) for line in (worker.err + gateway.err).split("\n")[:-1]]
        assert all({"time", "level", "logger", "message"} <= set(line) for line in lines)
        [failure] = [line for line in lines if line["logger"] == "turnlog.agents"]
        assert (failure["error"], failure["trace_id"]) == ("ExceptionGroup", TRACE_ID)


async def test_a_module_that_sets_up_logging_gets_no_content_or_url_from_turnlog(log, cli):
    (cli.folder / "chatty.py").write_text(
        "import logging; logging.basicConfig(level='INFO')\n"
        "class Agent:\n"
        "    name = 'chatty'\n"
        "    async def run(self, context):\n"
        "        logging.getLogger('httpx').info(context.message.text)\n"
        "        logging.info('its own line')\n"
        "        yield int(context.message.text)\n"
        "agent = Agent()\n"
    )
    worker = cli.start("worker", "chatty:agent")
    await log.submit(KEY, say(MARKER))
    await worker.prints("ValueError")
    assert "its own line" in worker.err and MARKER not in printed(worker)


async def test_debugging_shows_the_message(log, cli):
    worker = cli.start("worker", "careless:agent", env={"TURNLOG_DEBUG": "1"})
    await log.submit(KEY, MARKER)
    await worker.prints(f"KeyError('{MARKER}')")


async def test_the_reason_for_an_exit_is_json_too(cli):
    failed = await cli.run("serve", env={"TURNLOG_LOG": "json"}, code=3)
    assert "TURNLOG_API_KEY" in json.loads(failed.err)["message"]
    assert "text or json" in (await cli.run("status", env={"TURNLOG_LOG": "xml"}, code=2)).err
