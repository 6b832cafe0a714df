"""What consumers are told of erasures and deletions, and in what order."""

import asyncio

import pytest

from support.consumers import NAME, Spy, fill, key_of, running
from support.deployment import caught_up
from support.leftovers import tables_with
from support.waiting import eventually
from turnlog.consumers import (
    consume_audit,
    drop_dead_letters,
    erase,
    list_parked,
    move_consumer,
    remove_consumer,
    retry_dead_letters,
)
from turnlog.consumers.audit import read_audit, verify
from turnlog.history import purging
from turnlog.schema import SessionKey

ANN = "ann-x7"
BOTH = ["event", "deleted"]


@pytest.fixture(autouse=True)
def one_partition(monkeypatch):
    monkeypatch.setenv("TURNLOG_PARTITIONS", "1")


def told(spy):
    return [record.event.text if record.event else record.kind for record in spy.records]


def failing_on_kind(kind):
    async def before(record):
        if record.kind == kind:
            raise ValueError(kind)

    return before


async def lag_seconds(log):
    return (await log.status()).lag_seconds[NAME]


async def run_once(log, deployment, name=NAME, **options):
    async with running(deployment, spy := Spy(), name, **options):
        await caught_up(log, name)
    return spy


@pytest.mark.on(history=["sqlite", "postgres"])
async def test_a_stopped_consumer_is_told_and_until_then_only_ids_are_kept(log, deployment):
    await fill(log, **{ANN: ["secret"]})
    await run_once(log, deployment)
    await log.create(SessionKey("shop", ANN, "unseen"), state={"n": "secret"})

    assert (await erase(log, "shop", ANN)).erasure.untold == (NAME,)
    assert tables_with(deployment, "secret") == set()
    await fill(log, **{ANN: ["back"]})
    await caught_up(log)
    await eventually(lambda: lag_seconds(log))
    spy = await run_once(log, deployment, kinds=BOTH)

    assert told(spy) == ["deleted", "deleted", "erased", "back"]
    assert {record.key.session for record in spy.records[:2]} == {"s1", "unseen"}
    assert spy.records[2].key == SessionKey("shop", ANN, "")

    await erase(log, "shop", ANN)
    again = await run_once(log, deployment)
    assert told(again) == ["erased"] and again.records[0].id != spy.records[2].id
    await eventually(lambda: not tables_with(deployment, ANN))


async def test_only_the_filters_of_apps_and_users_keep_an_erasure_from_a_consumer(log, deployment):
    filters = {
        "fussy": {"kinds": ["run"], "where": lambda record: record.run.id},
        "other-app": {"apps": ["bank"]},
        "other-user": {"users": ["bob"]},
    }
    await fill(log, ann="a")
    for name, options in filters.items():
        await run_once(log, deployment, name, **options)
    # No row of hers is left, and copies may be.
    await log.delete(key_of("ann"))
    for name in filters:
        await move_consumer(log, name, "now")
    await eventually(lambda: not deployment.sql("SELECT * FROM turnlog_sessions"))
    await erase(log, "shop", "ann")
    await move_consumer(log, "fussy", "now")
    spies = [await run_once(log, deployment, name, **each) for name, each in filters.items()]
    assert list(map(told, spies)) == [["erased"], [], []]


async def test_an_erasure_waits_for_no_call_and_is_told_after_those_under_way(log, deployment):
    async def slow(record):
        if record.event:
            begun.set()
            await go_on.wait()

    begun, go_on = asyncio.Event(), asyncio.Event()
    await fill(log, ann="ab")
    async with running(deployment, spy := Spy(slow)):
        await begun.wait()
        await erase(log, "shop", "ann")
        go_on.set()
        await caught_up(log, NAME)
    assert told(spy)[-1] == "erased" and told(spy).count("erased") == 1


@pytest.mark.parametrize("mend", [retry_dead_letters, drop_dead_letters])
async def test_a_parked_erasure_holds_up_only_the_user_who_came_back(log, deployment, mend):
    async with running(deployment, spy := Spy(failing_on_kind("erased")), attempts=1):
        await erase(log, "shop", "ann")
        [parked] = await eventually(lambda: list_parked(log))
        await fill(log, ann=["back"])
        await fill(log, bob=["other"])
        await eventually(lambda: len(deployment.sql("SELECT * FROM turnlog_backlogs")) == 2)
        await eventually(lambda: told(spy) == ["other"])
        spy.before = None
        await mend(log, parked.id)
        await caught_up(log, NAME)
    assert told(spy) == ["other", *["erased"] * (mend is retry_dead_letters), "back"]


async def test_a_session_waits_for_the_deletion_of_the_last_one_of_its_id(log, deployment):
    async def slow_to_delete(record):
        if record.kind == "deleted":
            await eventually(lambda: "later" in told(spy))

    await run_once(log, deployment)
    await fill(log, ann=["old"])
    await log.delete(key_of("ann"))
    await fill(log, ann=["new"])
    await fill(log, bob=["later"])
    async with running(deployment, spy := Spy(slow_to_delete), kinds=BOTH):
        await caught_up(log, NAME)
    assert [each for each in told(spy) if each != "later"] == ["old", "deleted", "new"]


async def test_ids_wait_even_for_an_abandoned_consumer_and_stay_out_of_the_audit(
    log, deployment, monkeypatch
):
    await run_once(log, deployment)
    await fill(log, **{ANN: "a", "bob": "b"})
    await log.delete(key_of("bob"))
    await erase(log, "shop", ANN)
    async with deployment.running(consume_audit):
        await caught_up(log, "audit")
    folder = deployment.directory / "audit"
    records = [line["record"] for line in read_audit(folder) if "record" in line]
    assert [each["key"][1] for each in records] == ["bob"] * 3 and verify(folder).ok

    monkeypatch.setattr(purging, "HOLD_DAYS", 0)
    await eventually(lambda: deployment.sql("SELECT kind FROM turnlog_records") == [("erased",)])
    await remove_consumer(log, NAME)
    await eventually(lambda: not tables_with(deployment, ANN))
