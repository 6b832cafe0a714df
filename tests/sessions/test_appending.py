import asyncio
import datetime
import math

import pytest

from support.deployment import caught_up
from support.events import KEY, say, setting
from turnlog.schema import (
    Conflict,
    Content,
    Event,
    EventActions,
    InlineData,
    InvalidInput,
    LimitExceeded,
    Part,
    SessionExists,
    SessionKey,
    SessionNotFound,
    Timestamp,
)


@pytest.fixture(params=[True, False], ids=["bus-acknowledges", "history-acknowledges"])
def fsync(request):
    return request.param


async def test_an_event_goes_from_append_to_history(log, deployment):
    await log.create(KEY, state={"plan": "free"})
    event = Event.message("user", "Hi", state_delta={"n": 1})
    record = await log.append(KEY, event)
    await caught_up(log)

    session = await log.get(KEY)
    assert (record.kind, record.seq, record.event) == ("event", 1, event)
    assert (session.seq, session.state) == (1, {"plan": "free", "n": 1})
    assert session.records == [record]
    assert deployment.sql("SELECT kind, seq FROM turnlog_records") == [("created", 0), ("event", 1)]


async def test_a_session_has_one_time_of_update_in_redis_and_in_history(log, deployment):
    created = await log.create(KEY)
    assert created.updated == (await anext(log.records(KEY))).appended_at
    await caught_up(log)
    deployment.redis.client.flushall()
    assert (await log.get(KEY)).updated == created.updated


async def test_clocks_order_nothing(log):
    session = await log.create(KEY)
    times = [Timestamp.of(1000)] * 250 + [Timestamp.of(1000 - n) for n in range(250)]
    events = [say(str(n)).replace(timestamp=time) for n, time in enumerate(times)]
    assert [(await session.append(event)).seq for event in events] == list(range(1, 501))
    assert (await log.get(KEY)).events == events


async def test_concurrent_appends_get_one_gap_free_sequence(log, deployment):
    await log.create(KEY)
    async with deployment.connect() as other:
        appends = [client.append(KEY, say(str(n))) for n in range(100) for client in (log, other)]
        records = await asyncio.gather(*appends)
    assert sorted(record.seq for record in records) == list(range(1, 201))
    assert (await log.get(KEY)).records == sorted(records, key=lambda record: record.seq)


async def test_an_equal_event_returns_the_first_record(log):
    await log.create(KEY)
    e1, e2 = say("one", n=1), say("two", n=2)
    first = await log.append(KEY, e1)
    await log.append(KEY, e2)
    assert await log.append(KEY, e1) == first
    assert (await log.get(KEY)).state == {"n": 2}

    other_content = await log.append(KEY, e1.with_content(None))
    assert (other_content.seq, other_content.event.id) == (3, e1.id)


async def test_events_are_equal_whatever_the_order_of_their_keys(log):
    await log.create(KEY)
    event = say("x", a=1, b={"c": 1, "d": 2})
    first = await log.append(KEY, event)
    shuffled = event.replace(actions=EventActions(state_delta={"b": {"d": 2, "c": 1}, "a": 1}))
    assert await log.append(KEY, shuffled) == first


async def test_an_event_with_an_id_and_no_time_is_a_repeat_as_sent_and_as_stored(log):
    await log.create(KEY)
    first = await log.append(KEY, Event(id="e1", author="agent"))
    assert await log.append(KEY, Event(id="e1", author="agent")) == first
    assert await log.append(KEY, first.event) == first


async def test_events_without_an_id_are_never_repeats(log):
    await log.create(KEY)
    records = await log.append_many(KEY, [Event(author="agent")] * 2)
    assert [record.seq for record in records] == [1, 2]
    assert all(record.event.id and record.event.timestamp for record in records)


async def test_a_batch_may_hold_repeats_of_itself_and_of_earlier_events(log):
    await log.create(KEY)
    a, b, c = say("a"), say("b"), say("c")
    await log.append(KEY, a)
    assert [r.seq for r in await log.append_many(KEY, [b, a, b, c])] == [2, 1, 2, 3]
    assert [r.seq for r in await log.append_many(KEY, [b, a, b, c])] == [2, 1, 2, 3]
    assert (await log.get(KEY)).events == [a, b, c]


async def test_expect_appends_only_at_that_seq(log):
    await log.create(KEY)
    event = say("a")
    first = await log.append(KEY, event, expect=0)
    with pytest.raises(Conflict) as conflict:
        await log.append_many(KEY, [say("b"), say("c")], expect=0)
    assert (conflict.value.expected, conflict.value.actual) == (0, 1)
    assert await log.append(KEY, event, expect=0) == first
    assert (await log.get(KEY)).events == [event]


async def test_one_bad_event_stops_its_whole_batch(log):
    await log.create(KEY)
    with pytest.raises(InvalidInput, match="author"):
        await log.append_many(KEY, [say("good"), Event(author=7)])
    assert (await log.get(KEY)).seq == 0


async def test_creating_twice_is_refused_and_sets_no_shared_state(log):
    await log.create(KEY, state={"user:n": 1})
    with pytest.raises(SessionExists):
        await log.create(KEY, state={"user:n": 2, "app:n": 2})
    assert (await log.get(KEY)).state == {"user:n": 1}


async def test_an_unknown_session_is_named(log):
    for call in (log.append(KEY, say("x")), log.get(KEY), log.update(KEY, dict)):
        with pytest.raises(SessionNotFound, match="shop/ann/s1"):
            await call
    assert await log.list() == []


async def test_any_value_becomes_json_by_one_rule(log):
    await log.create(KEY)
    noon = datetime.datetime(2026, 6, 9, 12, tzinfo=datetime.UTC)
    given = ["a\x00b", "caf\udce9", 2**70, math.nan, b"\xff\x00", noon, {3}]
    await log.append(KEY, setting({"user:v": given, "a\x00b": None}))
    expected = ["a\x00b", "caf\ufffd", 2**70, None, "/wA=", "2026-06-09T12:00:00Z", [3]]
    assert (await log.get(KEY)).state == {"user:v": expected, "a\x00b": None}

    await caught_up(log)
    later = await log.create(SessionKey("shop", "ann", "s2"))
    await later.append(setting({"user:w": 1}))
    assert later.state == {"user:v": expected, "user:w": 1}


async def test_large_events_are_stored_whole_up_to_the_limit(log):
    def image(size):
        blob = InlineData(mime_type="image/png", data=b"\x89" * size)
        return Event.new("i", content=Content(parts=(Part(inline_data=blob),)))

    await log.create(KEY)
    events = [Event.new("i", error_message="e" * 200_000), image(20_000_000)]
    for event in events:
        await log.append(KEY, event)
    with pytest.raises(LimitExceeded, match="32 MiB"):
        await log.append(KEY, image(40_000_000))
    assert (await log.get(KEY)).events == events
    await caught_up(log)
    assert (await log.get(KEY)).events == events


async def test_limits_are_named(log):
    await log.create(KEY)
    nested = []
    for _ in range(200):
        nested = [nested]
    with pytest.raises(LimitExceeded, match="200"):
        await log.append(KEY, setting({"deep": nested}))
    with pytest.raises(LimitExceeded, match="1,024 bytes"):
        await log.append(KEY, setting({"k" * 1025: 1}))
    with pytest.raises(LimitExceeded, match="10,000 events"):
        await log.append_many(KEY, [Event()] * 10_001)
    assert (await log.get(KEY)).seq == 0


async def test_ids_never_collide(log):
    ids = ["a", "a/b", "a:b", "{0}", "a b", "%2F", "é", "e\u0301", "*", "\x01", "'; --", "x" * 512]
    keys = [SessionKey(*key) for i in ids for key in [(i, "u", "s"), ("p", i, "s"), ("p", "u", i)]]
    keys += [SessionKey("a/b", "c", "d"), SessionKey("a", "b/c", "d"), SessionKey("a", "b", "c/d")]
    for n, key in enumerate(keys):
        await log.create(key, state={"n": n})
    for _ in ("in Redis", "in history"):
        listed = await log.list()
        assert {each.key: each.state["n"] for each in listed} == {k: n for n, k in enumerate(keys)}
        assert [each.key for each in listed] == sorted(keys)
        assert [each.key.user for each in await log.list("a")] == ["b", "b/c", "u"]
        await caught_up(log)


@pytest.mark.parametrize("bad", ["", ".", "..", "a\0b", "x" * 513, "\udce9", 7])
async def test_a_bad_id_is_refused(bare_log, bad):
    with pytest.raises(InvalidInput, match="user id"):
        await bare_log.create(SessionKey("shop", bad, "s1"))
    with pytest.raises(InvalidInput, match="user id"):
        await bare_log.list("shop", bad)


async def test_a_deleted_session_is_gone_at_once_and_its_id_is_free(log):
    await log.create(KEY, state={"old": 1, "user:kept": 1})
    event = say("again")
    await log.append(KEY, event)
    await log.delete(KEY)
    await log.delete(KEY)
    with pytest.raises(SessionNotFound):
        await log.get(KEY)
    assert await log.list("shop", "ann") == []

    await log.create(KEY)
    assert (await log.append(KEY, event)).seq == 1
    assert (await log.get(KEY)).state == {"user:kept": 1}


async def test_cold_sessions_past_one_read_of_seeds_keep_their_order_and_repeats(
    deployment, monkeypatch
):
    monkeypatch.setattr("turnlog.history.reads.FINGERPRINTS_A_READ", 1)
    keys, known = [SessionKey("shop", "ann", f"s{n}") for n in range(5)], say("known")
    async with deployment.consuming(), deployment.connect() as log:
        for key in keys:
            await (await log.create(key)).append(known)
        await caught_up(log)
    deployment.redis.restart(empty=True)

    async with deployment.consuming(), deployment.connect() as log:
        events = (say("first"), known, say("second"))
        records = await asyncio.gather(*(log.append(key, e) for e in events for key in keys))
    assert [record.seq for record in records] == [2] * 5 + [1] * 5 + [3] * 5
