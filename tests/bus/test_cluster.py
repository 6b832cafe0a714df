"""What is particular to a Cluster at rest: its nodes fail one by one, and reads block apart."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from support.events import say
from support.waiting import eventually
from turnlog.bus.keys import partition_of
from turnlog.bus.node import MAX_CONNECTIONS
from turnlog.schema import BusFull, Misconfigured, SessionKey
from turnlog.sessions.settings import DEFAULT_PARTITIONS

pytestmark = pytest.mark.on(bus="cluster")

KEYS = [SessionKey("shop", f"user{n}", "s") for n in range(100)]


@pytest.fixture
def fsync():
    return False


async def test_connections_grow_with_neither_viewers_nor_appends(log, deployment):
    masters = deployment.redis.masters

    def connections_made():
        return sum(node.client.info("stats")["total_connections_received"] for node in masters)

    await asyncio.gather(*map(log.create, KEYS))
    before = connections_made()
    async with AsyncExitStack() as stack:
        feeds = [await stack.enter_async_context(log.follow(key)) for key in KEYS]
        for key, feed in zip(KEYS, feeds, strict=True):
            assert (await anext(feed)).kind == "created"
            assert await log.append(key, say("Hi")) == await anext(feed)
    # The hub's, the writer's and the consumer's blocked reads, and the two clients' calls.
    assert connections_made() - before <= 3 * DEFAULT_PARTITIONS + 2 * MAX_CONNECTIONS


async def test_a_full_node_refuses_only_its_own_appends(log, deployment):
    redis = deployment.redis
    await asyncio.gather(*map(log.create, KEYS))
    owners = [redis.master_of(partition) for partition in range(DEFAULT_PARTITIONS)]
    owners[0].client.config_set("maxmemory", 1)
    appends = (log.append(key, say("Hi")) for key in KEYS)
    results = await asyncio.gather(*appends, return_exceptions=True)
    for key, result in zip(KEYS, results, strict=True):
        is_full = owners[partition_of(DEFAULT_PARTITIONS, key.app, key.user)] is owners[0]
        assert isinstance(result, BusFull) == is_full
        assert (await log.get(key)).records == ([] if is_full else [result])


async def test_another_history_is_refused_though_one_node_was_emptied(deployment, tmp_path):
    async with deployment.consuming(), deployment.connect() as log:
        await log.create(KEYS[0])
    emptied = deployment.redis.master_of(0).client
    emptied.flushall()
    with pytest.raises(Misconfigured, match="another history"):
        await deployment.connect(history=f"sqlite:///{tmp_path}/other.db").create(KEYS[0])
    assert emptied.dbsize() == 0


async def test_a_promoted_replica_that_may_evict_is_refused(deployment):
    redis, key = deployment.redis, KEYS[0]
    home = partition_of(DEFAULT_PARTITIONS, key.app, key.user)
    async with deployment.connect() as log:
        async with deployment.consuming():
            await log.create(key)
        replica = redis.replica_of(home).client
        replica.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        redis.failover(home)
        await eventually(lambda: replica.cluster("INFO")["cluster_state"] == "ok")
        with pytest.raises(Misconfigured, match="may evict"):
            await log.append(key, say("Hi"))
