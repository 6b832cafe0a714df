"""Rewinds: one more event that puts a session back."""

import random

import pytest

from support.deployment import caught_up
from support.events import KEY, ask, say, setting
from turnlog.producers import import_files
from turnlog.schema import Conflict, EventActions, InvalidInput, SessionBusy
from turnlog.sessions import export_session


def texts(session):
    return [event.text for event in session.conversation()]


async def test_a_rewind_restores_the_first_state_and_removes_keys_added_since(deployment, bare_log):
    log = bare_log
    await log.create(KEY, state={"plan": "free", "coupon": None})
    await log.append(KEY, say("Upgraded", "i1", plan="pro", coupon="X", seats=5, **{"user:n": 1}))
    handle = await log.get(KEY)
    record = await log.rewind(KEY, before="i1")

    expected = {"plan": "free", "coupon": None, "user:n": 1}
    session = await log.get(KEY)
    assert (record.seq, session.state, texts(session)) == (2, expected, [])
    assert (await log.blame(KEY)).keys() == expected.keys()
    assert (await log.get(KEY, at=1)).state["seats"] == 5
    await handle.append(setting({}))
    assert handle.state == expected
    async with deployment.consuming():
        await caught_up(log)
        assert (await log.get(KEY)).state == (await log.list())[0].state == expected
        assert (await log.fork(KEY, "copy")).state == expected
        assert (await log.rebuild(check=True)).differences == []


@pytest.mark.parametrize("seed", range(3))
async def test_after_any_rewind_a_session_is_as_it_was_at_that_seq(log, seed):
    choose, ends = random.Random(seed), [0]
    await log.create(KEY, state={"a": 1})
    for turn in range(15):
        delta = {key: choose.choice([None, 1, True, [1]]) for key in choose.sample("abcd", 2)}
        actions = EventActions(state_delta=delta, artifact_delta={choose.choice("xy"): turn})
        answer = say(f"Answer {turn}", f"i{turn}").replace(actions=actions)
        ends.append((await log.append_many(KEY, [ask("Go", f"i{turn}"), answer]))[-1].seq)
        if choose.random() < 0.5:
            then = await log.get(KEY, at=choose.choice(ends[:-1]))
            ends.append((await log.rewind(KEY, to=then.seq)).seq)
            now = await log.get(KEY)
            assert repr(sorted(now.state.items())) == repr(sorted(then.state.items()))
            assert (now.artifacts, texts(now)) == (then.artifacts, texts(then))


async def test_bare_writes_of_state_can_be_rewound(log):
    await log.create(KEY, state={"plan": "free"})
    await log.append(KEY, say("Hello", "i1"))
    await log.update(KEY, lambda _: {"plan": "pro", "seats": 5})
    await log.rewind(KEY, to=1)
    session = await log.get(KEY)
    assert (session.state, texts(session)) == ({"plan": "free"}, ["Hello"])


@pytest.mark.parametrize("format", [None, "adk"])
async def test_a_rewind_outlives_an_export_and_an_import(log, tmp_path, format):
    await log.create(KEY, state={"plan": "free"})
    await log.append(KEY, say("Upgraded", "i1", plan="pro", seats=5))
    await log.rewind(KEY, to=0)
    file = tmp_path / "session.json"
    file.write_bytes(b"".join([piece async for piece in export_session(log, KEY, format=format)]))
    [result] = await import_files(log, [str(file)], app="copy")
    copy = await log.get(result.imported.key)
    assert (copy.seq, copy.state, texts(copy)) == (2, {"plan": "free"}, [])


async def test_a_refused_rewind_says_what_to_do_and_changes_nothing(bare_log):
    log = bare_log
    await log.create(KEY)
    await log.append_many(KEY, [ask("Hi", "i1"), say("Hello", "i1"), say("Of no invocation")])
    for options, message in [
        ({}, "either"),
        ({"to": 0, "before": "i1"}, "either"),
        ({"to": 1}, "Rewind to 0, or fork at 1"),
        ({"to": 2}, "no invocation id. Fork at 2"),
        ({"to": 3}, "nothing to undo"),
        ({"to": 4}, "ends at 3"),
        ({"before": "i9"}, "no invocation 'i9'"),
        ({"before": ""}, "no invocation ''"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            await log.rewind(KEY, **options)
    with pytest.raises(Conflict):
        await log.rewind(KEY, to=0, expect=2)
    await log.submit(KEY, "Go")
    with pytest.raises(SessionBusy):
        await log.rewind(KEY, to=0)
    assert (await log.get(KEY)).seq == 3
