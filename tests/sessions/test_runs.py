"""The life of a run in the log, with the test in the worker's place."""

import asyncio

import pytest

from support.deployment import caught_up
from support.events import KEY, ask, call, chunk, result, say
from turnlog.bus.runs import RunKey, claim_runs, renew_runs
from turnlog.schema import (
    Event,
    InvalidInput,
    LeaseLost,
    LimitExceeded,
    RunNotFound,
    SessionBusy,
    SessionKey,
    SessionNotFound,
)
from turnlog.sessions import Session


@pytest.fixture(params=[True, False], ids=["bus-acknowledges", "history-acknowledges"])
def fsync(request):
    return request.param


@pytest.fixture
async def client(log):
    await log.create(KEY)
    return await log.connections.client()


async def statuses(log, *ids):
    return [(await log.run(KEY, each)).status for each in ids]


@pytest.mark.parametrize("workers", ["abc", "aaa"], ids=["three-workers", "one-worker"])
async def test_of_rivals_that_start_a_run_with_its_message_one_wins(log, client, workers):
    await log.submit(KEY, "Hi")
    # With a connection each at hand, all the rivals read before any of them appends.
    await asyncio.gather(*(log.get(KEY) for _ in workers))
    rivals = (client.runs.start_next(KEY, worker, with_message=True) for worker in workers)
    [start] = [start for start in await asyncio.gather(*rivals) if start.run]
    session, stored = Session.of_run(log.connections, start, start.run.id), await log.get(KEY)
    assert (session.cursor, session.events) == (stored.cursor, stored.events)
    assert [event.text for event in stored.events] == ["Hi"]


async def test_the_runs_that_redis_holds_do_not_grow_with_those_that_have_ended(log, client):
    for n in range(5):
        await log.submit(KEY, "Hi", run_id=f"run-{n}")
        await log.cancel(KEY)
        await caught_up(log)
    await log.submit(KEY, "Hi", run_id="open")
    bus = client.link.bus
    held = await bus.server.command("HKEYS", bus.keys(KEY).runs_overlay)
    assert sorted(held) == [b"last", b"run:open"]
    assert await statuses(log, "run-0", "run-4", "open") == ["cancelled", "cancelled", "queued"]


async def test_runs_take_turns_and_viewers_see_each_status(log, client):
    updated = (await log.get(KEY)).updated
    for each in "ab":
        await log.submit(KEY, f"Hi {each}", run_id=each)
    assert await claim_runs(client.link.bus, 5, ["other"]) == ([], [])
    assert await claim_runs(client.link.bus, 5, ["shop"]) == ([KEY], [])
    assert await claim_runs(client.link.bus, 5, []) == ([], [])

    starts = await asyncio.gather(*(client.runs.start_next(KEY, f"w{n}") for n in range(3)))
    [started] = [start.run for start in starts if start.run]
    assert (started.id, started.message.text) == ("a", "Hi a")
    assert [run.id for run in await log.open_runs(KEY)] == ["a", "b"]
    waiting = asyncio.create_task(log.wait(KEY, "a"))
    await client.runs.finish(KEY, "a", "done")
    assert (await waiting).status == "done"
    assert await claim_runs(client.link.bus, 5, []) == ([KEY], [])

    async with log.follow(KEY) as feed:
        records = [await anext(feed) for _ in range(5)]
    seen = [(record.run.id, record.run.status) for record in records[1:]]
    assert seen == [("a", "queued"), ("b", "queued"), ("a", "running"), ("a", "done")]
    for index, record in enumerate(records[:-1]):
        async with log.follow(KEY, after=record.cursor) as feed:
            assert await anext(feed) == records[index + 1]
    session = await log.get(KEY)
    assert (session.seq, session.events, session.updated) == (0, [], updated)


async def test_a_run_id_is_submitted_once_for_all_time(log, client, deployment):
    runs = await asyncio.gather(*(log.submit(KEY, "Hi", run_id="a") for _ in range(5)))
    assert runs == await log.open_runs(KEY) * 5
    await client.runs.start_next(KEY, "w")
    await client.runs.finish(KEY, "a", "done")
    await caught_up(log)
    deployment.redis.restart(empty=True)
    assert (await log.submit(KEY, "Hi", run_id="a")).status == "done"
    assert await log.open_runs(KEY) == []


async def test_a_busy_session_refuses_or_is_interrupted_as_asked(log, client):
    for each in "ab":
        await log.submit(KEY, "Hi", run_id=each)
    await client.runs.start_next(KEY, "w")
    with pytest.raises(SessionBusy, match="'a'"):
        await log.submit(KEY, "Hi", if_busy="refuse")
    await log.submit(KEY, "Hi", run_id="c", if_busy="interrupt")
    assert await statuses(log, *"abc") == ["running", "interrupted", "queued"]
    assert await claim_runs(client.link.bus, 5, []) == ([], [RunKey(KEY, "a")])
    await client.runs.finish(KEY, "a", "cancelled")
    assert await statuses(log, *"abc") == ["interrupted", "interrupted", "queued"]
    assert await claim_runs(client.link.bus, 5, []) == ([KEY], [])


async def test_a_cancelled_run_that_never_started_waits_for_no_worker(log, client):
    await log.submit(KEY, "Hi", run_id="a")
    assert (await log.status()).unserved_apps == ["shop"]
    assert (await log.cancel(KEY)).status == "cancelled"
    assert (await log.status()).waiting_runs == {}
    assert await log.cancel(KEY) is None
    assert (await client.runs.start_next(KEY, "w")).run is None


async def test_a_run_cut_short_keeps_its_text_and_closes_its_calls(log, client):
    await log.append_many(KEY, [call("earlier", "c0"), chunk("not this run's")])
    await log.submit(KEY, "Hi", run_id="a")
    await client.runs.start_next(KEY, "w")
    session = await log.get(KEY)
    await session.tie_to_run("a")
    answered = [chunk("Do"), say("Done"), call("quick", "c1"), result("quick", "c1")]
    in_flight = [call("pay", "c2"), call("approve", "c3", long_running_tool_ids=("c3",))]
    progress = Event.tool_progress("", "agent", "c2", "stdout", "paying")
    await session.append_many([*answered, *in_flight, progress, chunk("Hel"), chunk("lo")])
    await client.runs.finish(KEY, "a", "interrupted", "Gone.")

    stored = await log.get(KEY)
    unknown, kept = stored.events[-2:]
    [closed] = unknown.tool_results()
    assert (closed.call_id, closed.response["error"][:15]) == ("c2", "outcome unknown")
    assert (kept.text, kept.interrupted, kept.partial) == ("Hello", True, False)
    assert [each.call.call_id for each in stored.open_calls()] == ["c0", "c3"]
    with pytest.raises(LeaseLost, match="interrupted"):
        await session.append(say("Too late"))
    assert await client.runs.finish(KEY, "a", "done") is None
    assert (await log.get(KEY)).events == stored.events


async def test_a_run_leaves_open_what_a_newer_turn_has_in_flight(log, client):
    await log.submit(KEY, "Hi", run_id="a")
    own = (await client.runs.start_next(KEY, "w", with_message=True)).run.invocation_id
    newer = [ask("Never mind", "newer"), call("refund", "c2", "newer"), chunk("Ref", "newer")]
    await log.append_many(KEY, [call("pay", "c1", own), *newer])
    await client.runs.finish(KEY, "a", "failed")
    stored = await log.get(KEY)
    assert [each.call.call_id for each in stored.open_calls()] == ["c2"]
    assert not any(event.interrupted for event in stored.events)


async def test_open_runs_outlive_an_empty_redis(log, client, deployment):
    other = SessionKey("shop", "bob", "s1")
    await log.create(other)
    await log.submit(other, "Hi")
    for each in "ab":
        await log.submit(KEY, "Hi", run_id=each)
    await client.runs.start_next(KEY, "w")
    await log.cancel(KEY, "a")
    await caught_up(log)
    deployment.redis.restart(empty=True)
    assert await claim_runs(client.link.bus, 5, []) == ([other], [RunKey(KEY, "a")])
    assert await renew_runs(client.link.bus, [RunKey(KEY, "a")]) == ([], [])


async def test_a_deleted_session_takes_its_runs_along(log, client):
    await log.submit(KEY, "Hi", run_id="a")
    waiting = asyncio.create_task(log.wait(KEY, "a"))
    await log.delete(KEY)
    with pytest.raises(SessionNotFound):
        await waiting
    await log.create(KEY)
    assert await claim_runs(client.link.bus, 5, []) == ([], [])
    with pytest.raises(RunNotFound):
        await log.run(KEY, "a")


async def test_the_messages_that_wait_are_limited_in_size(log, monkeypatch):
    monkeypatch.setattr("turnlog.sessions.runs.MAX_QUEUED_BYTES", 25_000)
    await log.create(KEY)
    for run_id in "aba":
        await log.submit(KEY, "x" * 10_000, run_id=run_id)
    with pytest.raises(LimitExceeded, match="of messages waiting"):
        await log.submit(KEY, "x" * 10_000)
    await log.cancel(KEY, "a")
    await log.submit(KEY, "x" * 10_000)


async def test_bad_runs_are_refused(log, client):
    with pytest.raises(SessionNotFound):
        await log.submit(SessionKey("shop", "ann", "unknown"), "Hi")
    for message, options in [(7, {}), ("Hi", {"run_id": ""}), ("Hi", {"if_busy": "shout"})]:
        with pytest.raises(InvalidInput):
            await log.submit(KEY, message, **options)
    with pytest.raises(LimitExceeded, match="100 runs"):
        for _ in range(102):
            await log.submit(KEY, "Hi")
