"""Workers of one consumer that come, go, and are killed."""

import asyncio
import signal
from collections import defaultdict
from contextlib import asynccontextmanager

import anyio
import pytest

from support.commands import Shell
from support.consumers import NAME, Spy, fill, key_of, running
from support.deployment import caught_up
from support.events import say
from support.waiting import eventually
from turnlog.bus import leases
from turnlog.bus.keys import partition_keys
from turnlog.consumers import dispatcher, lease

USERS = [f"u{n}" for n in range(24)]

PRINTER = """
import asyncio, os
from turnlog.consumers import consumer

@consumer("mine", start="first", concurrency=4)
async def printer(record):
    await asyncio.sleep(0.002)
    os.write(1, f"got {record.key.user} {record.seq} {record.id}\\n".encode())
"""


def deliveries(command):
    lines = [line.split() for line in command.out.split("\n")[:-1] if line.startswith("got ")]
    return [(user, int(seq), record_id) for _, user, seq, record_id in lines]


@asynccontextmanager
async def writing(log):
    """Append to every user's session until the block ends."""
    stop = anyio.Event()

    async def write():
        while not stop.is_set():
            await asyncio.gather(*(log.append(key_of(user), say("live")) for user in USERS))
            await anyio.sleep(0.1)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(write)
        yield
        stop.set()


async def all_seqs(log):
    return {info.key.user: list(range(1, info.seq + 1)) for info in await log.list()}


async def test_a_consumer_added_after_trimming_gets_everything_though_killed_twice(
    log, deployment, tmp_path
):
    streams = [partition_keys(partition).log for partition in range(16)]
    (tmp_path / "mine.py").write_text(PRINTER)
    await fill(log, **dict.fromkeys(USERS, range(60)))
    await eventually(lambda: not any(map(deployment.redis.client.xlen, streams)))

    with Shell(tmp_path, deployment.env) as shell:
        lives = []
        async with writing(log):
            for enough in (300, 600):
                lives.append(shell.start("consume", "mine:printer"))
                await eventually(lambda n=enough: len(deliveries(lives[-1])) > n, timeout=60)
                lives[-1].kill()
            lives.append(shell.start("consume", "mine:printer"))
            await eventually(lambda: deliveries(lives[-1]), timeout=60)
            live = await log.append(key_of("u0"), say("after the last start"))
            await lives[-1].prints(live.id)
        await caught_up(log, NAME, timeout=60)

    firsts, ids = defaultdict(list), {}
    for life in lives:
        last = {}
        for user, seq, record_id in deliveries(life):
            # Only a restart goes back, and nothing ever skips ahead.
            assert seq <= last.get(user, len(firsts[user])) + 1
            last[user] = seq
            if (user, seq) not in ids:
                firsts[user].append(seq)
            assert ids.setdefault((user, seq), record_id) == record_id
    assert firsts == await all_seqs(log)
    assert len(set(ids.values())) == len(ids)


@pytest.fixture
def no_heartbeats(monkeypatch):
    """Leases that outlast the test, and are renewed only when a worker is told of a change."""

    async def wait_for_change(bus, consumer, seen):
        while (latest := await leases.wait_for_change(bus, consumer, seen)) == seen:
            pass
        return latest

    monkeypatch.setattr(lease, "LEASE_MS", 600_000)
    monkeypatch.setattr(lease, "wait_for_change", wait_for_change)


async def test_workers_share_the_work_and_hand_it_over_with_no_timer_and_no_repeat(
    no_heartbeats, log, deployment
):
    together = Spy(lambda _: asyncio.sleep(0.005))
    first, second, third = Spy(together), Spy(together), Spy(together)
    await fill(log, **dict.fromkeys(USERS, range(20)))
    async with running(deployment, first):
        async with writing(log):
            await eventually(lambda: first.records)
            async with running(deployment, second), running(deployment, third):
                await eventually(lambda: second.records and third.records)
                assert (await log.status()).workers[NAME] == 3
        for user in USERS:
            await log.append(key_of(user), say("alone again"))
        await caught_up(log, NAME)
    assert first.texts.count("alone again") == len(USERS)
    assert together.seqs == await all_seqs(log)


async def test_a_session_consumer_that_stops_hands_over_with_no_timer(
    no_heartbeats, bare_log, deployment
):
    stop = anyio.Event()

    async def older():
        async with deployment.consuming():
            await stop.wait()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(older)
        await fill(bare_log, ann="a")
        await caught_up(bare_log)
        async with deployment.consuming():
            stop.set()
            await eventually(lambda: alone(bare_log))
            await fill(bare_log, **dict.fromkeys(USERS, "b"))
            await caught_up(bare_log)


async def alone(log):
    return (await log.status()).workers["session"] == 1


async def test_a_call_that_outlasts_the_grace_is_cancelled_and_made_again(
    log, deployment, monkeypatch
):
    called = anyio.Event()

    async def hang(_):
        called.set()
        await anyio.sleep_forever()

    monkeypatch.setattr(dispatcher, "GRACE_SECONDS", 0.01)
    await fill(log, ann="ab")
    async with running(deployment, Spy(hang), attempts=1):
        await called.wait()
    async with running(deployment, spy := Spy()):
        await caught_up(log, NAME)
    assert spy.texts == ["a", "b"]


PAUSER = """
import os, signal
from turnlog.consumers import consumer

@consumer("mine", start="first")
async def pauser(record):
    print("got", record.key.user, record.seq, record.id, flush=True)
    if record.seq == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
"""


async def test_a_worker_paused_past_its_lease_does_not_go_on_with_what_it_had(
    log, deployment, tmp_path
):
    (tmp_path / "mine.py").write_text(PAUSER)
    await fill(log, ann="abc")
    with Shell(tmp_path, deployment.env) as shell:
        sleeper = await shell.start("consume", "mine:pauser").prints("got ann 1")
        async with running(deployment, spy := Spy()):
            await caught_up(log, NAME)
        sleeper.process.send_signal(signal.SIGCONT)
        await log.append(key_of("ann"), say("d"))
        await sleeper.prints("got ann 4")
    assert spy.texts == list("abc")
    assert [seq for _, seq, _ in deliveries(sleeper)] == [1, 4]


async def test_a_consumer_warns_of_and_outlasts_a_restart_of_redis(log, deployment, caplog):
    await fill(log, ann="a")
    async with running(deployment, spy := Spy()):
        await caught_up(log, NAME)
        deployment.redis.kill()
        await eventually(lambda: "The mine consumer keeps trying" in caplog.text, timeout=60)
        deployment.redis.start()
        await log.append(key_of("ann"), say("b"))
        await caught_up(log, NAME)
    assert spy.texts == ["a", "b"]
