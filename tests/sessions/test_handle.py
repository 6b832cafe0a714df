import asyncio
import threading
from functools import partial
from itertools import repeat
from types import MappingProxyType

import pytest

from support.deployment import caught_up
from support.events import KEY, ask, call, result, say, setting
from turnlog.schema import Conflict, Event, EventActions, InvalidInput, LimitExceeded, SessionKey

COUNT_UP = """
import asyncio, sys
from turnlog.schema import Conflict, Event, SessionKey
from turnlog.sessions import connect

async def by_handle(log, key):
    while True:
        session = await log.get(key, num_recent_events=0)
        try:
            return await session.append(
                Event.message("agent", "+1", state_delta={"n": session.state["n"] + 1})
            )
        except Conflict:
            continue

async def by_update(log, key):
    await log.update(key, lambda state: {"user:n": state.get("user:n", 0) + 1})

async def main():
    async with connect() as log:
        print("ready", flush=True)
        sys.stdin.readline()
        for _ in range(100):
            await globals()[sys.argv[1]](log, SessionKey("shop", "ann", sys.argv[2]))

asyncio.run(main())
"""


async def count_in_two_processes(deployment, how, sessions):
    pipes = {"stdin": -1, "stdout": -1}
    counters = [deployment.python("-c", COUNT_UP, how, each, **pipes) for each in sessions]
    for counter in counters:
        await asyncio.to_thread(counter.stdout.readline)
    for counter in counters:
        counter.stdin.close()
    assert [await asyncio.to_thread(counter.wait) for counter in counters] == [0, 0]


async def test_a_side_write_between_a_call_and_its_result_merges(log, deployment):
    session = await log.create(KEY)
    await session.append_many([ask("Hi", "i1"), call("weather", "c1", "i1")])
    async with deployment.connect() as other:
        await other.append(KEY, Event.message("user", "", state_delta={"ui_tab": "files"}))
    await session.append(result("weather", "c1", "i1"))
    await session.append(say("Sunny", "i1", done=True))

    stored = await log.get(KEY)
    assert (stored.seq, stored.state) == (5, {"ui_tab": "files", "done": True})
    assert (session.seq, session.state, session.records) == (5, stored.state, stored.records)


async def test_of_two_runners_on_one_invocation_one_wins(log):
    await log.create(KEY)
    await log.append_many(KEY, [say(str(n), "i1") for n in range(7)])
    handles = [await log.get(KEY), await log.get(KEY)]
    appends = [handle.append(say("go on", "i1")) for handle in handles]
    won, lost = await asyncio.gather(*appends, return_exceptions=True)

    assert isinstance(lost, Conflict)
    assert (lost.expected, lost.actual) == (7, 8)
    assert (await log.get(KEY)).events[7:] == [won.event]
    assert handles[1].seq == 7


@pytest.mark.parametrize(
    ("theirs", "mine", "reason"),
    [
        (setting({"n": 1}), setting({"n": 2}), "set 'n'"),
        (ask("Never mind", "i2"), say("Late", "i1"), "newer turn"),
        (ask("Never mind"), say("Late"), "newer turn"),
        (say("Mine", "i1"), setting({"k": 1}, "i1"), "invocation 'i1'"),
        (setting({"user:n": 1, "app:n": 1}), setting({"user:n": 2, "app:n": 2}), None),
        (setting({"a": 1}, "i1"), say("Fine", "i1", b=1), None),
        (say("Background job done", "i0"), say("Fine", "i1"), None),
        (result("approve", "c0", "i0", author="user"), say("Fine", "i1"), None),
        (ask("Next question", "i2"), setting({"ui_tab": "files"}), None),
    ],
)
async def test_only_real_rivalry_is_a_conflict(bare_log, theirs, mine, reason):
    session = await bare_log.create(KEY)
    await bare_log.append(KEY, theirs)
    if reason:
        with pytest.raises(Conflict, match=reason):
            await session.append(mine)
    else:
        await session.append(mine)
        assert session.state == (await bare_log.get(KEY)).state
    assert (await bare_log.get(KEY)).events == ([theirs] if reason else [theirs, mine])


async def test_a_handle_does_not_write_into_a_new_session_of_its_id(log):
    session = await log.create(KEY)
    await log.delete(KEY)
    await log.create(KEY)
    with pytest.raises(Conflict, match="deleted and made again"):
        await session.append(say("Stale"))


async def test_a_retry_through_a_handle_is_no_conflict_with_itself(log):
    session = await log.create(KEY)
    first, second = say("a", "i1", n=1), say("b", "i1")
    await log.append(KEY, setting({"other": 1}))
    await log.append(KEY, first)
    assert [record.seq for record in await session.append_many([first, second])] == [2, 3]
    assert (await session.append(first)).seq == 2
    assert session.records == (await log.get(KEY)).records


async def test_a_retry_does_not_carry_a_handle_past_a_newer_turn(log):
    session, first = await log.create(KEY), say("One")
    await log.append_many(KEY, [setting({"tab": 1}), first, ask("Never mind", "newer")])
    await session.append(first)
    assert (session.seq, session.state) == (2, {"tab": 1})
    with pytest.raises(Conflict, match="newer turn"):
        await session.append(say("Two"))


async def test_parallel_branches_share_a_handle(log):
    session = await log.create(KEY)
    await asyncio.gather(*(session.append(say(str(n), "i1", last=n)) for n in range(20)))
    assert session.records == (await log.get(KEY)).records
    assert session.seq == 20


async def test_counting_through_handles_loses_nothing(log, deployment):
    await log.create(KEY, state={"n": 0})
    await count_in_two_processes(deployment, "by_handle", ["s1", "s1"])
    assert (await log.get(KEY)).state == {"n": 200}


async def test_counting_a_user_key_from_two_sessions_loses_nothing(log, deployment):
    await log.create(KEY)
    await log.create(SessionKey("shop", "ann", "s2"))
    await count_in_two_processes(deployment, "by_update", ["s1", "s2"])
    assert await log.shared_state("shop", "ann") == {"user:n": 200}


async def test_an_update_that_changes_nothing_appends_nothing(log):
    await log.create(KEY)
    assert await log.update(KEY, lambda state: {}) is None
    assert (await log.get(KEY)).seq == 0


async def test_sessions_of_one_user_keep_each_others_keys(log):
    sessions = [await log.create(SessionKey("shop", "ann", f"s{n}")) for n in range(20)]
    await asyncio.gather(*(s.append(setting({f"user:{n}": n})) for n, s in enumerate(sessions)))
    expected = {f"user:{n}": n for n in range(20)}
    assert (await log.get(KEY)).state == expected
    await caught_up(log)
    assert (await log.get(KEY)).state == expected


@pytest.mark.on(history="sqlite")
async def test_temp_keys_stay_on_the_handle(log, deployment):
    session = await log.create(KEY, state={"temp:first": "MARK"})
    lock = threading.Lock()
    await session.append(setting({"temp:draft": "MARK", "temp:lock": lock, "kept": 1}, "i1"))
    await session.append(say("piece", "i1").replace(actions=session.events[0].actions))
    await log.append(KEY, setting({"temp:chunk": "MARK"}).replace(partial=True))
    assert session.state == {"temp:draft": "MARK", "temp:lock": lock, "kept": 1}
    await session.append(ask("Next", "i2"))
    assert session.state == {"kept": 1}

    await caught_up(log)
    client = deployment.redis.client
    client.config_set("rdbcompression", "no")
    in_redis = b"".join(client.dump(name) or b"" for name in client.scan_iter())
    in_history = b"".join(file.read_bytes() for file in deployment.directory.iterdir())
    for stored in (in_redis, in_history):
        assert b"kept" in stored
        assert b"MARK" not in stored


def test_a_log_built_outside_a_loop_works_from_several(deployment):
    log = deployment.connect()
    session = asyncio.run(log.create(KEY))
    asyncio.run(session.append(say("one")))
    thread = threading.Thread(target=lambda: asyncio.run(log.append(KEY, say("two"))))
    thread.start()
    thread.join()
    assert [event.text for event in asyncio.run(log.get(KEY)).events] == ["one", "two"]
    assert deployment.redis.client.info("clients")["connected_clients"] == 1


async def test_the_removal_of_a_key_is_a_write_of_it(log):
    stale = await log.create(KEY, state={"n": 1})
    await log.append(KEY, Event(author="system", actions=EventActions(removed_keys=("n",))))
    with pytest.raises(Conflict, match="set 'n'"):
        await stale.append(setting({"n": stale.state["n"] + 1}))


async def test_a_plain_tuple_is_no_key(bare_log):
    with pytest.raises(InvalidInput, match="Expected a SessionKey"):
        await bare_log.create(("shop", "ann", "s1"))


async def test_temp_keys_get_into_the_log_in_no_other_container(bare_log):
    session, delta = await bare_log.create(KEY), {"temp:draft": "MARK"}
    for actions in ({"state_delta": delta}, EventActions(state_delta=list(delta.items()))):
        with pytest.raises(InvalidInput, match="must be a"):
            await session.append(Event(actions=actions))
    record = await session.append(setting(MappingProxyType(delta)))
    assert (record.seq, record.event.actions.state_delta, session.state) == (1, {}, delta)


async def test_a_batch_that_is_refused_names_the_event(bare_log):
    session, events = await bare_log.create(KEY), [say("fine"), say("bad", **{"k" * 2000: 1})]
    for append_many in (session.append_many, partial(bare_log.append_many, KEY)):
        with pytest.raises(LimitExceeded, match=r"^events\[1\]: The key"):
            await append_many(events)
    with pytest.raises(LimitExceeded, match="at most 10,000 events"):
        await bare_log.append_many(KEY, repeat(events[0]))
