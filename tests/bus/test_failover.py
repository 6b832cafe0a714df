"""Failovers and slot moves under writers. Nothing acknowledged is lost, doubled or out of order."""

import asyncio
import itertools
from contextlib import asynccontextmanager
from functools import partial

import pytest

from support.events import KEY, chunk, say
from support.proxy import proxy_to
from support.servers import HOST, RedisServer, free_port
from support.topologies import SERVICE
from support.waiting import eventually, wait_until
from turnlog.bus.keys import partition_keys, partition_of
from turnlog.schema import SessionKey

PARTITIONS = 4
HOME = partition_of(PARTITIONS, KEY.app, KEY.user)
KEYS = [KEY, *(SessionKey("shop", f"user{n}", "s") for n in range(7))]

on_both = pytest.mark.on(bus=["sentinel", "cluster"])
on_cluster = pytest.mark.on(bus="cluster")


@pytest.fixture
def fsync():
    return False


@pytest.fixture(autouse=True)
def few_partitions(no_ambient_settings, monkeypatch):
    monkeypatch.setenv("TURNLOG_PARTITIONS", str(PARTITIONS))


@pytest.fixture
async def log(deployment):
    async with deployment.consuming(), deployment.connect(timeout=60) as log:
        yield log


class Crowd:
    """For each session, a writer that notes what was acknowledged, and a viewer."""

    def __init__(self, log):
        self.log = log
        self.acknowledged = {key: [] for key in KEYS}
        self.seen = {key: [] for key in KEYS}
        self.writing = True

    async def write(self, key):
        for n in itertools.count(1):
            if not self.writing:
                return
            await self.log.stream(key, chunk("…"))
            event = say(str(n), **{"n": n, "user:n": n, f"app:{key.user}": n})
            self.acknowledged[key].append(await self.log.append(key, event, expect=n - 1))
            await asyncio.sleep(0.02)

    async def view(self, key):
        async with self.log.follow(key) as feed:
            async for record in feed:
                if record.kind == "reset":
                    self.seen[key].clear()
                elif record.kind == "event":
                    self.seen[key].append((record.seq, record.event))

    async def progress(self):
        """Wait until every writer has had three more appends acknowledged."""
        goals = {key: len(records) + 3 for key, records in self.acknowledged.items()}
        await eventually(
            lambda: all(len(self.acknowledged[key]) >= goals[key] for key in KEYS), timeout=60
        )

    async def check(self):
        last = {f"app:{key.user}": len(self.acknowledged[key]) for key in KEYS}
        for key, records in self.acknowledged.items():
            events, count = [(record.seq, record.event) for record in records], len(records)
            session = await self.log.get(key)
            assert [seq for seq, _ in events] == list(range(1, count + 1))
            assert [(record.seq, record.event) for record in session.records] == events
            assert session.state == {"n": count, "user:n": count, **last}
            await eventually(lambda: self.seen[key] == events)  # noqa: B023


@asynccontextmanager
async def crowd_on(log):
    crowd = Crowd(log)
    await asyncio.gather(*map(log.create, KEYS))
    async with asyncio.TaskGroup() as tasks:
        viewers = [tasks.create_task(crowd.view(key)) for key in KEYS]
        writers = [tasks.create_task(crowd.write(key)) for key in KEYS]
        await crowd.progress()
        yield crowd
        await crowd.progress()
        crowd.writing = False
        await asyncio.wait(writers)
        await crowd.check()
        for viewer in viewers:
            viewer.cancel()


@on_both
async def test_a_lagging_replica_takes_over_from_a_dead_a_paused_and_a_live_master(log, deployment):
    redis = deployment.redis
    async with crowd_on(log) as crowd:
        for fate in ("kill", "pause", None):
            redis.lag(HOME)
            await crowd.progress()
            master, replica = redis.master_of(HOME), redis.replica_of(HOME)
            assert offset_of(replica) < offset_of(master)
            epoch = crowd.acknowledged[KEY][-1].epoch
            await asyncio.to_thread(redis.failover, HOME, old_master=fate)
            await eventually(lambda: crowd.acknowledged[KEY][-1].epoch > epoch)  # noqa: B023
            await crowd.progress()
            await asyncio.to_thread(redis.start)
            assert redis.master_of(HOME) is replica


def offset_of(node):
    return node.client.info("replication")["master_repl_offset"]


@pytest.mark.on(bus=["cluster", "redis-7.0-cluster", "valkey-cluster"])
async def test_slots_move_under_writers(log, deployment):
    redis = deployment.redis

    def until_a_call_is_held_back(source):
        wait_until(lambda: {"errorstat_TRYAGAIN", "errorstat_ASK"} & set(source.info("errorstats")))

    async with crowd_on(log) as crowd:
        for partition in (HOME, HOME, HOME, (HOME + 1) % PARTITIONS):
            source = redis.master_of(partition).client
            source.config_resetstat()
            halfway = partial(until_a_call_is_held_back, source)
            await asyncio.to_thread(redis.move, partition, halfway=halfway)
            await crowd.progress()


@on_cluster
async def test_a_failover_that_leaves_only_a_part_of_a_moved_slot_doubles_no_seq(deployment):
    """Each partition lacks another of its keys, and has a record that history has not."""
    redis = deployment.redis
    async with deployment.connect(timeout=60) as log:
        async with deployment.consuming():
            await asyncio.gather(*map(log.create, KEYS))
        appends = [asyncio.create_task(log.append(key, say("one"))) for key in KEYS]
        for key in KEYS:
            await eventually(partial(events_of, log, key))

        sessions = {partition_of(PARTITIONS, key.app, key.user): key for key in KEYS}
        for partition, lost in enumerate(["log", "meta", "due", "head"]):
            keys, key = partition_keys(partition), sessions[partition]
            name = (
                keys.head(key.app, key.user, key.session) if lost == "head" else keys.prefix + lost
            )
            assert redis.master_of(partition).client.delete(name)
        for master, partition in {redis.master_of(p): p for p in range(PARTITIONS)}.items():
            await eventually(partial(master.client.wait, 1, 100))
            redis.failover(partition, old_master=None)
            await asyncio.to_thread(redis.start)

        appends += [asyncio.create_task(log.append(key, say("two"))) for key in KEYS]
        for key in KEYS:
            await eventually(partial(has_event, log, key, "two"))
        async with deployment.consuming():
            await asyncio.gather(*appends)
        for key in KEYS:
            records = (await log.get(key)).records
            assert [record.seq for record in records] == [1, 2]
            assert {record.event.text for record in records} == {"one", "two"}


@on_cluster
async def test_a_slot_that_moves_whole_keeps_what_viewers_were_shown(deployment):
    async with deployment.connect(timeout=60) as log:
        async with deployment.consuming():
            await log.create(KEY)
        async with log.follow(KEY) as feed:
            appending = asyncio.create_task(log.append_many(KEY, [chunk("H"), say("Hi")]))
            shown = [await anext(feed) for _ in range(3)]
            await asyncio.to_thread(deployment.redis.move, HOME)
            async with deployment.consuming():
                assert await appending == shown[1:]
                assert await log.append(KEY, say("More")) == await anext(feed)


async def has_event(log, key, text):
    return text in await events_of(log, key)


async def events_of(log, key=KEY):
    return [event.text for event in (await log.get(key)).events]


@on_cluster
async def test_no_script_runs_on_a_slot_that_has_begun_to_move(log, deployment):
    """It would fail halfway, on a key that it has just deleted."""
    redis = deployment.redis
    await log.create(KEY)
    bus = (await log.connections.client()).link.bus
    meta, source = partition_keys(HOME).meta, redis.master_of(HOME)
    other = next(node for node in redis.masters if node is not source)
    slot, other_id = source.client.cluster("KEYSLOT", meta), other.client.cluster("MYID")
    source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", other_id)
    source.client.config_resetstat()
    reserving = asyncio.create_task(bus.run("reserve_versions", [meta], 1))
    await eventually(lambda: "errorstat_TRYAGAIN" in source.client.info("errorstats"))
    assert not reserving.done()
    assert source.client.hget(meta, "app_clock") is None
    source.client.execute_command("CLUSTER", "SETSLOT", slot, "STABLE")
    assert (await reserving)[1] == 1


@pytest.mark.on(bus="sentinel")
async def test_a_sentinel_that_missed_the_failover_is_outvoted(log, deployment, tmp_path):
    redis = deployment.redis
    await log.create(KEY)
    old = redis.master_of()
    await asyncio.to_thread(redis.failover, old_master="pause")
    # Its master does not answer, so it hears nothing from the other sentinels.
    config = tmp_path / "stale.conf"
    config.write_text(f"sentinel monitor {SERVICE} {HOST} {old.port} 2\n")
    with RedisServer(tmp_path / "stale", fsync=False, args=["--sentinel"], config=config) as stale:
        url = redis.url.replace("//", f"//{HOST}:{free_port()},{HOST}:{stale.port},")
        async with deployment.connect(bus=url) as other:
            assert (await other.append(KEY, say("one"))).seq == 1


@pytest.mark.on(bus="standalone")
async def test_a_name_that_leads_to_a_new_master_is_followed_after_readonly(deployment, tmp_path):
    """This is how managed services fail over: connections to the demoted master stay open."""
    with RedisServer(tmp_path / "new", fsync=False) as new:
        async with proxy_to(deployment.redis) as proxy:
            deployment.bus = proxy.url
            async with deployment.consuming(), deployment.connect(timeout=60) as log:
                await log.create(KEY)
                await log.append(KEY, say("one"))
                proxy.port = new.port
                deployment.redis.client.replicaof(HOST, free_port())
                assert (await log.append(KEY, say("two"))).seq == 2
                assert await events_of(log) == ["one", "two"]
