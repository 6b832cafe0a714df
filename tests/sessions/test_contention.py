"""Writers that read before they append, beside others that never stop to read."""

import asyncio
import itertools

import pytest

from support.events import KEY, chunk, say, setting
from support.waiting import eventually
from turnlog.bus.appends import Guard
from turnlog.schema import Conflict, SessionKey
from turnlog.schema.draft import draft_event
from turnlog.sessions import group_commit
from turnlog.sessions.contention import Contention


async def append_through_handle(log, session):
    await session.append(say("Hello"))


async def update_state(log, session):
    await log.update(KEY, lambda state: {"count": state.get("count", 0) + 1})


async def start_and_end_a_run(log, session):
    runs = (await log.connections.client()).runs
    run = await log.submit(KEY, "Hi")
    assert (await runs.start_next(KEY, "worker")).run.id == run.id
    assert (await runs.finish(KEY, run.id, "done")).status == "done"


@pytest.mark.parametrize("step", [append_through_handle, update_state, start_and_end_a_run])
async def test_side_writers_in_tight_loops_starve_nobody(log, deployment, step):
    async def write_aside():
        async with deployment.connect() as other:
            for n in itertools.count(1):
                await other.append(KEY, setting({"progress": n}))

    async def progress():
        return (await log.get(KEY, num_recent_events=0)).state.get("progress")

    session = await log.create(KEY)
    async with asyncio.TaskGroup() as tasks:
        writers = [tasks.create_task(write_aside()) for _ in range(4)]
        await eventually(progress)
        for _ in range(10):
            await step(log, session)
        for writer in writers:
            writer.cancel()
    assert await progress() < 1000


async def hold_for_long(log, deployment):
    """Hold the session until an append insists, however slow the machine is."""
    client = await log.connections.client()
    deployment.redis.client.hset(client.link.bus.keys(KEY).head, "held", 2**50)
    return client.appender


async def test_held_appends_that_fill_a_flush_let_the_one_that_insists_pass(
    log, deployment, monkeypatch
):
    monkeypatch.setattr(group_commit, "FLUSH_APPENDS", 2)
    await log.create(KEY)
    appender = await hold_for_long(log, deployment)
    await asyncio.gather(
        *(log.append(KEY, say(text)) for text in "abc"),
        appender.append(KEY, [draft_event(say("first"))], Guard(seq=0, insists=True)),
    )
    assert [event.text for event in (await log.get(KEY)).events] == ["first", "a", "b", "c"]


async def test_a_hold_that_is_abandoned_lapses_and_keeps_the_others_in_order(log):
    created = await log.create(KEY)
    appender = (await log.connections.client()).appender
    with pytest.raises(Conflict):
        await appender.append(KEY, [draft_event(say("lost"))], Guard(seq=7, insists=True))
    for text in "abc":
        await log.stream(KEY, chunk(text))
        await asyncio.sleep(0)
    await log.append(KEY, say("abc"))
    async with log.follow(KEY, after=created.cursor) as feed:
        assert [(await anext(feed)).event.text for _ in range(4)] == ["a", "b", "c", "abc"]


async def test_tries_end_in_a_conflict_once_they_have_outlasted_the_timeout():
    contention = Contention(timeout=0.01)
    with pytest.raises(Conflict, match="kept getting there first"):
        for _ in range(1000):
            await contention.lost(Conflict(1, 2))


async def test_a_chunk_that_is_put_off_is_not_lost_to_an_event_that_insists(log, deployment):
    created = await log.create(KEY)
    appender = await hold_for_long(log, deployment)
    await log.stream(KEY, chunk("piece"))
    await appender.append(KEY, [draft_event(say("aside"))], Guard(seq=0, insists=True))
    await log.append(KEY, say("whole"))
    async with log.follow(KEY, after=created.cursor) as feed:
        assert "piece" in [(await anext(feed)).event.text for _ in range(2)]


async def test_an_update_that_loses_to_another_session_holds_up_nobody_in_its_own(log, deployment):
    other = SessionKey(KEY.app, KEY.user, "other")
    await log.create(KEY)
    await log.create(other)
    client = await log.connections.client()
    names = client.link.bus.keys(KEY)

    async def is_held_after_losing_to(*writers):
        read = await client.reader.session(KEY, with_state=True)
        for key in writers:
            await log.append(key, setting({"user:visits": 1}))
        guard = Guard(overlays=(names.user_overlay,), since=read.position, insists=True)
        with pytest.raises(Conflict):
            await client.appender.append(KEY, [draft_event(say("lost"))], guard)
        return deployment.redis.client.hexists(names.head, "held")

    assert not await is_held_after_losing_to(other)
    assert await is_held_after_losing_to(KEY, other)
    assert not await is_held_after_losing_to(other)
