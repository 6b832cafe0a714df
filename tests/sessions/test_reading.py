import pytest

from support.deployment import caught_up
from support.events import KEY, ask, call, result, say, setting
from turnlog.schema import EventActions, InvalidInput, SessionKey, Timestamp


@pytest.fixture(params=["redis", "both", "history"])
def store(request, bare_log, deployment):
    """Append events so that they are all in Redis, all in history, or half in each."""

    async def drain():
        async with deployment.consuming():
            await caught_up(bare_log)

    async def store(key, events):
        half = len(events) // 2
        await bare_log.append_many(key, events[:half])
        if request.param == "both":
            await drain()
        await bare_log.append_many(key, events[half:])
        if request.param == "history":
            await drain()

    return store


async def test_a_long_session_reads_the_same_wherever_its_events_are(bare_log, store):
    await bare_log.create(KEY, state={"first": 0})
    events = [say(str(n), n=n, **{f"user:{n % 3}": n}) for n in range(2500)]
    await store(KEY, events)

    whole = await bare_log.get(KEY)
    assert whole.events == events
    assert whole.state == {"first": 0, "n": 2499, "user:0": 2499, "user:1": 2497, "user:2": 2498}
    for count in (0, 1, 10, 1300, 9000):
        tail = await bare_log.get(KEY, num_recent_events=count)
        assert (tail.events, tail.state, tail.seq) == (
            events[::-1][:count][::-1],
            whole.state,
            2500,
        )
    assert [r.seq async for r in bare_log.records(KEY)] == list(range(2501))
    window = bare_log.records(KEY, first_seq=1200, limit=1100)
    assert [record async for record in window] == whole.records[1199:2299]


async def test_after_keeps_events_by_their_time_even_out_of_order(bare_log, store):
    await bare_log.create(KEY)
    times = [10, 50, 20, 30, 40, 5]
    await store(KEY, [say(str(time)).replace(timestamp=Timestamp.of(time)) for time in times])

    async def texts(**options):
        return [int(event.text) for event in (await bare_log.get(KEY, **options)).events]

    assert await texts(after=30) == [50, 30, 40]
    assert await texts(after=30, num_recent_events=2) == [30, 40]
    assert await texts(after=0) == times
    assert await texts(after=51) == []


async def test_artifacts_are_complete_in_a_tail_read(bare_log, store):
    await bare_log.create(KEY)
    deltas = [{"a.csv": 0}, {"b.png": 0}, {"a.csv": 1}, {}]
    await store(KEY, [say("x").replace(actions=EventActions(artifact_delta=d)) for d in deltas])
    session = await bare_log.get(KEY, num_recent_events=1)
    assert (session.artifacts, session.state) == ({"a.csv": 1, "b.png": 0}, {})


async def test_the_last_write_of_an_app_key_wins_across_partitions(bare_log, store):
    keys = [SessionKey("shop", f"user{n}", "s") for n in range(12)]
    for key in keys:
        await bare_log.create(key)
    for n, key in enumerate(keys[:-1]):
        await bare_log.append(key, setting({"app:last": n, f"app:{n}": n}))
    await store(keys[-1], [setting({"app:last": "almost"}), setting({"app:last": "final"})])

    expected = {"app:last": "final"} | {f"app:{n}": n for n in range(11)}
    assert [each.state for each in await bare_log.list("shop")] == [expected] * 12
    assert await bare_log.shared_state("shop", "newcomer") == expected
    assert await bare_log.shared_state("other", "user0") == {}


async def test_a_window_for_a_model_never_parts_a_result_from_its_call(log):
    await log.create(KEY)
    events = [
        ask("?"),
        call("a", "A"),
        call("b", "B"),
        result("b", "B"),
        result("a", "A"),
        say("!"),
    ]
    await log.append_many(KEY, events)
    assert (await log.get(KEY, num_recent_events=3)).events == events[3:]
    assert (await log.get(KEY, num_recent_events=3)).conversation() == events[5:]
    assert (await log.get(KEY)).conversation(last=3) == events[1:]


async def test_lists_page_over_stored_new_and_deleted_sessions(bare_log, deployment):
    keys = [SessionKey("shop", f"u{n % 3}", f"s{n:02}") for n in range(30)]
    for key in keys[:20]:
        await bare_log.create(key)
    async with deployment.consuming():
        await caught_up(bare_log)
    for key in keys[20:]:
        await bare_log.create(key)
    for key in keys[5:25]:
        await bare_log.delete(key)
    await bare_log.create(SessionKey("shop2", "u0", "s"))

    live = sorted(keys[:5] + keys[25:])
    for prefix in [("shop",), ("shop", "u1")]:
        found, after = [], None
        while page := await bare_log.list(*prefix, after=after, limit=2):
            found += [each.key for each in page]
            after = found[-1]
        assert found == [key for key in live if (key.app, key.user)[: len(prefix)] == prefix]


async def test_a_list_decodes_shared_state_once_and_gives_each_session_its_own(bare_log):
    await bare_log.create(SessionKey("shop", "ann", "a"), state={"user:likes": ["tea"], "n": 1})
    await bare_log.create(SessionKey("shop", "ann", "b"), state={"app:sale": True})
    await bare_log.create(SessionKey("shop", "bob", "a"))

    first, second, other = [each.state for each in await bare_log.list("shop")]
    assert first == {"app:sale": True, "user:likes": ["tea"], "n": 1}
    assert (second.keys(), other) == ({"app:sale", "user:likes"}, {"app:sale": True})
    assert first["user:likes"] is second["user:likes"]


@pytest.mark.parametrize("options", [{"num_recent_events": -1}, {"after": "yesterday"}])
async def test_a_bad_filter_is_refused(bare_log, options):
    with pytest.raises(InvalidInput):
        await bare_log.get(KEY, **options)


async def test_a_list_resumes_only_after_a_key(bare_log):
    with pytest.raises(InvalidInput, match="SessionKey"):
        await bare_log.list(after="s1")


@pytest.mark.on(history="sqlite")
async def test_the_work_of_an_append_and_a_tail_read_is_the_same_in_a_long_session(
    bare_log, deployment
):
    """Counts Redis's commands and SQLite's steps, which unlike time do not vary."""
    redis, steps = deployment.redis.client, []

    async def cost(key):
        reader = (await bare_log.connections.client()).link.history._reader
        steps.clear()
        reader.set_progress_handler(lambda: steps.append(1), 1)
        redis.config_resetstat()
        await bare_log.append(key, say("x", n=0))
        assert len((await bare_log.get(key, num_recent_events=10)).events) == 10
        reader.set_progress_handler(None, 1)
        return redis.info("stats")["total_commands_processed"], len(steps)

    short, long = KEY, SessionKey("shop", "ann", "long")
    for key, batches, size in [(short, 1, 20), (long, 20, 1000)]:
        await bare_log.create(key)
        for _ in range(batches):
            await bare_log.append_many(key, [say("x", n=n) for n in range(size)])
    for _ in ("with a backlog", "in history"):
        await cost(short), await cost(long)
        for in_short, in_long in zip(await cost(short), await cost(long), strict=True):
            assert 0 < in_long <= in_short * 1.2
        async with deployment.consuming():
            await caught_up(bare_log)
