"""Forks: copies that are whole or absent."""

import signal
import subprocess

import anyio
import pytest

from support.deployment import caught_up
from support.events import KEY, say, setting
from support.waiting import eventually
from turnlog.consumers import erase
from turnlog.schema import (
    Conflict,
    ForkPoint,
    InvalidInput,
    SessionExists,
    SessionKey,
    SessionNotFound,
)
from turnlog.schema.draft import MAX_APPEND_EVENTS
from turnlog.schema.head import PAGE_RECORDS
from turnlog.sessions import forking

FORK = SessionKey("shop", "ann", "copy")

KILLED_IN_MID_FORK = """
import asyncio, os, signal
from turnlog.schema import SessionKey
from turnlog.sessions import connect

die = lambda done, total: os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(connect().fork(SessionKey("shop", "ann", "s1"), "copy", progress=die))
"""


async def long_session(log, count=PAGE_RECORDS * 2 + 50):
    await log.create(KEY)
    events = [say(str(n), n=n) for n in range(count)]
    for first in range(0, count, 5000):
        await log.append_many(KEY, events[first : first + 5000])
    return events


async def assert_absent(log):
    for attempt in (
        lambda: log.get(FORK),
        lambda: log.append(FORK, say("Hi")),
        lambda: log.append(FORK, say("Hi"), expect=PAGE_RECORDS - 1),
        lambda: log.submit(FORK, "Hi"),
        lambda: log.follow(FORK).__aenter__(),
    ):
        with pytest.raises(SessionNotFound):
            await attempt()
    assert [each.key for each in await log.list()] == [KEY]
    assert {record.key async for record in log.replay()} == {KEY}


async def test_a_fork_goes_its_own_way_and_says_where_it_came_from(log):
    await log.create(KEY, state={"plan": "free"})
    records = await log.append_many(KEY, [say("One", n=1), say("Two", n=2)])
    await log.submit(KEY, "Go")
    fork = await log.fork(KEY, "copy", at=1)
    assert (fork.key, fork.seq, fork.state) == (FORK, 1, {"plan": "free", "n": 1})
    assert (fork.events, fork.updated) == ([records[0].event], records[0].timestamp)

    own = await fork.append(say("Other", n=9))
    assert (await log.get(KEY)).state["n"] == 2
    assert (await log.forked_from(FORK), await log.forked_from(KEY)) == (ForkPoint("s1", 1), None)
    assert (fork.records[0].forked_from, own.forked_from) == (ForkPoint("s1", 1), None)
    assert await log.open_runs((await log.fork(KEY, "whole")).key) == []
    assert (await log.fork(KEY, "empty", at=0)).state == {"plan": "free"}
    await log.delete(KEY)
    assert [event.text for event in (await log.get(FORK)).events] == ["One", "Other"]


async def test_a_fork_does_not_write_shared_keys_again(log):
    await log.create(KEY, state={"user:credit": 10, "app:sale": True})
    spend = setting({"user:credit": 5})
    # Without their shared keys these two are equal, and the fork must still have both.
    again = spend.replace(actions=setting({"user:credit": 0, "app:sale": False}).actions)
    await log.append_many(KEY, [spend, again])
    for at in (0, 1, 2):
        fork = await log.fork(KEY, f"at-{at}", at=at)
        assert (fork.seq, fork.state) == (at, {"user:credit": 0, "app:sale": False})
        assert (await log.blame(fork.key))["user:credit"].session == "s1"


async def test_a_refused_fork_changes_nothing(bare_log):
    log = bare_log
    await log.create(KEY, state={"n": 1})
    await log.create(FORK, state={"n": 2})
    before = (await log.status()).lag
    for error, key, session, at in [
        (SessionExists, KEY, "copy", None),
        (SessionExists, KEY, "s1", None),
        (InvalidInput, KEY, "new", 1),
        (InvalidInput, KEY, "", None),
        (InvalidInput, KEY, FORK, None),
        (SessionNotFound, SessionKey("shop", "ann", "none"), "new", None),
    ]:
        with pytest.raises(error):
            await log.fork(key, session, at=at)
    assert (await log.status()).lag == before


async def test_a_fork_may_be_longer_than_any_append(log):
    events = await long_session(log, MAX_APPEND_EVENTS + 1)
    fork = await log.fork(KEY, "copy")
    assert (fork.events, fork.state) == (events, {"n": MAX_APPEND_EVENTS})


async def test_a_long_fork_whose_writer_is_killed_is_not_there(deployment, log):
    events = await long_session(log)
    forking = deployment.python("-c", KILLED_IN_MID_FORK, stderr=subprocess.DEVNULL)
    assert await anyio.to_thread.run_sync(forking.wait) == -signal.SIGKILL
    await assert_absent(log)
    await caught_up(log)
    assert deployment.sql("SELECT count(*) FROM turnlog_sessions") == [(2,)]
    await (await log.connections.client()).link.bus.server.command("FLUSHALL")
    await assert_absent(log)

    assert (await log.fork(KEY, "copy")).events == events


@pytest.mark.parametrize("rival", ["create", "delete"])
async def test_a_fork_gives_way_to_a_writer_that_takes_its_id(deployment, bare_log, rival):
    await long_session(bare_log)
    program = (
        "import asyncio; from turnlog.schema import SessionKey; from turnlog.sessions import *;"
        f"asyncio.run(connect().{rival}(SessionKey('shop', 'ann', 'copy')))"
    )
    with pytest.raises(Conflict, match="during the fork"):
        await bare_log.fork(
            KEY, "copy", progress=lambda *_: deployment.python("-c", program).wait()
        )
    found = [(each.key, each.seq) for each in await bare_log.list() if each.key != KEY]
    assert found == ([(FORK, 0)] if rival == "create" else [])


async def test_a_cancelled_fork_leaves_nothing(log, deployment):
    await long_session(log)
    with anyio.CancelScope() as scope:
        await log.fork(KEY, "copy", progress=lambda *_: scope.cancel())
    await assert_absent(log)
    await caught_up(log)
    assert deployment.sql("SELECT session FROM turnlog_sessions WHERE deleted = 0") == [("s1",)]


async def test_erasing_a_user_takes_their_unfinished_fork_too(log, deployment):
    await long_session(log)
    await anyio.to_thread.run_sync(deployment.python("-c", KILLED_IN_MID_FORK).wait)
    await erase(log, "shop", "ann")
    assert deployment.sql("SELECT count(*) FROM turnlog_records WHERE kind = 'event'") == [(0,)]


async def test_a_session_consumer_clears_an_abandoned_fork(log, deployment, monkeypatch):
    def stored():
        return deployment.sql("SELECT session FROM turnlog_sessions ORDER BY session")

    await long_session(log)
    await anyio.to_thread.run_sync(deployment.python("-c", KILLED_IN_MID_FORK).wait)
    await caught_up(log)
    with anyio.move_on_after(0.3):
        await forking.clear_abandoned_forks(await log.connections.client())
    await caught_up(log)
    assert deployment.sql("SELECT max(deleted), count(*) FROM turnlog_sessions") == [(0, 2)]
    monkeypatch.setattr(forking, "_ABANDONED_SECONDS", 0)
    async with deployment.consuming():
        await eventually(lambda: stored() == [("s1",)])
