"""What the client does when replies are lost, and when Redis stops, forgets or fills up."""

import asyncio
import itertools
import re
import shutil

import pytest

from support.deployment import caught_up
from support.events import KEY, chunk, say, setting
from support.proxy import proxy_to
from support.servers import RedisServer
from support.waiting import eventually
from turnlog.schema import BusFull, Conflict, Misconfigured, OutcomeUnknown, SessionKey
from turnlog.schema.draft import draft_event

without_fsync = pytest.mark.parametrize("fsync", [False])


async def texts(log, key=KEY):
    return [event.text for event in (await log.get(key)).events]


async def test_a_reply_is_kept_for_longer_than_its_flush_may_be_resent(deployment):
    async with deployment.connect(timeout=3600) as log:
        await log.create(KEY)
    redis = deployment.redis.client
    [reply] = redis.keys("turnlog:*:reply:*")
    assert redis.ttl(reply) > 3600


@without_fsync
@pytest.mark.parametrize("closed", [True, False])
async def test_a_lost_chunk_is_resent_unless_history_has_the_event_after_it(
    log, deployment, closed
):
    async def store_and_forget():
        await caught_up(log)
        deployment.redis.restart(empty=True)

    await log.create(KEY)
    async with proxy_to(deployment.redis) as proxy, deployment.connect(bus=proxy.url) as writer:
        proxy.lose_reply_to(b"piece", meanwhile=store_and_forget)
        await writer.stream(KEY, chunk("piece"))
        await (writer.append(KEY, say("whole")) if closed else writer.flush())
        assert proxy.lost_replies == 1
    assert len(deployment.redis.client.keys("turnlog:*:chunks:*")) == (0 if closed else 1)


async def test_a_resend_after_a_lost_reply_changes_nothing(log, deployment):
    async with proxy_to(deployment.redis) as proxy, deployment.connect(bus=proxy.url) as writer:
        proxy.lose_reply_to(b"created")
        await writer.create(KEY)
        proxy.lose_reply_to(b"piece")
        await writer.append(KEY, chunk("piece"))
        proxy.lose_reply_to(b"whole")
        assert (await writer.append(KEY, say("whole"), expect=0)).seq == 1
        async with log.follow(KEY) as feed:
            assert [(await anext(feed)).kind for _ in range(3)] == ["created", "chunk", "event"]

        async def make_again():
            await log.create(KEY, state={"second": True})

        proxy.lose_reply_to(b"deleted", meanwhile=make_again)
        await writer.delete(KEY)
        assert proxy.lost_replies == 4
    assert (await log.get(KEY)).state == {"second": True}


@without_fsync
@pytest.mark.parametrize("count", [1, 1500])
async def test_an_append_that_history_took_as_redis_emptied_is_not_doubled(log, deployment, count):
    async def store_and_forget():
        await caught_up(log)
        deployment.redis.restart(empty=True)

    await log.create(KEY)
    events = [say(f"once {n}") for n in range(count)]
    async with proxy_to(deployment.redis) as proxy, deployment.connect(bus=proxy.url) as writer:
        proxy.lose_reply_to(b"once", meanwhile=store_and_forget)
        records = await writer.append_many(KEY, events)
        assert proxy.lost_replies == 1
    assert (await log.get(KEY)).records == records
    assert [record.event for record in records] == events


@without_fsync
async def test_without_fsync_an_append_returns_when_history_has_it(log, deployment):
    await log.create(KEY)
    for n in range(1, 21):
        await log.append(KEY, say(str(n)))
        assert deployment.sql("SELECT max(seq) FROM turnlog_records") == [(n,)]
    status = await log.status()
    assert (status.acknowledged_by, status.bus_weakness) == (
        "history",
        "it has no append-only file",
    )


@without_fsync
async def test_without_fsync_an_append_names_the_missing_consumer(deployment):
    ids = itertools.count()

    # On a busy machine Redis itself may be the first to miss so short a timeout.
    async def is_named():
        with pytest.raises(OutcomeUnknown, match="retry is safe") as raised:
            await log.create(SessionKey("shop", "ann", str(next(ids))))
        return "session consumer" in str(raised.value)

    async with deployment.connect(timeout=0.2) as log:
        await eventually(is_named)


@without_fsync
async def test_an_append_that_redis_forgets_before_history_has_it_is_resent(bare_log, deployment):
    async with deployment.consuming():
        await bare_log.create(KEY)
    appending = asyncio.create_task(bare_log.append(KEY, say("kept")))
    await eventually(lambda: texts(bare_log))
    deployment.redis.restart(empty=True)
    async with deployment.consuming():
        assert (await appending).seq == 1
    assert await texts(bare_log) == ["kept"]


@without_fsync
async def test_a_batch_that_is_resent_does_not_repeat_the_chunks_that_redis_kept(
    bare_log, deployment
):
    async with deployment.consuming():
        await bare_log.create(KEY)
    batch = [chunk("a"), say("ab"), chunk("c")]
    appending = asyncio.create_task(bare_log.append_many(KEY, batch))
    await eventually(lambda: texts(bare_log))
    # A failover in the middle of a Cluster's resharding can leave any part of a partition.
    redis = deployment.redis.client
    redis.delete(*redis.keys("turnlog:*:meta"), *redis.keys("turnlog:*:log"))
    async with deployment.consuming():
        assert [record.event for record in await appending] == batch
    assert [redis.xlen(name) for name in redis.keys("turnlog:*:chunks:*")] == [2]
    assert await texts(bare_log) == ["ab"]


@pytest.mark.parametrize(
    ("args", "weakness"),
    [
        (["--appendfsync", "everysec"], "does not fsync"),
        (["--no-appendfsync-on-rewrite", "yes"], "does not fsync"),
        (["--rename-command", "CONFIG", ""], "does not show"),
    ],
)
async def test_a_redis_that_may_lose_a_write_is_not_trusted(deployment, tmp_path, args, weakness):
    with RedisServer(tmp_path / "weak", args=args) as server:
        async with deployment.connect(bus=server.url) as log:
            status = await log.status()
    assert status.acknowledged_by == "history"
    assert weakness in status.bus_weakness


async def test_after_a_failover_to_a_lagging_replica_history_is_the_judge(deployment, tmp_path):
    with (
        RedisServer(tmp_path / "a", local=True, args=["--repl-diskless-sync-delay", 0]) as master,
        RedisServer(tmp_path / "b", local=True) as replica,
    ):
        replica.client.replicaof("127.0.0.1", master.port)
        await eventually(lambda: replica.client.info()["master_link_status"] == "up")
        async with proxy_to(master) as proxy:
            deployment.bus = proxy.url
            async with deployment.consuming(), deployment.connect() as log:
                assert "replica" in (await log.status()).bus_weakness
                await log.create(KEY)
                await log.append(KEY, say("replicated", **{"app:v": 1}))
                await eventually(lambda: replica.client.keys("turnlog:*:state:shop"))
                replica.client.replicaof("NO", "ONE")
                await log.append(KEY, say("not replicated", **{"app:v": 2}))
                await log.append(KEY, say("nor this", **{"app:v": 3}))

                proxy.port = replica.port
                master.kill()
                assert (await log.append(KEY, say("after", **{"app:v": 4}))).seq == 4
                assert await texts(log) == ["replicated", "not replicated", "nor this", "after"]
                assert (await log.get(KEY)).state == {"app:v": 4}


async def test_a_backlog_waits_for_its_consumer_and_seqs_outlive_redis(bare_log, deployment):
    await bare_log.create(KEY)
    first = await bare_log.append(KEY, say("one", **{"app:v": 1, "user:v": 1}))
    deployment.redis.restart()
    await bare_log.append(KEY, say("two"))
    async with deployment.consuming():
        await caught_up(bare_log)
        deployment.redis.restart(empty=True)
        assert (await bare_log.append(KEY, say("three", **{"app:v": 2}))).seq == 3
        assert await bare_log.append(KEY, first.event) == first
        await caught_up(bare_log)
        deployment.redis.client.flushall()
        assert await texts(bare_log) == ["one", "two", "three"]
        assert (await bare_log.get(KEY)).state == {"app:v": 2, "user:v": 1}


async def test_a_handle_that_read_a_lost_event_cannot_build_on_it(bare_log, deployment):
    await bare_log.create(KEY)
    async with deployment.consuming():
        await caught_up(bare_log)
    await bare_log.append(KEY, say("lost"))
    session = await bare_log.get(KEY)
    deployment.redis.restart(empty=True)
    await bare_log.append(KEY, say("true"))
    with pytest.raises(Conflict, match="lost an event"):
        await session.append(say("next"))


async def test_a_timeout_says_that_a_retry_is_safe_and_it_is(log, deployment):
    await log.create(KEY)
    event = say("once")
    async with deployment.connect(timeout=0.3) as writer:
        deployment.redis.pause()
        with pytest.raises(OutcomeUnknown, match="unknown, and a retry is safe"):
            await writer.append(KEY, event)
        deployment.redis.resume()
    assert (await log.append(KEY, event)).seq == 1
    assert await texts(log) == ["once"]


@without_fsync
async def test_a_timeout_says_so_where_a_plain_retry_would_act_twice(bare_log, deployment):
    async with deployment.consuming():
        await bare_log.create(KEY)
    async with deployment.connect(timeout=0.05) as writer:
        with pytest.raises(OutcomeUnknown, match="could apply it twice"):
            await writer.update(KEY, lambda state: {"n": 1})
        with pytest.raises(OutcomeUnknown) as raised:
            await writer.submit(KEY, "Pay")
    [run_id] = re.findall(r"run_id='(\w+)'", str(raised.value))
    async with deployment.consuming():
        await bare_log.submit(KEY, "Pay", run_id=run_id)
    assert [run.id for run in await bare_log.open_runs(KEY)] == [run_id]


@without_fsync
async def test_a_deletion_that_is_tried_again_still_waits_for_history(bare_log, deployment):
    async with deployment.consuming():
        await bare_log.create(KEY)
    async with deployment.connect(timeout=0.05) as writer:
        for _ in range(2):
            with pytest.raises(OutcomeUnknown):
                await writer.delete(KEY)
    async with deployment.consuming():
        await bare_log.delete(KEY)
        deployment.redis.restart(empty=True)
        assert await bare_log.list() == []


async def test_a_cancelled_append_spoils_no_other(log):
    await log.create(KEY)
    appends = [asyncio.create_task(log.append(KEY, say(str(n)))) for n in range(20)]
    await asyncio.sleep(0)
    for append in appends[::2]:
        append.cancel()
    records = await asyncio.gather(*appends[1::2])
    assert set(map(str, range(1, 20, 2))) <= set(await texts(log))
    assert [record.seq for record in records] == sorted(record.seq for record in records)


async def test_a_full_redis_refuses_appends_and_still_drains(bare_log, deployment):
    await bare_log.create(KEY)
    redis, stored = deployment.redis.client, 0
    redis.config_set("maxmemory", redis.info()["used_memory"] + 3_000_000)
    with pytest.raises(BusFull, match="full"):
        for stored in range(1000):  # noqa: B007
            await bare_log.append(KEY, say("x" * 50_000))
    redis.config_set("maxmemory", redis.info()["used_memory"] - 500_000)
    assert (await bare_log.get(KEY, num_recent_events=0)).seq == stored

    async def append():
        try:
            return await bare_log.append(KEY, say("room again"))
        except BusFull:
            return None

    async with deployment.consuming():
        assert (await eventually(append)).seq == stored + 1


@pytest.mark.on(history="sqlite")
async def test_a_history_older_than_redis_saw_is_refused(deployment, tmp_path):
    async def append_and_store(key):
        async with deployment.consuming(), deployment.connect() as log:
            await log.create(key)
            await caught_up(log)

    await append_and_store(KEY)
    shutil.copytree(deployment.directory, tmp_path / "backup")
    await append_and_store(SessionKey("shop", "ann", "s2"))
    deployment.redis.restart()
    async with deployment.connect(history=f"sqlite:///{tmp_path}/backup/history.db") as log:
        with pytest.raises(Misconfigured, match="lacks records"):
            await log.append(KEY, setting({"n": 1}))
    async with deployment.connect() as log:
        assert len(await log.list()) == 2


@pytest.mark.parametrize("alone", [True, False])
async def test_closing_a_client_ends_the_append_that_it_is_resending(deployment, alone):
    async with deployment.connect(timeout=3600) as log:
        await log.create(KEY)
        if not alone:
            await asyncio.gather(*(log.append(KEY, say(text)) for text in "abc"))
        deployment.redis.kill()
        appending = asyncio.create_task(log.append(KEY, say("late")))
        await asyncio.sleep(0)
    with pytest.raises(OutcomeUnknown, match="closed"):
        await asyncio.wait_for(appending, 20)


@without_fsync
async def test_closing_a_client_ends_the_append_that_waits_for_history(deployment):
    async with deployment.connect(timeout=3600) as log:
        creating = asyncio.create_task(log.create(KEY))
        await eventually(lambda: log.list(KEY.app, KEY.user))
    with pytest.raises(OutcomeUnknown, match="closed"):
        await asyncio.wait_for(creating, 20)


async def test_an_append_that_finds_its_client_closed_does_not_hang(deployment):
    async with deployment.connect() as log:
        await log.create(KEY)
        client = await log.connections.client()
    with pytest.raises(OutcomeUnknown, match="closed"):
        await asyncio.wait_for(client.appender.append(KEY, [draft_event(say("late"))]), 20)
