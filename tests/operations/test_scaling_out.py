"""Workers that come and go, and versions that meet."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from support.deployment import caught_up
from support.events import KEY, say
from support.waiting import eventually
from turnlog.history import migrations
from turnlog.schema import Misconfigured, SessionKey


async def test_workers_take_runs_as_they_come_and_leave_them_as_they_go(log, deployment, agent):
    keys = [SessionKey("shop", f"user{n}", "s1") for n in range(6)]
    await asyncio.gather(*map(log.create, keys))

    async def submit(run_id):
        for key in keys:
            await log.submit(key, f"wait {run_id}; tool {run_id}", run_id=run_id)

    async def running(count):
        async def check():
            return (await log.status()).running_runs == count

        await eventually(check)

    async def workers_of(run_id):
        agent.open(run_id)
        runs = [await log.wait(key, run_id) for key in keys]
        assert {run.status for run in runs} == {"done"} and agent.uses(run_id) == len(keys)
        return {run.worker for run in runs}

    async with AsyncExitStack() as first:
        await first.enter_async_context(agent.working(deployment, concurrency=2))
        await submit("shared")
        await running(2)
        async with agent.working(deployment, concurrency=3):
            await running(5)
            both = await workers_of("shared")
            await first.aclose()
            await submit("left")
            last = await workers_of("left")
    assert len(both) == 2 and len(last) == 1 and last < both


@pytest.mark.parametrize("fsync", [True, False], ids=["redis acknowledges", "history acknowledges"])
async def test_an_upgrade_keeps_what_the_old_version_wrote_and_refuses_it_more(
    deployment, tmp_path, monkeypatch
):
    async with deployment.connect() as old:
        async with deployment.consuming():
            await old.create(KEY)
        waiting = asyncio.create_task(old.append(KEY, say("old, and in Redis alone")))

        async def is_in_redis():
            return (await old.status()).lag["session"] and (await old.get(KEY)).seq == 1

        await eventually(is_in_redis)
        waiting.cancel()

        (newer := tmp_path / "newer.sql").write_text("CREATE TABLE added (n INTEGER);\n")
        with monkeypatch.context() as upgraded:
            upgraded.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, newer])
            async with deployment.consuming(), deployment.connect() as new:
                await new.append(KEY, say("new"))
                for refused in (old.append(KEY, say("too old")), old.get(KEY)):
                    with pytest.raises(Misconfigured, match=r"Redis at .* format.*Upgrade turnlog"):
                        await refused
                await caught_up(new)
                texts = [event.text for event in (await new.get(KEY)).events]
        assert texts == ["old, and in Redis alone", "new"]

        deployment.redis.client.flushall()
        for refused in (old.append(KEY, say("too old")), deployment.connect().status()):
            with pytest.raises(Misconfigured, match=r"history at .* format.*Upgrade turnlog"):
                await refused
