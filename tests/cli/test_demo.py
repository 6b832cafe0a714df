"""`demo`, and the whole pipeline through it."""

import json
import re
import shlex
import socket
import subprocess
from contextlib import ExitStack, suppress

import httpx

from support.corpus import adk_events, corpus_path
from support.deployment import caught_up
from support.servers import HOST
from support.waiting import eventually
from turnlog.cli.services import DEFAULT_PORT
from turnlog.consumers.audit import read_audit
from turnlog.schema import Event, SessionKey
from turnlog.sessions import connect


async def test_the_demo_runs_twice_in_a_folder_though_its_port_is_busy(shell):
    with ExitStack() as held:
        with suppress(OSError):  # Then it is busy already.
            held.enter_context(socket.create_server((HOST, DEFAULT_PORT)))
        first = await shell.run("demo", "--once")
        second = await shell.run("demo", "--once", "--json")

    assert f":{DEFAULT_PORT}" not in first.out and first.err == ""
    for line in ("run_tests │ cart", "transfers to billing", "set user:refunds = 1", "to ship."):
        assert first.out.count(line) == 1
    assert {frame["kind"] for frame in second.json_lines} == {"created", "run", "event", "chunk"}
    assert '"user:refunds":2' in second.out


async def test_the_commands_that_the_demo_suggests_work(shell):
    demo = await shell.start("demo", "--port", 0, "--dir", "my data").prints("Ctrl-C")
    *commands, importing, curl = map(shlex.split, re.findall(r"^  (\S.*)", demo.out, re.MULTILINE))
    assert len(commands) == 4 and "FILE" in importing
    for command in commands:
        assert (await shell.run(program=command)).out
    with httpx.stream("GET", curl[-1], trust_env=False) as response:
        assert any("Lisbon" in line for line in response.iter_lines())
    link = httpx.URL(re.search(r"The console is at (\S+)", demo.out)[1])
    assert "<html" in httpx.get(link, trust_env=False).text
    assert httpx.get(link.copy_with(path="/v1/console/apps"), trust_env=False).is_success
    assert (await demo.stop()).code == 0


async def test_a_message_submitted_to_the_demo_gets_an_answer(shell):
    demo = await shell.start("demo", "--port", 0).prints("agents are talking")
    async with connect(directory=shell.folder / ".turnlog") as log:
        await log.create(key := SessionKey("demo", "dee", "mine"))
        run = await log.submit(key, "Is anyone there?")
        assert (await log.wait(key, run.id)).status == "done"
    await demo.prints("I got your message, number 1")
    assert (await demo.stop()).code == 0


async def test_a_screen_that_stalls_does_not_stall_the_pipeline(shell):
    demo = shell.start("demo", "--port", 0, stdout=subprocess.PIPE)
    demo.process.stdout.readline()
    async with connect(directory=shell.folder / ".turnlog") as log:
        for name in "ab":
            await log.create(key := SessionKey("shop", "ann", name))
            await log.append(key, Event.message("user", "More than a pipe holds. " * 20_000))
            await caught_up(log, "audit")
    assert (await demo.stop()).code == 0


async def test_a_recording_imported_into_the_demo_reaches_tail_show_sse_and_the_audit(shell):
    recording = corpus_path("adk/py0_customer_service.session.json")
    ids = [event["id"] for event in adk_events(recording)]
    key = ["shop", "ann", "s1"]

    def ids_in(records):
        own = [each for each in records if each["key"] == key and each["kind"] == "event"]
        return [each["event"]["id"] for each in own]

    env = {"TURNLOG_API_KEY": "demo-secret"}
    demo = await shell.start("demo", "--port", 0, env=env).prints("agents are talking")
    tail = await shell.start("tail", "--json").prints("Watching")
    await shell.run("import", recording, "--app", "shop", "--user", "ann", "--session", "s1")

    await eventually(lambda: ids_in(tail.json_lines) == ids)
    await demo.prints("→ access_cart_information(")
    shown = (await shell.run("show", *key, "--json")).json
    assert [event["id"] for event in shown["events"]] == ids

    url = re.search(r"http://[\d.]+:\d+", demo.out)[0] + "/v1/apps/shop/users/ann/sessions/s1"
    frames = []
    with httpx.stream("GET", f"{url}/stream?key=demo-secret", trust_env=False) as response:
        for line in response.iter_lines():
            if line.startswith("data:"):
                frames.append(json.loads(line.removeprefix("data:")))
                if frames[-1]["seq"] == shown["seq"]:
                    break
    assert ids_in(frames) == ids

    await demo.prints("Ctrl-C")
    assert (await demo.stop()).code == 0
    assert "demo-secret" not in demo.out + demo.err
    audit = read_audit(shell.folder / ".turnlog/audit")
    assert ids_in(line["record"] for line in audit if "record" in line) == ids
    await shell.run("audit", "verify")
