"""PostgreSQL under faults, behind a pooler, and with writers side by side."""

import asyncio
import signal
import threading
from contextlib import suppress

import psutil
import psycopg
import pytest

from support.deployment import Deployment, caught_up
from support.events import KEY, say, setting
from support.pooler import pooler_for
from support.waiting import eventually
from turnlog.bus.keys import partition_of
from turnlog.history import positions, postgres_connection, postgres_sql, reads
from turnlog.history import postgres as driver
from turnlog.history.database import QUERIES, row_id
from turnlog.schema import SessionKey, Unavailable
from turnlog.schema.head import Span

pytestmark = pytest.mark.on(history="postgres")

# A session consumer that stops itself inside its first transaction with records, holding its locks.
PAUSED_IN_A_TRANSACTION = """
import asyncio, signal
from turnlog.consumers import consume_sessions
from turnlog.history import writes
from turnlog.sessions import connect

store = writes.Changes.store

def store_and_pause(*args):
    writes.Changes.store = store
    store(*args)
    signal.raise_signal(signal.SIGSTOP)

writes.Changes.store = store_and_pause
asyncio.run(consume_sessions(connect()))
"""

ADD_RECORDS = """
INSERT INTO turnlog_records (id, session_id, seq, epoch, kind, latest, fingerprints, data)
SELECT n, {}, n, 0, '', '', '', {} FROM generate_series({}) AS n"""


def stored_seqs(deployment):
    return [seq for (seq,) in deployment.sql("SELECT seq FROM turnlog_records ORDER BY id")]


async def test_dropped_idle_connections_fail_no_read_or_write(open_history, postgres):
    history = await open_history()
    for use in (history.read, history.write):
        await asyncio.gather(*(history.read(positions.read_ends) for _ in range(20)))
        assert postgres.drop_connections() > 0
        assert len(await use(positions.read_ends)) == 16


async def test_the_connections_of_a_burst_are_given_back(open_history, postgres, monkeypatch):
    def connections():
        others = "usename = current_user AND pid <> pg_backend_pid()"
        return len(postgres.sql(f"SELECT 1 FROM pg_stat_activity WHERE {others}"))

    async def down_to_one():
        await history.read(positions.read_ends)
        return connections() <= 1

    history, together = await open_history(), threading.Barrier(4, timeout=20)
    await asyncio.gather(*(history.read(lambda _: together.wait()) for _ in range(4)))
    assert connections() >= 4
    monkeypatch.setattr(driver, "IDLE_SECONDS", 0.1)
    await eventually(down_to_one)


async def test_a_connection_lost_in_a_write_rolls_it_back(open_history, postgres):
    def work(tx):
        positions.add_consumer(tx, "lost", 1)
        postgres.drop_connections()

    history = await open_history()
    with pytest.raises(Unavailable, match="terminating connection"):
        await history.write(work)
    assert set(await history.write(positions.read_positions)) == {"session"}


@pytest.mark.parametrize("fsync", [False])
async def test_appends_that_wait_for_history_outlast_its_crash(deployment, postgres):
    async def write():
        while not restarted.done():
            acknowledged.append((await log.append(KEY, say("during"))).seq)

    async with deployment.consuming(), deployment.connect(timeout=60) as log:
        await log.create(KEY)
        acknowledged = [0]
        restarted = asyncio.create_task(asyncio.to_thread(postgres.server.restart))
        await asyncio.gather(write(), write(), restarted)
        acknowledged.append((await log.append(KEY, say("after"))).seq)
        assert await log.dead_letters() == []
    assert stored_seqs(deployment) == sorted(acknowledged)


async def test_a_frozen_server_is_given_up_on_and_then_used_again(
    open_history, postgres, monkeypatch
):
    history = await open_history()
    with monkeypatch.context() as impatient:
        impatient.setattr(postgres_connection, "REPLY_SECONDS", 0.2)
        postgres.server.pause()
        with pytest.raises(Unavailable, match="did not answer"):
            await history.read(positions.read_ends)
    postgres.server.resume()
    assert len(await history.read(positions.read_ends)) == 16


async def test_a_lock_that_someone_keeps_is_given_up_on(open_history, postgres, monkeypatch):
    history = await open_history()
    monkeypatch.setattr(driver, "LOCK_SECONDS", 0.05)
    with psycopg.connect(postgres.url) as operator:
        operator.execute("SELECT FROM turnlog_positions FOR UPDATE")
        with pytest.raises(Unavailable, match="lock timeout"):
            await history.write(lambda tx: positions.claim(tx, "session", [0]))


@pytest.mark.parametrize(("setting", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
async def test_a_commit_waits_for_the_disk(open_history, postgres, monkeypatch, setting, used):
    postgres.sql(f"ALTER DATABASE {postgres.name} SET synchronous_commit = {setting}")
    monkeypatch.setitem(QUERIES, "durability", "SELECT current_setting('synchronous_commit')")
    assert await (await open_history()).write(lambda tx: tx.run("durability")) == [(used,)]


async def test_fenced_writes_run_side_by_side_and_any_other_waits(open_history, postgres):
    together, entered = threading.Barrier(3, timeout=20), []

    def fenced(_):
        entered.append("fenced")
        together.wait()

    first, second, third = [await open_history() for _ in range(3)]
    both = asyncio.gather(first.write(fenced, fenced=True), second.write(fenced, fenced=True))
    await eventually(lambda: len(entered) == 2)
    alone = asyncio.create_task(third.write(lambda _: entered.append("alone")))
    await eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert "alone" not in entered
    together.wait()
    await asyncio.gather(both, alone)


async def test_a_consumer_paused_with_its_locks_is_replaced(bare_log, deployment):
    await bare_log.create(KEY)
    await bare_log.append(KEY, setting({"app:n": 1}))
    sleeper = deployment.python("-c", PAUSED_IN_A_TRANSACTION)
    await eventually(lambda: psutil.Process(sleeper.pid).status() == psutil.STATUS_STOPPED)
    async with deployment.consuming():
        await bare_log.append(KEY, setting({"app:n": 2}))
        await caught_up(bare_log)
    sleeper.send_signal(signal.SIGCONT)
    await bare_log.append(KEY, say("stored by the one that woke"))
    await caught_up(bare_log)
    assert stored_seqs(deployment) == [0, 1, 2, 3]
    assert deployment.sql("SELECT value FROM turnlog_state") == [(b"2",)]


async def test_two_consumers_that_share_app_keys_never_deadlock(
    bare_log, deployment, caplog, monkeypatch
):
    def a_session_for_each_consumer():
        leases = deployment.redis.client.hgetall("turnlog:{leases}:session")
        keys = (SessionKey("shop", f"user{n}", "s") for n in range(100))
        held = {leases.get(b"p:%d" % partition_of(16, key.app, key.user)): key for key in keys}
        return len(held) == 2 and None not in held and list(held.values())

    def both_wait():
        rows = deployment.sql("SELECT 1 FROM pg_locks WHERE NOT granted AND locktype <> 'advisory'")
        return len(rows) == 2

    monkeypatch.setattr(driver, "LOCK_SECONDS", 20)
    names = ["app:a", "app:middle", "app:z"]
    async with deployment.consuming(), deployment.consuming():
        first, second = await eventually(a_session_for_each_consumer)
        for key in (first, second):
            await bare_log.create(key, state=dict.fromkeys(names, 0))
        await caught_up(bare_log)
        # Coming from opposite ends, each would now hold a key that the other needs next.
        with psycopg.connect(deployment.history) as operator:
            operator.execute("SELECT FROM turnlog_state WHERE key = 'app:middle' FOR UPDATE")
            await bare_log.append(first, setting(dict.fromkeys(names, 1)))
            await bare_log.append(second, setting(dict.fromkeys(reversed(names), 2)))
            await eventually(both_wait)
        await caught_up(bare_log)
    assert deployment.sql("SELECT value FROM turnlog_state") == [(b"2",)] * 3
    assert "deadlock" not in caplog.text


async def test_all_of_it_works_behind_a_transaction_pooler(redis_server, postgres, tmp_path):
    async def talk(n):
        key = SessionKey("shop", f"user{n}", "s")
        async with pooled.connect() as log:
            await log.create(key)
            for seq in range(1, 11):
                await log.append(key, say("x", n=seq))
                assert (await log.get(key)).state == {"n": seq}

    with pooler_for(postgres) as database, Deployment(redis_server, tmp_path, database) as pooled:
        async with pooled.consuming(), pooled.consuming(), pooled.connect() as log:
            await asyncio.gather(*map(talk, range(6)))
            await caught_up(log)
        assert len(stored_seqs(pooled)) == 66
        # The pooler's other clients inherit nothing.
        assert pooled.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
        assert pooled.sql("SHOW enable_sort") == [("on",)]


async def test_ids_sort_by_bytes_whatever_the_collation(redis_server, postgres_server, tmp_path):
    ids = ["a", "B", "a b", "ab", "a-c", "é", "Z", "_", "a\x01"]
    keys = sorted(SessionKey("shop", user, session) for user in ids for session in ids)
    with postgres_server.database("LOCALE_PROVIDER icu ICU_LOCALE 'en-US'") as database:
        assert database.sql("SELECT 'a' < 'B'") == [(True,)]
        deployment = Deployment(redis_server, tmp_path, database)
        async with deployment.consuming(), deployment.connect() as log:
            await asyncio.gather(*map(log.create, keys))
            await caught_up(log)
            history = (await log.connections.client()).link.history
            for prefix in [(), ("shop",), ("shop", "a")]:
                found = await history.read(lambda tx, p=prefix: reads.read_keys(tx, p, None, 99))
                assert found == [key for key in keys if prefix[1:] in ((), (key.user,))]


async def test_a_page_of_large_records_is_cut_before_it_is_sent(open_history, postgres):
    history = await open_history()
    postgres.sql(ADD_RECORDS.format("1", "repeat('x', 1500000)::bytea", "1, 9"))
    page = {"after": 0, "upto": 9, "limit": 1000}
    assert len(await history.read(lambda tx: tx.run("partition_records", **page))) == 3


async def test_a_page_costs_the_same_in_a_session_that_outgrew_the_statistics(
    open_history, postgres, monkeypatch
):
    def rows_fetched(read):
        def work(tx):
            [(before,)] = tx.run("fetched")
            assert read(tx)
            return tx.run("fetched")[0][0] - before

        return history.read(work)

    history = await open_history()
    postgres.sql("ALTER TABLE turnlog_records SET (autovacuum_enabled = false)")
    postgres.sql(ADD_RECORDS.format("n", "'x'", "1, 5000"))
    postgres.sql("ANALYZE")
    postgres.sql(ADD_RECORDS.format("5001", "'x'", "5001, 20000"))
    postgres.sql(
        "INSERT INTO turnlog_sessions (id, app, user_id, session, seq, position, epoch, updated,"
        " latest, deleted) SELECT n, 'shop', n, 's', 0, 0, 0, '', '', 0"
        " FROM generate_series(1, 5000) n"
    )
    counters = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class"
    monkeypatch.setitem(QUERIES, "fetched", f"{counters} WHERE starts_with(relname, 'turnlog')")
    span = Span(0, 0, 5001, 0, 0, row_id(1, 0) - 1)
    for read in (
        lambda tx: reads.read_span(tx, span, 10),
        lambda tx: reads.read_partition(tx, 0, 19_990, 20_000),
        lambda tx: reads.read_keys(tx, ("shop",), None, 10),
        lambda tx: reads.read_stored(tx, [SessionKey("shop", "1", "s")], with_state=True).heads,
        lambda tx: list(tx.run("last_seq_before", session_id=5001, time="later")),
    ):
        assert 0 < await rows_fetched(read) < 100


async def test_scrubbing_vacuums_every_table(open_history, postgres):
    assert "WAL" in await (await open_history()).scrub()
    assert postgres.sql("SELECT DISTINCT vacuum_count FROM pg_stat_user_tables") == [(1,)]


async def test_postgresql_understands_every_query(open_history, postgres):
    await open_history()
    # The types of some parameters, and all of `$rows`, are known only when a query is run.
    untyped = (psycopg.errors.IndeterminateDatatype, psycopg.errors.AmbiguousFunction)
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        for query in (name for name, text in QUERIES.items() if "$rows" not in text):
            with suppress(*untyped):
                connection.execute(f'PREPARE "{query}" AS {postgres_sql.statement(query)[0]}')
        assert len(connection.execute("TABLE pg_prepared_statements").fetchall()) > 20
