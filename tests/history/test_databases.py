"""What holds on SQLite and on PostgreSQL alike."""

import asyncio
import random
import threading

import pytest

from support.deployment import caught_up
from support.events import KEY, say, setting
from turnlog.consumers import consume_sessions
from turnlog.history import migrations, positions
from turnlog.schema import Misconfigured, SessionKey
from turnlog.schema.state import MAX_STATE_KEY_BYTES

pytestmark = pytest.mark.on(history=["sqlite", "postgres"])


def noise(choose, size):
    """Text of `size` bytes that does not compress, as PostgreSQL would in an index."""
    return "".join(chr(choose.randrange(0x10000, 0x110000)) for _ in range(size // 4))


async def test_a_write_cancelled_halfway_commits_whole_and_the_next_goes_on(open_history):
    history, halfway, go_on = await open_history(), threading.Event(), threading.Event()

    def work(tx):
        positions.add_consumer(tx, "first", 1)
        halfway.set()
        go_on.wait(20)
        positions.add_consumer(tx, "second", 1)

    writing = asyncio.create_task(history.write(work))
    await asyncio.to_thread(halfway.wait, 20)
    writing.cancel()
    await asyncio.wait([writing])
    assert set(await history.read(positions.read_positions)) == {"session"}
    go_on.set()
    assert set(await history.write(positions.read_positions)) == {"session", "first", "second"}


async def test_a_write_that_fails_halfway_leaves_nothing_and_the_next_goes_on(open_history):
    def work(tx):
        positions.add_consumer(tx, "lost", 1)
        raise ZeroDivisionError

    history = await open_history()
    with pytest.raises(ZeroDivisionError):
        await history.write(work)
    assert set(await history.write(positions.read_positions)) == {"session"}


async def test_a_read_sees_one_instant(open_history, deployment):
    def work(tx):
        before = positions.read_ends(tx)
        deployment.sql("UPDATE turnlog_positions SET position = 7")
        return before, positions.read_ends(tx)

    before, after = await (await open_history()).read(work)
    assert before == after == dict.fromkeys(range(16), 0)


async def test_writers_that_read_and_then_write_lose_no_update(open_history, deployment):
    def count(tx):
        reached = positions.read_ends(tx)[0]
        positions.advance(tx, "session", {0: positions.Claim(0, reached + 1)})

    histories = [await open_history() for _ in range(4)]
    await asyncio.gather(*(each.write(count) for each in histories * 10))
    assert deployment.sql("SELECT max(position) FROM turnlog_positions") == [(40,)]


async def test_the_longest_ids_and_keys_are_stored(log, deployment):
    choose = random.Random(0)
    key = SessionKey(*(noise(choose, 512) for _ in range(3)))
    name = f"{noise(choose, MAX_STATE_KEY_BYTES - 8)}\0"
    names = [f"{scope}{name}{end}" for scope in ("", "user:", "app:") for end in "ab"]
    await log.create(key, state=dict.fromkeys(names, 0))
    await caught_up(log)
    state = {name: f"\0{n}" for n, name in enumerate(names)}
    await log.append(key, setting(state))
    run = await log.submit(key, "Hi", run_id=noise(choose, 512))
    await caught_up(log)
    deployment.redis.restart(empty=True)
    assert (await log.get(key)).state == state
    assert await log.run(key, run.id) == run


async def test_a_running_process_stops_once_the_format_has_moved_on(bare_log, deployment):
    await bare_log.create(KEY)
    consuming = asyncio.create_task(consume_sessions(bare_log))
    await caught_up(bare_log)
    deployment.sql("UPDATE turnlog_deployment SET format = 99")
    await bare_log.append(KEY, say("waits for a newer consumer"))
    for refused in (consuming, bare_log.get(KEY)):
        with pytest.raises(Misconfigured, match=r"format 99.*Upgrade turnlog"):
            await refused
    assert deployment.sql("SELECT count(*) FROM turnlog_records") == [(1,)]


async def test_processes_that_upgrade_together_migrate_once(
    open_history, deployment, tmp_path, monkeypatch
):
    await open_history()
    newer = tmp_path / "newer.sql"
    newer.write_text("CREATE TABLE added (n INTEGER);\nINSERT INTO added VALUES (1);\n")
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, newer])
    await asyncio.gather(*(open_history() for _ in range(8)))
    assert deployment.sql("SELECT n FROM added") == [(1,)]
