"""Pruning idle sessions."""

import time
from datetime import timedelta

import pytest

from support.events import chunk, say, setting
from turnlog.consumers import pruning
from turnlog.consumers.pruning import prune
from turnlog.schema import InvalidInput, SessionKey, Timestamp


def key(name, user="ann"):
    return SessionKey("shop", user, name)


@pytest.fixture
def set_clock(monkeypatch):
    """Have a prune that begins later take this moment for its cutoff."""

    def set_clock():
        async def read_time_us(*_, **__):
            return now + 1

        now = time.time_ns() // 1000
        monkeypatch.setattr(pruning, "read_time_us", read_time_us)

    return set_clock


async def pruned(log, older_than=timedelta(microseconds=1), **options):
    return [each.key.session async for each in prune(log, older_than, **options)]


async def names(log):
    return [each.key.session for each in await log.list()]


@pytest.mark.on(history=["sqlite", "postgres"])
async def test_only_sessions_with_no_append_since_and_no_open_run_go(log, set_clock):
    for name in ("idle", "ran", "queued", "spoke", "streamed"):
        await log.create(key(name), state={"user:n": 1})
    await log.append(key("idle"), say("From the future").replace(timestamp=Timestamp.of(4e9)))
    await log.submit(key("queued"), "Hi")
    await log.submit(key("ran"), "Hi")
    await log.cancel(key("ran"))
    set_clock()
    await log.append(key("spoke"), say("From the past").replace(timestamp=Timestamp.of(1e9)))
    await log.append(key("streamed"), chunk("Hel"))

    assert await pruned(log, dry_run=True) == ["idle", "ran"]
    assert len(await names(log)) == 5
    assert await pruned(log) == ["idle", "ran"]
    assert await names(log) == ["queued", "spoke", "streamed"]
    assert await log.shared_state("shop", "ann") == {"user:n": 1}


@pytest.mark.parametrize("wake", ["append", "submit", "remake"])
async def test_a_session_that_wakes_between_the_look_and_the_deletion_stays(log, monkeypatch, wake):
    async def wake_first(*args):
        if wake == "remake":
            await log.delete(key("s"))
            await log.create(key("s"))
        else:
            await getattr(log, wake)(key("s"), say("Back"))
        return await end_session(*args)

    end_session = pruning.end_session
    monkeypatch.setattr(pruning, "end_session", wake_first)
    await log.create(key("s"))
    assert (await pruned(log), await names(log)) == ([], ["s"])


async def test_it_pages_keeps_to_its_user_and_needs_no_consumer(bare_log, monkeypatch):
    monkeypatch.setattr(pruning, "_SESSIONS_A_PAGE", 2)
    for name in "abcde":
        await bare_log.create(key(name))
    await bare_log.create(key("other", "bob"))

    assert await pruned(bare_log, timedelta(hours=1)) == []
    assert await pruned(bare_log, timedelta.max) == []
    assert await pruned(bare_log, app="shop", user="ann") == list("abcde")
    assert await names(bare_log) == ["other"]


@pytest.mark.parametrize("age", [timedelta(0), timedelta(days=-1), 30])
async def test_an_age_that_would_take_every_session_is_refused(bare_log, age):
    with pytest.raises(InvalidInput, match="above zero"):
        await pruned(bare_log, age)


@pytest.mark.on(history=["sqlite", "postgres"])
async def test_past_shared_values_go_once_no_session_can_look_back_at_them(
    log, deployment, set_clock, monkeypatch
):
    monkeypatch.setattr("turnlog.history.trimming._WRITES_A_ROUND", 2)

    async def write(name, *numbers):
        for n in numbers:
            await log.append(key(name), setting({"user:n": n, "app:n": n}))

    def past(scope):
        query = "SELECT value FROM turnlog_shared_writes WHERE key = ? ORDER BY version"
        return [int(value) for (value,) in deployment.sql(query, f"{scope}:n".encode())]

    bob, late = key("bob", "bob"), key("late")
    await log.create(key("old"))
    await write("old", 1, 2)
    await log.create(bob)
    await write("old", 3, 4)
    await log.create(late)
    await write("old", 5)
    set_clock()
    await log.append(bob, say("Still here"))
    await write("late", 6)

    assert await pruned(log, dry_run=True) == ["old"]
    assert await pruned(log, app="shop", user="ann") == ["old"]
    assert (past("user"), past("app")) == ([4, 5, 6], [1, 2, 3, 4, 5, 6])
    assert await pruned(log) == []
    assert (past("user"), past("app")) == ([4, 5, 6], [2, 3, 4, 5, 6])
    assert (await log.get(bob, at=0)).state == {"app:n": 2}
    assert (await log.get(late, at=0)).state == {"user:n": 4, "app:n": 4}

    set_clock()
    assert await pruned(log, app="shop") == ["late", "bob"]
    assert (past("user"), past("app")) == ([6], [6])
    assert (await log.rebuild(check=True)).differences == []
