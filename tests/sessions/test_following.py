import asyncio

import pytest

from support.corpus import rust_lines
from support.deployment import caught_up
from support.events import KEY, ask, chunk, say
from turnlog.bus.keys import partition_keys
from turnlog.bus.log import Place, read_entries, wait_for_entries
from turnlog.schema import InvalidInput, SessionKey, SessionNotFound, decode_event


async def take(feed, count):
    async with asyncio.timeout(20):
        return [await anext(feed) for _ in range(count)]


def summary(records):
    return [(record.kind, record.seq, record.event and record.event.text) for record in records]


async def test_a_viewer_gets_history_and_then_live_records(log):
    await log.create(KEY, state={"plan": "free"})
    stored = await log.append(KEY, ask("Hi"))
    async with log.follow(KEY) as feed:
        created, first = await take(feed, 2)
        live = [await log.append(KEY, event) for event in (chunk("He"), say("Hello"))]
        assert await take(feed, 2) == live
    assert (created.kind, created.state, first) == ("created", {"plan": "free"}, stored)


async def test_viewers_get_every_chunk_and_history_none(log, deployment):
    session = await log.create(KEY)
    same = chunk("same")
    chunks = [same] * 3 + [chunk(str(n)) for n in range(996)] + [chunk("last", ignored=1)]
    async with log.follow(KEY, after=session.cursor) as feed:
        for each in chunks:
            await log.stream(KEY, each)
        final = await log.append(KEY, say("whole"))
        live = await take(feed, 1001)
    assert [record.event for record in live] == [*chunks, final.event]
    async with log.follow(KEY, after=session.cursor) as feed:
        assert await take(feed, 1001) == live

    await caught_up(log)
    session = await log.get(KEY)
    assert (session.events, session.state) == ([final.event], {})
    assert deployment.sql("SELECT count(*) FROM turnlog_records") == [(2,)]


async def test_resuming_after_any_record_gives_the_rest(bare_log, deployment):
    await bare_log.create(KEY)
    for turn in range(4):
        await bare_log.append_many(KEY, [ask("?"), *(chunk(f"{turn}.{n}") for n in range(50))])
        await bare_log.append(KEY, say("done"))
        if turn == 1:
            async with deployment.consuming():
                await caught_up(bare_log)
    async with bare_log.follow(KEY) as feed:
        unbroken = await take(feed, 209)
    for index, record in enumerate(unbroken):
        async with bare_log.follow(KEY, after=record.cursor) as feed:
            assert await take(feed, 208 - index) == unbroken[index + 1 :]


async def test_reconnecting_after_every_record_of_a_live_answer_changes_nothing(log):
    cursor = (await log.create(KEY)).cursor
    events = [(say if n % 40 == 39 else chunk)(str(n)) for n in range(200)]

    async def write():
        for event in events:
            await log.append(KEY, event)

    writing, seen = asyncio.create_task(write()), []
    while len(seen) < len(events):
        async with log.follow(KEY, after=cursor) as feed:
            for record in await take(feed, min(1 + len(seen) % 3, len(events) - len(seen))):
                seen.append(record.event)
                cursor = record.cursor
    await writing
    assert seen == events


async def test_a_viewer_that_falls_far_behind_misses_nothing(log):
    session = await log.create(KEY)
    events = [(say if n % 2 else chunk)(f"{n}" + "x" * 50_000) for n in range(100)]
    async with log.follow(KEY, after=session.cursor) as feed:
        first = await log.append(KEY, say("first"))
        assert await take(feed, 1) == [first]
        for event in events:
            await log.append(KEY, event)
        assert [record.event for record in await take(feed, 100)] == events


async def test_a_blocked_read_gives_an_entry_only_if_it_is_sure_to_be_the_next(bare_log):
    bus = (await bare_log.connections.client()).link.bus
    partition = bus.keys(KEY).partition

    async def newest():
        return (await read_entries(bus, {partition: Place()})).lost[partition]

    async def after(place):
        return (await wait_for_entries(bus, {partition: place}))[partition]

    await bare_log.create(KEY)
    first = await newest()
    await bare_log.append(KEY, say("trimmed"))
    second = await newest()
    await bare_log.append(KEY, say("kept"))
    assert await after(first) is None
    await bus.server.command("XTRIM", partition_keys(partition).log, "MAXLEN", 1)
    assert await after(first) is None
    assert await after(second._replace(epoch=second.epoch - 1)) is None
    assert b"kept" in (await after(second)).records


async def test_a_wait_that_times_out_loses_nothing(log):
    await log.create(KEY)
    records = await log.append_many(KEY, [say("x" * 100_000) for _ in range(10)])
    async with log.follow(KEY) as feed:
        seen, patience = [], 0
        while len(seen) < 11:
            try:
                async with asyncio.timeout(patience):
                    seen.append(await anext(feed))
            except TimeoutError:
                patience += 0.0001
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(feed), 0.01)
        records.append(await log.append(KEY, say("live")))
        assert [*seen[1:], *await take(feed, 1)] == records


async def test_expired_chunks_bring_a_reset_and_the_truth(log, deployment):
    await log.create(KEY)
    seen = await log.append(KEY, chunk("He"))
    await log.append_many(KEY, [chunk("llo"), say("Hello")])
    [chunks] = deployment.redis.client.keys("turnlog:*:chunks:*")
    assert 590 < deployment.redis.client.ttl(chunks) <= 600
    deployment.redis.client.delete(chunks)
    async with log.follow(KEY, after=seen.cursor) as feed:
        records = await take(feed, 3)
    assert summary(records) == [("reset", 0, None), ("created", 0, None), ("event", 1, "Hello")]


async def test_deletion_ends_a_feed_and_a_new_session_resets_it(log):
    await log.create(KEY)
    old = await log.append(KEY, say("old"))
    async with log.follow(KEY, after=old.cursor) as feed:
        await log.delete(KEY)
        assert [record.kind async for record in feed] == ["deleted"]
    async with log.follow(KEY, after=old.cursor) as feed:
        assert [record.kind async for record in feed] == ["deleted"]

    await log.create(KEY)
    await log.append(KEY, say("new"))
    async with log.follow(KEY, after=old.cursor) as feed:
        records = await take(feed, 3)
    assert summary(records) == [("reset", 0, None), ("created", 0, None), ("event", 1, "new")]


async def test_a_viewer_is_reset_when_redis_loses_what_it_showed(bare_log, deployment):
    await bare_log.create(KEY)
    async with deployment.consuming():
        await caught_up(bare_log)
    await bare_log.append(KEY, say("lost"))
    async with bare_log.follow(KEY) as feed:
        assert summary(await take(feed, 2))[1] == ("event", 1, "lost")
        deployment.redis.restart(empty=True)
        await bare_log.append(KEY, say("true"))
        records = await take(feed, 3)
    assert summary(records) == [("reset", 0, None), ("created", 0, None), ("event", 1, "true")]


async def test_a_viewer_goes_on_through_a_restart_that_loses_nothing(log, deployment):
    await log.create(KEY)
    async with log.follow(KEY) as feed:
        await log.append(KEY, chunk("He"))
        await take(feed, 2)
        deployment.redis.restart()
        await log.append_many(KEY, [chunk("llo"), say("Hello")])
        assert summary(await take(feed, 2)) == [("chunk", 0, "llo"), ("event", 1, "Hello")]


@pytest.mark.parametrize(
    "cursor", ["1.1.1.1", "1.0.2.1", "1.9.9.1", "1.1.2.7", "9.1.2.1", "1.0.0.0"]
)
async def test_a_cursor_that_was_never_given_out_brings_a_reset(log, cursor):
    await log.create(KEY)
    await log.append(KEY, say("x"))
    async with log.follow(KEY, after=cursor) as feed:
        assert [record.kind for record in await take(feed, 3)] == ["reset", "created", "event"]


async def test_following_needs_a_session_and_a_cursor(log):
    with pytest.raises(SessionNotFound):
        await log.follow(KEY).__aenter__()
    with pytest.raises(InvalidInput, match="not a cursor"):
        await log.follow(KEY, after="7").__aenter__()
    with pytest.raises(InvalidInput, match="Only a chunk"):
        await log.stream(KEY, say("whole"))


async def test_watch_shows_the_live_records_of_an_app(log):
    keys = [SessionKey("shop", f"user{n}", "s") for n in range(8)]
    async with log.watch("shop") as feed:
        await log.create(SessionKey("other", "ann", "s"))
        for key in keys:
            await log.create(key)
        assert sorted(record.key for record in await take(feed, 8)) == keys


@pytest.mark.parametrize("together", [True, False])
async def test_adk_rust_answers_are_shown_whole_and_once(log, together):
    events = list(map(decode_event, rust_lines("events.jsonl")[7:17]))
    await log.create(KEY)
    for batch in [events] if together else [[event] for event in events]:
        await log.append_many(KEY, batch)
    session = await log.get(KEY)
    assert session.events == [event for event in events if not event.partial]
    texts = [event.text for event in session.conversation()][1:]
    assert texts == ["次の満潮は午後3時です。🌊", "Отлив в девять.", "المدّ مرتفع الليلة"]
