"""`status`, `dead-letters` and `audit verify`, with `consume` to give them something to say."""

import sqlite3
from contextlib import closing

import pytest

from support.deployment import caught_up
from support.waiting import eventually
from turnlog.schema import Event, SessionKey

KEY = SessionKey("shop", "ann", "s1")


@pytest.mark.on(bus="standalone")
async def test_status_passes_only_while_a_session_consumer_is_up(bare_log, cli):
    await bare_log.create(KEY)
    down = await cli.run("status", code=1)
    assert "1 record behind" in down.out and "turnlog consume session" in down.out

    consumer = await cli.start("consume", "session").prints("is running")
    await caught_up(bare_log)
    assert (await cli.run("status", "--json")).json["lag"] == {"session": 0}
    assert "consume audit" in (await cli.run("status", "--require", "audit", code=1)).out

    assert ((await consumer.stop()).code, consumer.err) == (0, "")
    assert (await cli.run("status", "--json", code=1)).json["healthy"] is False


@pytest.mark.on(bus="standalone")
@pytest.mark.parametrize(("fsync", "keeper"), [(True, "Redis"), (False, "history")])
async def test_status_says_when_an_append_is_safe(log, cli, keeper):
    assert f"an append returns once {keeper} has it" in (await cli.run("status")).out


async def test_a_consumer_warns_of_an_outage_and_outlasts_it(cli, redis_server):
    consumer = await cli.start("consume", "session").prints("is running")
    redis_server.kill()
    await consumer.prints("warning: The session consumer keeps trying.")
    redis_server.start()
    await consumer.prints("working again")
    assert (await consumer.stop()).code == 0


@pytest.mark.on(history="sqlite", bus="standalone")
async def test_status_names_the_cause_of_a_stall(bare_log, cli, deployment):
    await cli.start("consume", "session").prints("is running")
    with closing(sqlite3.connect(deployment.history_file)) as history:
        await bare_log.create(KEY)
        history.execute("BEGIN IMMEDIATE")
        await bare_log.create(SessionKey("shop", "ann", "s2"))

        async def stall():
            return (await bare_log.status()).stalls.get("session")

        cause = await eventually(stall)
        assert cause in (await cli.run("status", code=1)).out


async def test_dead_letters_are_listed_with_their_reason(log, cli, redis_server):
    assert (await cli.run("dead-letters", "--json")).json == []
    await log.create(KEY)
    await caught_up(log)
    stream = next(redis_server.client.scan_iter("turnlog:*:log", _type="stream"))
    redis_server.client.xadd(stream, {"junk": b"\x1b[2J\xff"})
    [letter] = await eventually(log.dead_letters)

    [listed] = (await cli.run("dead-letters", "--json")).json
    assert (listed["entry"], listed["reason"]) == (letter.entry, letter.reason)
    shown = (await cli.run("dead-letters")).out
    assert letter.reason in shown and "\x1b" not in shown
    assert "turnlog dead-letters" in (await cli.run("status")).out


async def test_audit_verify_passes_a_whole_audit_and_names_an_edited_line(log, cli, deployment):
    assert "no audit folder" in (await cli.run("audit", "verify", code=2)).err
    sink = await cli.start("consume", "audit").prints("is running")
    await log.create(KEY)
    await log.append(KEY, Event.message("user", "Pay 10"))
    await caught_up(log, "audit")
    assert (await sink.stop()).code == 0
    assert "whole: 2 records" in (await cli.run("audit", "verify")).out

    [file] = (deployment.directory / "audit").glob("*.jsonl")
    file.write_bytes(file.read_bytes().replace(b"Pay 10", b"Pay 99"))
    assert "line 3: edited" in (await cli.run("audit", "verify", file.parent, code=1)).out
    assert (await cli.run("audit", "verify", "--json", code=1)).json["ok"] is False
