"""`get(at=...)` and `blame`."""

import random
from contextlib import AsyncExitStack

import pytest

from support.corpus import adk_files
from support.deployment import caught_up
from support.events import KEY, say, setting
from support.waiting import eventually
from turnlog.consumers import erase
from turnlog.producers import import_files
from turnlog.schema import (
    Conflict,
    Event,
    EventActions,
    InvalidInput,
    Origin,
    SessionKey,
    SessionNotFound,
    Timestamp,
)

SIBLING = SessionKey("shop", "ann", "s2")
STRANGER = SessionKey("shop", "bob", "s1")


async def states(log, key):
    last = (await log.get(key)).seq
    return [(await log.get(key, at=seq)).state for seq in range(last + 1)]


async def test_every_state_of_every_recorded_session_is_the_fold_of_its_events(log):
    checked = 0
    for path in adk_files():
        [result] = await import_files(log, [str(path)], app=path.stem)
        key = result.imported.key
        created, *records = [record async for record in log.records(key)]
        events, state, artifacts = [record.event for record in records], dict(created.state), {}
        for seq in range(len(events) + 1):
            if seq:
                state |= events[seq - 1].actions.state_delta
                artifacts |= events[seq - 1].actions.artifact_delta
            past = await log.get(key, at=seq)
            assert (past.seq, past.events) == (seq, events[:seq])
            assert (past.state, past.artifacts) == (state, artifacts)
            assert (await log.get(key, at=seq, num_recent_events=0)).state == state
            checked += 1
        assert state == (await log.get(key)).state
    assert checked > 300


@pytest.mark.parametrize("seed", range(2))
async def test_shared_keys_are_as_they_were_wherever_their_writes_are(deployment, bare_log, seed):
    """Each state that was ever read live is read again: in Redis, half applied, and in history."""
    log, choose, seen = bare_log, random.Random(seed), {}
    keys = [KEY, SIBLING, STRANGER, SessionKey("shop", "cy", "s1"), SessionKey("blog", "ann", "s1")]
    names = ["a", "b", "user:a", "user:b", "app:a", "app:b"]

    async def write(count):
        for _ in range(count):
            key, chosen = choose.choice(keys), choose.sample(names, choose.randrange(3))
            delta = {name: choose.choice([None, choose.random()]) for name in chosen}
            record = await log.append(key, setting(delta))
            seen[key, record.seq] = (await log.get(key)).state

    async def read_again():
        assert {at: (await log.get(at[0], at=at[1])).state for at in seen} == seen

    for key in keys:
        seen[key, 0] = (await log.create(key, state={choose.choice(names): 0})).state
    await write(20)
    await read_again()
    async with deployment.consuming():
        await caught_up(log)
    await write(20)
    await read_again()
    async with deployment.consuming():
        await caught_up(log)
        await read_again()
        assert (await log.rebuild(check=True)).differences == []


async def test_the_events_of_one_append_each_have_a_state_of_their_own(log):
    await log.create(KEY)
    await log.append_many(KEY, [setting({"app:n": n, "user:n": n, "n": n}) for n in (1, 2, 3)])
    expected = [{}, *({"app:n": n, "user:n": n, "n": n} for n in (1, 2, 3))]
    assert await states(log, KEY) == expected
    await caught_up(log)
    assert await states(log, KEY) == expected


async def test_shared_keys_outlive_the_session_that_wrote_them(log, deployment):
    await log.create(KEY)
    await log.create(SIBLING)
    for tier in ("silver", "gold"):
        await log.append(SIBLING, say("Upgraded", f"to-{tier}", **{"user:tier": tier}))
        await log.append(KEY, say("Hello"))
    await log.delete(SIBLING)
    await caught_up(log)
    await eventually(lambda: deployment.sql("SELECT session FROM turnlog_sessions") == [("s1",)])

    assert await states(log, KEY) == [{}, {"user:tier": "silver"}, {"user:tier": "gold"}]
    origin = (await log.blame(KEY, at=1))["user:tier"]
    assert (origin.session, origin.seq, origin.invocation_id) == ("s2", 1, "to-silver")
    assert (await log.rebuild(check=True)).differences == []


@pytest.mark.on(history=["sqlite", "postgres"])
async def test_the_longest_ids_and_keys_have_a_past(log):
    choose = random.Random(0)
    key = SessionKey(*(choose.randbytes(256).hex() for _ in range(3)))
    name = f"user:\0{choose.randbytes(509).hex()}"
    await log.create(key, state={name: 1})
    await log.append(key, Event.message("a\0b", "Hi", state_delta={name: 2}))
    await caught_up(log)
    assert await states(log, key) == [{name: 1}, {name: 2}]
    assert (await log.blame(key))[name].author == "a\0b"


@pytest.mark.parametrize("applied", [False, True])
async def test_a_time_stands_for_the_events_before_the_first_later_one(
    deployment, bare_log, applied
):
    log = bare_log
    await log.create(KEY)
    for n, second in enumerate([10, 20, 20, 40, 30, 50], 1):
        await log.append(
            KEY, setting({"n": n, "user:n": n}).replace(timestamp=Timestamp.of(second))
        )
    async with AsyncExitStack() as stack:
        if applied:
            await stack.enter_async_context(deployment.consuming())
            await caught_up(log)
        for second, seq in {10: 1, 19.9: 1, 20: 3, 35: 3, 40: 5, 99: 6}.items():
            past = await log.get(KEY, at=float(second))
            assert (past.seq, past.state) == (seq, {"n": seq, "user:n": seq})
        with pytest.raises(InvalidInput, match="had not begun"):
            await log.get(KEY, at=9.0)


async def test_a_time_between_events_shows_what_other_sessions_had_shared_by_then(log):
    for key in (KEY, SIBLING, STRANGER):
        await log.create(key)
    await log.append(KEY, say("One"))
    await log.append(SIBLING, setting({"user:n": 1}))
    between = (await log.append(STRANGER, setting({"app:n": 1}))).appended_at
    await log.append(SIBLING, setting({"user:n": 2, "app:n": 2}))
    await log.append(KEY, say("Two"))
    for _ in range(2):
        past = await log.get(KEY, at=between)
        assert (past.seq, past.state) == (1, {"user:n": 1, "app:n": 1})
        await caught_up(log)


async def test_a_past_session_has_its_windows_artifacts_and_no_runs_in_its_way(log):
    await log.create(KEY)
    for n in range(4):
        await log.append(KEY, say(str(n)).replace(actions=EventActions(artifact_delta={"a": n})))
        await log.cancel(KEY, (await log.submit(KEY, "Go")).id)
    past = await log.get(KEY, at=3, num_recent_events=2)
    assert ([event.text for event in past.events], past.artifacts) == (["1", "2"], {"a": 2})
    later = await log.get(KEY, at=3, after=past.events[-1].timestamp)
    assert later.events == past.events[-1:]


async def test_a_handle_from_the_past_cannot_overwrite_what_came_after_it(log):
    await log.create(KEY)
    await log.append_many(KEY, [setting({"n": 1}), setting({"n": 2})])
    with pytest.raises(Conflict):
        await (await log.get(KEY, at=1)).append(setting({"n": 9}))


async def test_blame_names_the_last_writer_of_each_key(bare_log):
    log = bare_log
    await log.create(KEY, state={"plan": "free", "n": 0})
    await log.create(STRANGER)
    first = await log.append(KEY, say("One", "i1", n=1))
    await log.append(STRANGER, say("Sale", "i2", **{"app:sale": True, "user:own": 1}))
    await log.append(KEY, say("Two", "i3", n=2))

    now = await log.blame(KEY)
    assert {key: (o.user, o.seq, o.author, o.invocation_id) for key, o in now.items()} == {
        "plan": ("ann", 0, "", ""),
        "n": ("ann", 2, "agent", "i3"),
        "app:sale": ("bob", 1, "agent", "i2"),
    }
    then = await log.blame(KEY, at=1)
    assert then.keys() == {"plan", "n"}
    assert then["n"] == Origin("ann", "s1", 1, first.timestamp, first.event.id, "agent", "i1")


async def test_an_erased_user_leaves_no_past_but_the_apps_current_values(log):
    await log.create(STRANGER, state={"app:motd": "old", "user:name": "Bob"})
    await log.create(KEY)
    await log.append(STRANGER, setting({"app:motd": "new"}))
    await log.append(KEY, say("Hi"))
    await erase(log, "shop", "bob")
    await caught_up(log)
    assert await states(log, KEY) == [{}, {"app:motd": "new"}]
    assert await log.blame(KEY) == {"app:motd": Origin()}
    assert {record.key async for record in log.replay()} == {KEY}
    assert (await log.rebuild(check=True)).differences == []


@pytest.mark.parametrize("at", [2, 2**70, -1, True, "yesterday", "3", [1], float("nan")])
async def test_a_point_that_the_session_lacks_is_refused(bare_log, at):
    await bare_log.create(KEY)
    await bare_log.append(KEY, say("Hi"))
    for read in (bare_log.get, bare_log.blame):
        with pytest.raises(InvalidInput, match=r"ends at 1|whole number|not a time"):
            await read(KEY, at=at)
    with pytest.raises(SessionNotFound):
        await bare_log.get(SIBLING, at=0)
