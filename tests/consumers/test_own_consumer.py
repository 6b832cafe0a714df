"""A user's consumer: what it is given, from where, and in what order."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from support.consumers import NAME, Spy, fill, key_of, running
from support.deployment import caught_up
from support.events import KEY, chunk, say
from support.waiting import eventually
from turnlog.consumers import (
    Consumer,
    consumer,
    dispatcher,
    drop_dead_letters,
    lane,
    move_consumer,
    remove_consumer,
    retry_dead_letters,
)
from turnlog.history import purging
from turnlog.schema import InvalidInput, SessionKey


async def nothing(record):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "session"}, "belongs to turnlog"),
        ({"name": "a:b"}, "letters, digits"),
        ({"name": ""}, "letters, digits"),
        ({"handler": print}, "async def"),
        ({"where": nothing}, "plain function"),
        ({"start": "yesterday"}, "now, first or a time"),
        ({"start": datetime.now(UTC) + timedelta(days=1)}, "future"),
        ({"apps": "shop"}, r"as in \['shop'\]"),
        ({"users": [""]}, "user id"),
        ({"kinds": ["chunk"]}, "created, event"),
        ({"kinds": []}, "created, event"),
        ({"batch": True}, "whole number"),
        ({"concurrency": 0}, "whole number"),
        ({"timeout": float("nan")}, "seconds above 0"),
        ({"outages": OSError}, "tuple"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InvalidInput, match=message):
        Consumer(**{"name": NAME, "handler": nothing, **options})


def test_the_decorator_needs_a_name():
    with pytest.raises(InvalidInput, match="name"):
        consumer(nothing)


@pytest.mark.parametrize(
    ("change", "args", "message"),
    [
        (move_consumer, ["session", "first"], "cannot be moved"),
        (move_consumer, ["nobody", "soon"], "now, first or a time"),
        (remove_consumer, ["session"], "cannot be removed"),
        (remove_consumer, ["nobody"], "no consumer 'nobody'"),
        (retry_dead_letters, ["nobody:1:2"], "no consumer 'nobody'"),
        (retry_dead_letters, ["session"], "cannot be retried"),
        (drop_dead_letters, ["session:0:1-1"], "no dead letter"),
    ],
)
async def test_a_change_that_cannot_be_made_is_explained(bare_log, change, args, message):
    with pytest.raises(InvalidInput, match=message):
        await change(bare_log, *args)
    assert (await bare_log.status()).lag == {"session": 0}


async def test_filters_choose_the_same_records_live_and_by_hand(log, deployment):
    keys = [KEY, SessionKey("shop", "bob", "s1"), SessionKey("bank", "ann", "s1")]
    everything, live, by_hand = Spy(), Spy(), Spy()
    filters = {
        "apps": ["shop"],
        "users": ["ann"],
        "kinds": ["event", "deleted"],
        "where": lambda record: not record.event or record.event.text != "no",
    }
    async with (
        running(deployment, everything, "all", kinds=["created", "event", "run", "deleted"]),
        running(deployment, live, **filters),
    ):
        for key in keys:
            await log.create(key)
            await log.append_many(key, [say("yes"), chunk("piece"), say("no")])
            await log.delete(key)
        await caught_up(log)
        await caught_up(log, NAME)
        await caught_up(log, "all")
    assert [(r.key, r.kind, r.seq) for r in live.records] == [
        (KEY, "event", 1),
        (KEY, "deleted", 2),
    ]
    assert len({record.id for record in everything.records}) == len(everything.records) == 12
    assert await Consumer(NAME, by_hand, batch=5, **filters).handle(everything.records) == 2
    assert by_hand.records == live.records


async def test_a_new_consumer_starts_now_at_the_first_record_or_at_a_time(log, deployment):
    await fill(log, ann=["old"], bob=["older"])
    middle = await log.append(key_of("ann"), say("middle"))
    await log.append(key_of("bob"), say("recent"))
    now, first, timed = Spy(), Spy(), Spy()
    async with (
        running(deployment, now, "now", start="now"),
        running(deployment, first, "first"),
        running(deployment, timed, "timed", start=middle.appended_at),
    ):
        await log.append(key_of("ann"), say("new"))
        for name in ("now", "first", "timed"):
            await caught_up(log, name)
    assert now.texts == ["new"]
    assert sorted(first.texts) == ["middle", "new", "old", "older", "recent"]
    assert sorted(timed.texts) == ["middle", "new", "recent"]

    await log.append(key_of("ann"), say("while stopped"))
    async with running(deployment, now, "now", start="now"):
        await caught_up(log, "now")
    assert now.texts == ["new", "while stopped"]


async def test_sessions_run_side_by_side_up_to_the_concurrency(log, deployment):
    inside, most, release = set(), 0, anyio.Event()

    async def wait(record):
        nonlocal most
        assert record.key not in inside
        inside.add(record.key)
        most = max(most, len(inside))
        await release.wait()
        inside.remove(record.key)

    await fill(log, **{f"u{n}": range(3) for n in range(30)})
    async with running(deployment, spy := Spy(wait), concurrency=20, attempts=1):
        await eventually(lambda: len(inside) == 20)
        release.set()
        await caught_up(log, NAME)
    assert most == 20
    assert list(spy.seqs.values()) == [[1, 2, 3]] * 30


async def test_a_stuck_session_holds_up_no_other_and_keeps_little_in_memory(
    log, deployment, monkeypatch
):
    lanes, release, make = [], anyio.Event(), lane.Lane

    async def stick(record):
        if record.key.session == "s1":
            await release.wait()

    monkeypatch.setattr(dispatcher, "Lane", lambda *args: lanes.append(make(*args)) or lanes[-1])
    await fill(log, ann=["x" * 1000 + str(n) for n in range(1500)])
    same_partition = SessionKey("shop", "ann", "s2")
    async with running(deployment, spy := Spy(stick)):
        await log.create(same_partition)
        await log.append(same_partition, say("passes"))
        await eventually(lambda: spy.texts == ["passes"])
        assert sum(len(r.data) for each in lanes for r in each.records) <= lane.LANE_BYTES

        async def lag():
            return (status := await log.status()).lag[NAME] == 1500 and status.lag_seconds[NAME]

        assert await eventually(lag) > 0
        release.set()
        await caught_up(log, NAME)
    assert spy.seqs["ann"] == [1, *range(1, 1501)]
    assert (await log.status()).lag_seconds[NAME] == 0


async def test_a_batch_gathers_many_sessions(log, deployment):
    sizes = []

    async def measure(records):
        sizes.append(len(records))

    await fill(log, **{f"u{n}": range(3) for n in range(40)})
    await caught_up(log)
    async with running(deployment, spy := Spy(measure), batch=50):
        await caught_up(log, NAME)
    assert sizes == [50, 50, 20]
    assert list(spy.seqs.values()) == [[1, 2, 3]] * 40


@pytest.mark.parametrize("seed", range(4))
async def test_through_failures_and_restarts_each_record_is_handled_once_in_order(
    log, deployment, monkeypatch, seed
):
    chance = random.Random(seed)
    monkeypatch.setattr(lane, "LANE_BYTES", chance.choice([1, 1000]))
    monkeypatch.setattr(dispatcher, "MAX_LANES", 4)
    options = {"batch": [None, 7][seed % 2], "concurrency": 3, "attempts": 100}
    lengths = {f"u{n}": chance.randint(1, 30) for n in range(12)}

    async def stumble(_):
        await asyncio.sleep(chance.random() / 500)
        if chance.random() < 0.2:
            raise chance.choice([ValueError, ConnectionError, TimeoutError, SystemExit])

    spy = Spy(stumble)
    await fill(log, **{user: range(length) for user, length in lengths.items()})
    for enough in sorted(chance.sample(range(sum(lengths.values())), 3)):
        async with running(deployment, spy, **options):
            await eventually(lambda enough=enough: len(spy.records) >= enough)
    async with running(deployment, spy, **options):
        await caught_up(log, NAME)
    assert spy.seqs == {user: list(range(1, length + 1)) for user, length in lengths.items()}


async def test_a_running_consumer_that_is_moved_follows(log, deployment):
    await fill(log, ann="ab")
    async with running(deployment, spy := Spy()):
        await caught_up(log, NAME)
        await move_consumer(log, NAME, "first")
        await eventually(lambda: spy.texts == list("abab"))
        with pytest.raises(InvalidInput, match="Stop it first"):
            await remove_consumer(log, NAME)
    assert spy.records[0].id == spy.records[2].id != spy.records[1].id

    await log.append(key_of("ann"), say("skipped"))
    await move_consumer(log, NAME, "now")
    assert (await log.status()).lag[NAME] == 0


@pytest.mark.parametrize("by", ["removal", "time"])
async def test_an_abandoned_consumer_holds_a_deleted_session_only_for_a_while(
    log, deployment, monkeypatch, by
):
    history = (await log.connections.client()).link.history
    async with running(deployment, nothing):
        pass
    await fill(log, ann="ab", bob="c")
    await log.delete(key_of("ann"))
    await caught_up(log)
    assert await history.read(lambda tx: purging.find_purgeable(tx, range(16))) == []
    if by == "removal":
        await remove_consumer(log, NAME)
    else:
        monkeypatch.setattr(purging, "HOLD_DAYS", 0)
    await eventually(lambda: deployment.sql("SELECT user_id FROM turnlog_sessions") == [("bob",)])
    async with running(deployment, spy := Spy()):
        await caught_up(log, NAME)
    assert spy.texts == ["c"]
