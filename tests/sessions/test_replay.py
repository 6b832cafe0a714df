"""Replays of sessions, users, apps and ranges of time."""

import anyio
import pytest

from support.deployment import caught_up
from support.events import KEY, chunk, say
from turnlog.consumers import Consumer
from turnlog.schema import InvalidInput, SessionKey, SessionNotFound, Timestamp
from turnlog.sessions import replaying

KEYS = [
    SessionKey(app, user, session)
    for app in ("shop", "blog")
    for user in ("ann", "bob", "cy")
    for session in ("s1", "s2")
]


def timed(second):
    return say(str(second)).replace(timestamp=Timestamp.of(second))


async def listed(replay):
    return [record async for record in replay if record.event]


async def test_a_replay_selects_from_history_and_from_what_it_lacks(deployment, bare_log):
    log, appended = bare_log, []

    async def write(seconds):
        for second in seconds:
            await log.append(KEYS[second % len(KEYS)], chunk("Never replayed"))
            appended.append(await log.append(KEYS[second % len(KEYS)], timed(second)))

    async def check():
        assert await listed(log.replay()) == appended
        for ids in (["shop"], ["shop", "ann"], ["shop", "ann", "s2"], ["none"], ["shop", "none"]):
            own = [r for r in appended if [r.key.app, r.key.user, r.key.session][: len(ids)] == ids]
            assert await listed(log.replay(*ids)) == own
            in_range = [record for record in own if 13 <= int(record.event.text) < 49]
            assert await listed(log.replay(*ids, since=13, until=49)) == in_range

    for key in KEYS:
        await log.create(key)
    await write(range(30))
    await check()
    async with deployment.consuming():
        await caught_up(log)
    await write(range(30, 60))
    await check()


async def test_a_replay_has_no_gap_while_history_catches_up_and_writers_go_on(deployment, bare_log):
    log, count, seen = bare_log, 3000, []
    await log.create(KEY)
    for _ in range(3):
        await log.append_many(KEY, [say("x" * 2000) for _ in range(count // 3)])
    replay = log.replay("shop")
    records = aiter(replay)
    seen.append((await anext(records)).seq)
    async with deployment.consuming():
        await log.append(KEY, say("After the replay began"))
        await caught_up(log)
        seen += [record.seq async for record in records]
    assert seen == list(range(count + 1))
    assert replay.done == replay.total == count + 1


async def test_a_deleted_session_is_left_out_at_once(deployment, bare_log):
    log = bare_log
    await (await log.create(KEY)).append(say("Secret"))
    async with deployment.consuming():
        await caught_up(log)
    await log.delete(KEY)
    assert [record async for record in log.replay()] == []
    with pytest.raises(SessionNotFound):
        await listed(log.replay("shop", "ann", "s1"))
    await (await log.create(KEY)).append(say("New"))
    assert [record.event.text for record in await listed(log.replay())] == ["New"]


async def test_a_speed_keeps_the_recorded_pace(bare_log, monkeypatch):
    await bare_log.create(KEY)
    await bare_log.append_many(KEY, map(timed, [1000, 1010, 1008, 1030, 9000, 100, 104]))
    now = 0.0

    async def sleep(seconds):
        nonlocal now
        now += seconds

    monkeypatch.setattr(replaying, "monotonic", lambda: now)
    monkeypatch.setattr(replaying, "sleep", sleep)
    replay = bare_log.replay(speed=2, longest_pause=60)
    assert [now async for record in replay if record.event] == [0, 5, 5, 15, 75, 75, 77]


async def test_a_consumer_is_given_what_passes_its_filters_and_is_not_registered(log):
    batches = []

    async def keep(records):
        batches.append([record.event.text for record in records])

    await log.create(KEY)
    await log.append_many(KEY, map(say, "abcd"))
    await caught_up(log)
    consumer = Consumer("keep", keep, batch=2, where=lambda record: record.event.text != "b")
    with anyio.fail_after(20):
        assert await log.replay().into(consumer) == 3
    assert batches == [["a", "c"], ["d"]]
    assert "keep" not in (await log.status()).lag


async def test_bad_input_is_refused_before_anything_is_read(bare_log):
    for options in [
        *({"speed": speed} for speed in (0, -1, float("inf"), float("nan"), "2")),
        {"since": "yesterday"},
        {"since": 2, "until": 1},
        {"user": "ann"},
        {"app": "shop", "session": "s1"},
    ]:
        with pytest.raises(InvalidInput):
            bare_log.replay(**options)
