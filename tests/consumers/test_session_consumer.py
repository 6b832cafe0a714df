import asyncio
import signal
import sqlite3
from collections import Counter
from contextlib import closing

import psutil
import pytest

from support.deployment import caught_up
from support.events import KEY, say
from support.waiting import eventually
from turnlog.consumers import session as session_consumer
from turnlog.history import sqlite
from turnlog.schema import Misconfigured, SessionKey

# A session consumer that sends itself a signal between its first read and that read's commit.
STRUCK_BEFORE_COMMIT = """
import asyncio, os, sys
from turnlog.consumers import consume_sessions, session
from turnlog.history import positions
from turnlog.schema import LeaseLost
from turnlog.sessions import connect

add, advance = session._Batch.add, positions.advance

def add_and_be_struck(*args):
    session._Batch.add = add
    add(*args)
    os.kill(os.getpid(), int(sys.argv[1]))

def advance_and_tell(*args):
    try:
        advance(*args)
    except LeaseLost:
        print("refused", flush=True)
        raise
    print("accepted", flush=True)

session._Batch.add, positions.advance = add_and_be_struck, advance_and_tell
asyncio.run(consume_sessions(connect()))
"""


def stored_seqs(deployment):
    return [seq for (seq,) in deployment.sql("SELECT seq FROM turnlog_records ORDER BY id")]


def log_stream(deployment):
    redis = deployment.redis.client
    [stream] = [name for name in redis.keys("turnlog:*:log") if redis.xlen(name)]
    return stream


async def test_a_consumer_killed_before_its_commit_is_replaced(bare_log, deployment):
    await bare_log.create(KEY)
    await bare_log.append_many(KEY, [say("a", n=1), say("b", n=2)])
    victim = deployment.python("-c", STRUCK_BEFORE_COMMIT, str(signal.SIGKILL.value))
    assert await asyncio.to_thread(victim.wait) == -signal.SIGKILL
    assert stored_seqs(deployment) == []
    async with deployment.consuming():
        await caught_up(bare_log)
    assert stored_seqs(deployment) == [0, 1, 2]


async def test_a_consumer_paused_past_its_lease_writes_nothing(bare_log, deployment):
    await bare_log.create(KEY)
    await bare_log.append(KEY, say("a", n=1))
    stop = str(signal.SIGSTOP.value)
    sleeper = deployment.python("-c", STRUCK_BEFORE_COMMIT, stop, stdout=-1, text=True)
    await eventually(lambda: psutil.Process(sleeper.pid).status() == psutil.STATUS_STOPPED)
    async with deployment.consuming():
        await bare_log.append(KEY, say("b", n=2))
        await caught_up(bare_log)
        sleeper.send_signal(signal.SIGCONT)
        assert await asyncio.to_thread(sleeper.stdout.readline) == "refused\n"
        await bare_log.append(KEY, say("c"))
        await caught_up(bare_log)
    assert stored_seqs(deployment) == [0, 1, 2, 3]
    assert deployment.sql("SELECT value FROM turnlog_state") == [(b"2",)]


async def test_two_consumers_share_the_partitions_and_hand_them_over(bare_log, deployment):
    def holders():
        leases = deployment.redis.client.hgetall("turnlog:{leases}:session")
        return Counter(worker for field, worker in leases.items() if field.startswith(b"p:"))

    async def write(round):
        for n in range(40):
            await bare_log.create(SessionKey("shop", f"user{n}", round))
        await caught_up(bare_log)

    async with deployment.consuming():
        async with deployment.consuming():
            await eventually(lambda: sorted(holders().values()) == [8, 8])
            await write("shared")
        assert (await bare_log.status()).workers["session"] == 1
        await write("alone")
    assert len(stored_seqs(deployment)) == 80
    assert not (await bare_log.status()).healthy


def entry_of(record):
    return {"epoch": "1", "follows": "0-0", "numbers": '{"seq":2}\n', "records": record + "\n"}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (entry_of('{"kind": "event", oops'), "malformed"),
        (entry_of('{"kind":"event","key":["a","b","c"],"seq":"x"}'), "$.seq"),
        (entry_of('{"kind":"event","key":["a","b","c"],"x":' + "[" * 5000), "recursion"),
        (entry_of("{}") | {"numbers": "1"}, "turnlog's fields"),
        ({"data": b"\xff not JSON"}, "turnlog's fields"),
        (None, "repeats position"),
    ],
)
async def test_an_unreadable_entry_is_one_dead_letter(bare_log, deployment, fields, reason):
    redis = deployment.redis.client
    await bare_log.create(KEY)
    async with bare_log.follow(KEY) as feed:
        await bare_log.append(KEY, say("before"))
        assert [(await anext(feed)).seq for _ in range(2)] == [0, 1]
        stream = log_stream(deployment)
        entry = redis.xadd(stream, fields or redis.xrevrange(stream, count=1)[0][1])
        await bare_log.append(KEY, say("after"))
        assert (await anext(feed)).event.text == "after"
    async with deployment.consuming():
        await caught_up(bare_log)
    [letter] = await bare_log.dead_letters()
    assert (letter.consumer, letter.entry) == ("session", entry.decode())
    assert reason in letter.reason
    assert stored_seqs(deployment) == [0, 1, 2]
    assert (await bare_log.status()).dead_letters == 1


@pytest.mark.on(history="sqlite")
async def test_a_database_outage_is_a_stall_and_no_dead_letter(deployment, monkeypatch):
    async def stalled():
        return (status := await log.status()).stalls and status

    async def healthy():
        return (await log.status()).healthy

    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT", 0.05)
    async with deployment.consuming(), deployment.connect() as log:
        await log.create(KEY)
        await caught_up(log)
        with closing(sqlite3.connect(deployment.history_file)) as intruder:
            intruder.execute("BEGIN EXCLUSIVE")
            await log.append(KEY, say("during"))
            status = await eventually(stalled)
            assert "locked" in status.stalls["session"]
            assert (status.lag["session"], status.healthy) == (1, False)
            assert (await log.get(KEY)).seq == 1
        await caught_up(log)
        await eventually(healthy)
        assert await log.dead_letters() == []
    assert stored_seqs(deployment) == [0, 1]


async def test_a_stream_trimmed_by_hand_stops_the_consumer_and_skips_nothing(bare_log, deployment):
    await bare_log.create(KEY)
    await bare_log.append(KEY, say("a"))
    deployment.redis.client.xtrim(log_stream(deployment), maxlen=1, approximate=False)
    with pytest.raises(Misconfigured, match="lacks the records before position 2"):
        await session_consumer.consume_sessions(bare_log)
    assert stored_seqs(deployment) == []


async def test_thirty_idle_seconds_bring_no_error_and_no_polling(log, deployment, caplog):
    session = await log.create(KEY)
    redis = deployment.redis.client
    async with log.follow(KEY, after=session.cursor) as feed:
        waiting = asyncio.create_task(anext(feed))
        await caught_up(log)
        redis.config_resetstat()
        # The passing of time is what is tested.
        await asyncio.sleep(30)
        calls = redis.info("commandstats")
        assert sum(calls[f"cmdstat_{name}"]["calls"] for name in ("evalsha", "xread")) < 30 * 10
        assert redis.info("stats")["total_connections_received"] <= 2
        record = await log.append(KEY, say("still here"))
        assert await waiting == record
    assert not caplog.records


async def test_redis_lets_go_of_what_history_has(log, deployment, monkeypatch):
    def kept():
        redis = deployment.redis.client
        names = redis.keys("*:head:*") + redis.keys("*:state:*")
        return len(names) + sum(map(redis.xlen, redis.keys("turnlog:*:log")))

    await log.create(KEY, state={"n": 0, "user:n": 0, "app:n": 0})
    records = await log.append_many(KEY, [say(str(n), n=n) for n in range(1200)])
    assert kept() > 0
    monkeypatch.setattr(session_consumer, "IDLE_MS", 1)
    await eventually(lambda: kept() == 0)

    assert (await log.get(KEY)).state == {"n": 1199, "user:n": 0, "app:n": 0}
    assert await log.append(KEY, records[200].event) == records[200]
    assert (await log.append(KEY, say("next"))).seq == 1201


async def test_a_busy_head_is_cut_back_to_its_window(log, deployment, monkeypatch):
    monkeypatch.setattr(session_consumer, "IDLE_MS", 500)
    await log.create(KEY)
    records = await log.append_many(KEY, [say(str(n)) for n in range(6000)])
    [head] = deployment.redis.client.keys("turnlog:*:head:*")

    async def cut_back():
        records.append(await log.append(KEY, say("busy")))
        return 2000 <= deployment.redis.client.hlen(head) < 2500

    await eventually(cut_back)
    assert await log.append(KEY, records[-1000].event) == records[-1000]


async def test_a_deleted_sessions_rows_go_and_its_shared_state_stays(log, deployment):
    await log.create(KEY, state={"secret": 1, "user:kept": 1})
    await log.append_many(KEY, [say(str(n)) for n in range(6000)])
    await log.delete(KEY)
    await log.create(KEY)
    await caught_up(log)
    await eventually(lambda: deployment.sql("SELECT count(*) FROM turnlog_sessions") == [(1,)])
    assert stored_seqs(deployment) == [0]
    assert deployment.sql("SELECT key FROM turnlog_state") == [(b"user:kept",)]
