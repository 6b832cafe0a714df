"""A handler that fails: retries, outages and dead letters."""

import asyncio
import time
from collections import Counter

import anyio
import pytest

from support.consumers import NAME, Spy, failing_on, fill, key_of, running
from support.deployment import caught_up
from support.events import say
from support.waiting import eventually
from turnlog.consumers import (
    Consumer,
    TryLater,
    consume_audit,
    drop_dead_letters,
    erase,
    failures,
    handling,
    list_parked,
    retry_dead_letters,
)
from turnlog.history import purging
from turnlog.schema import InvalidInput


@pytest.mark.parametrize("batch", [None, 10])
async def test_a_record_that_keeps_failing_waits_with_its_session_until_retried(
    log, deployment, caplog, batch
):
    await fill(log, ann=["a", "poison", "c"], bob="xy")
    await caught_up(log)
    spy = Spy(failing_on("poison"))
    async with running(deployment, spy, attempts=3, batch=batch):
        await eventually(lambda: list_parked(log))
        await log.append(key_of("ann"), say("d"))
        await log.append(key_of("bob"), say("z"))
        await caught_up(log, NAME)
    assert spy.seqs == {"ann": [1], "bob": [1, 2, 3]}
    [parked] = await list_parked(log)
    assert (parked.key, parked.seq, parked.events_behind) == (key_of("ann"), 2, 2)
    assert parked.failures == 3
    assert parked.reason.startswith("ValueError: cannot take poison (") and "line" in parked.reason
    assert "parked a session" in caplog.text and "poison" not in caplog.text
    status = await log.status()
    assert (status.parked, status.dead_letters) == ({NAME: 1}, 1)

    spy.before = None
    async with running(deployment, spy, batch=batch):
        await log.append(key_of("ann"), say("e"))
        await caught_up(log, NAME)
        assert spy.seqs["ann"] == [1]
        assert await retry_dead_letters(log, parked.id) == 1
        await caught_up(log, NAME)
    assert spy.seqs["ann"] == [1, 2, 3, 4, 5]
    assert deployment.sql("SELECT * FROM turnlog_backlogs") == []


@pytest.mark.parametrize(("rest", "texts"), [(False, "acd"), (True, "ad")])
async def test_a_session_goes_on_after_a_dropped_record(log, deployment, rest, texts):
    await fill(log, ann=["a", "poison", "c"])
    async with running(deployment, spy := Spy(failing_on("poison")), attempts=1):
        [parked] = await eventually(lambda: list_parked(log))
        with pytest.raises(InvalidInput, match="no dead letter"):
            await drop_dead_letters(log, parked.id, f"{NAME}:99:1")
        assert await drop_dead_letters(log, parked.id, rest=rest) == 1
        await log.append(key_of("ann"), say("d"))
        await caught_up(log, NAME)
    assert spy.texts == list(texts)
    assert (await log.get(key_of("ann"))).seq == 4


async def test_a_parked_record_is_tried_again_unasked(log, deployment, monkeypatch):
    async def failed_again():
        return [parked for parked in await list_parked(log) if parked.failures > 1]

    monkeypatch.setattr(failures, "FIRST_PARKED_PAUSE", 0.001)
    await fill(log, ann="ab")
    async with running(deployment, spy := Spy(failing_on("a")), attempts=1):
        await eventually(failed_again)
        spy.before = None
        await eventually(lambda: spy.texts == ["a", "b"])
    assert await list_parked(log) == []


@pytest.mark.parametrize("error", [ConnectionRefusedError, TryLater, TimeoutError, LookupError])
async def test_an_outage_is_a_stall_and_parks_nothing(log, deployment, error):
    tries = Counter()

    async def down(record):
        tries[record.id] += 1
        raise ExceptionGroup("in a task", [error("about a secret")])

    async def stall():
        return (await log.status()).stalls.get(NAME)

    await fill(log, ann="ab", bob="c")
    async with running(deployment, spy := Spy(down), attempts=1, outages=(LookupError,)):
        await eventually(lambda: len(tries) == 2 and min(tries.values()) > 3)
        cause = await eventually(stall)
        assert error.__name__ in cause and "secret" not in cause
        assert (await log.status()).dead_letters == 0
        spy.before = None
        await caught_up(log, NAME)
    assert spy.seqs == {"ann": [1, 2], "bob": [1]}


async def test_a_record_on_which_the_handler_hangs_is_parked_once_others_go_through(
    log, deployment
):
    async def hang(record):
        if record.key.user == "ann":
            await anyio.sleep_forever()

    async def parked_beside_traffic():
        await log.append(key_of("bob"), say("fine"))
        return await list_parked(log)

    await fill(log, ann="a", bob="")
    async with running(deployment, Spy(hang), timeout=0.05, attempts=2):
        [parked] = await eventually(parked_beside_traffic)
    assert parked.key.user == "ann" and "TimeoutError" in parked.reason


@pytest.mark.parametrize(
    "error",
    [SystemExit(3), asyncio.CancelledError(), ValueError("\0\udce9" + "x" * 10**6)],
    ids=["exit", "cancellation", "unstorable"],
)
async def test_whatever_a_handler_raises_fails_only_its_record(log, deployment, error):
    await fill(log, ann=["poison"], bob="b")
    async with running(deployment, spy := Spy(failing_on("poison", error=lambda _: error))):
        [parked] = await eventually(lambda: list_parked(log))
        await caught_up(log, NAME)
    assert type(error).__name__ in parked.reason and len(parked.reason) < 1000
    assert spy.texts == ["b"]


@pytest.mark.on(history=["sqlite", "postgres"])
@pytest.mark.parametrize("error", [ValueError, ConnectionError], ids=["parked", "outage"])
async def test_a_deleted_session_waits_for_a_stuck_consumer_until_that_is_abandoned(
    log, deployment, monkeypatch, caplog, error
):
    history = (await log.connections.client()).link.history
    monkeypatch.setattr(handling, "_SEEN_SECONDS", 0)
    async with running(deployment, Spy(failing_on("secret", error=error)), attempts=1):
        await fill(log, ann=["secret"])
        await log.delete(key_of("ann"))
        await eventually(lambda: deployment.sql("SELECT * FROM turnlog_backlogs"))
        await caught_up(log)
        a_week_ago = time.time_ns() // 1000
        seen_since = f"SELECT * FROM turnlog_positions WHERE seen_us > {a_week_ago}"
        await eventually(lambda: deployment.sql(seen_since))
    monkeypatch.setattr(purging, "_cutoff_us", lambda: a_week_ago)
    assert await history.read(lambda tx: purging.find_purgeable(tx, range(16))) == []

    a_week_ago = time.time_ns() // 1000
    await eventually(lambda: deployment.sql("SELECT * FROM turnlog_sessions") == [])
    assert deployment.sql("SELECT * FROM turnlog_backlogs") == []
    async with running(deployment, Spy()):
        await eventually(lambda: "has missed any session" in caplog.text)


async def test_a_deleted_session_waits_for_a_stopped_audit_however_long(
    log, deployment, monkeypatch
):
    monkeypatch.setattr(purging, "HOLD_DAYS", 0)
    history = (await log.connections.client()).link.history
    async with deployment.running(consume_audit):
        pass
    await fill(log, ann="a")
    await log.delete(key_of("ann"))
    await caught_up(log)
    assert await history.read(lambda tx: purging.find_purgeable(tx, range(16))) == []
    async with deployment.running(consume_audit):
        await eventually(lambda: deployment.sql("SELECT * FROM turnlog_sessions") == [])


def test_pauses_double_up_to_a_limit_and_respect_what_was_asked():
    consumer = Consumer(NAME, Spy(), pause=1)
    for tries, longest in [(1, 1), (2, 2), (5, 16), (6, 30), (10**6, 30)]:
        assert 0.75 * longest <= failures.retry_pause(consumer, ValueError(), tries) <= longest
    assert failures.retry_pause(consumer, TryLater("busy", seconds=90), 1) == 90
    assert failures.retry_pause(consumer, TryLater("busy", seconds=1e99), 1) == 3600


async def test_erasing_a_user_leaves_nothing_of_their_parked_record(log, deployment):
    await fill(log, ann=["MARKER", "b"], bob=["poison"])
    async with running(deployment, spy := Spy(failing_on("MARKER", "poison")), attempts=1):
        await caught_up(log, NAME)
        await erase(log, "shop", "ann")
        assert [parked.key.user for parked in await list_parked(log)] == ["bob"]
        assert "MARKER" not in str(deployment.sql("SELECT * FROM turnlog_backlogs"))
        spy.before = None
        await retry_dead_letters(log, NAME)
        await caught_up(log, NAME)
    assert [record.event.text for record in spy.records if record.event] == ["poison"]
