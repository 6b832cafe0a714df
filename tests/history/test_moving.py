"""`turnlog migrate`."""

import asyncio
import random

import pytest

from support.commands import Shell
from support.deployment import caught_up
from support.events import KEY, say, setting
from turnlog.consumers import consume_sessions
from turnlog.history import migrations
from turnlog.history.moving import move_history
from turnlog.history.postgres import PostgresTransaction
from turnlog.schema import Misconfigured, SessionKey, TurnlogError
from turnlog.sessions import connect

pytestmark = pytest.mark.on(history="sqlite")

COPIED = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


@pytest.fixture
def cli(deployment, tmp_path):
    with Shell(tmp_path, deployment.env) as shell:
        yield shell


@pytest.fixture
async def move(open_history, postgres):
    source, target = await open_history(), migrations.open_postgres(postgres.url)
    yield lambda progress=lambda done, total: None: move_history(source, target, progress)
    await target.close()


def fill_every_table(deployment):
    """Add rows of awkward values to whatever tables there are, and return the tables."""
    choose = random.Random(0)
    values = {
        "INTEGER": lambda: choose.randrange(2**31),
        "BIGINT": lambda: choose.randrange(-(2**63), 2**63),
        "TEXT": lambda: "".join(choose.choices("\\N\t\n\r.'\"é😀 ", k=20)),
        "BLOB": lambda: b"\0\\" + choose.randbytes(20),
    }
    tables = [
        name for (name,) in deployment.sql("SELECT name FROM sqlite_master WHERE type = 'table'")
    ]
    for table in set(tables) - {"turnlog_deployment"}:
        types = deployment.sql("SELECT type FROM pragma_table_info(?)", table)
        for _ in range(3):
            row = [values[type]() for (type,) in types]
            deployment.sql(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", *row)
    return tables


async def test_a_deployment_goes_on_from_the_copy_with_its_backlog(deployment, postgres, cli):
    async with deployment.consuming(), deployment.connect() as log:
        await log.create(KEY, state={"user:name": "Ann\0", "app:n": 1})
        first = await log.append(KEY, say("stored", n=1))
        run = await log.submit(KEY, "Hi")
        await caught_up(log)
    async with deployment.connect() as log:
        await log.append(KEY, say("still in Redis", n=2))
        before = await log.get(KEY)

    moved = await cli.run("migrate", postgres.url, "--switch")
    assert "turnlog_records" in moved.out and "TURNLOG_HISTORY" in moved.out
    assert postgres.server.password not in moved.out + moved.err

    deployment.history = postgres.url
    async with deployment.consuming(), deployment.connect() as log:
        await caught_up(log)
        deployment.redis.restart(empty=True)
        after = await log.get(KEY)
        assert (after.records, after.state) == (before.records, before.state)
        assert await log.run(KEY, run.id) == run
        assert await log.append(KEY, first.event) == first
        assert (await log.append(KEY, setting({"app:n": 2}))).seq == 3
        assert (await log.get(KEY)).state["app:n"] == 2


async def test_by_default_the_copy_is_a_rehearsal_that_the_real_redis_refuses(
    log, deployment, postgres, cli
):
    await log.create(KEY, state={"n": 1})
    await caught_up(log)
    assert "--switch" in (await cli.run("migrate", postgres.url)).out
    with pytest.raises(Misconfigured, match="deployment with another history"):
        async with connect(log.settings.bus, postgres.url):
            pass
    assert (await log.append(KEY, say("goes on"))).seq == 1
    await caught_up(log)
    assert postgres.sql("SELECT count(*) FROM turnlog_records") == [(1,)]
    assert "holds a history" in (await cli.run("migrate", postgres.url, "--switch", code=3)).err


async def test_every_row_of_every_table_arrives(open_history, deployment, postgres, cli):
    await open_history()
    tables = fill_every_table(deployment)
    before = {table: sorted(deployment.sql(f"SELECT * FROM {table}")) for table in tables}
    moved = await cli.run("migrate", postgres.url, "--switch", "--json")
    assert moved.json["rows"] == {table: len(rows) for table, rows in before.items()}
    assert {table: sorted(postgres.sql(f"SELECT * FROM {table}")) for table in tables} == before


async def test_the_old_history_keeps_its_data_and_stops_those_left_on_it(
    bare_log, deployment, move
):
    await bare_log.create(KEY)
    consuming = asyncio.create_task(consume_sessions(bare_log))
    await caught_up(bare_log)
    await move()
    for refused in (consuming, bare_log.get(KEY), deployment.connect().status(), move()):
        with pytest.raises(Misconfigured, match=r"has moved to postgresql://127.0.0.1"):
            await refused
    assert deployment.sql("SELECT count(*) FROM turnlog_records") == [(1,)]


async def test_another_history_is_not_overwritten(move, bare_log, postgres):
    other = migrations.open_database(postgres.url)
    theirs = await migrations.migrate(other, partitions=16)
    with pytest.raises(Misconfigured, match="holds a history already"):
        await move()
    assert await migrations.read_deployment(other) == theirs
    await other.close()
    await bare_log.create(KEY)


async def test_a_move_cut_short_between_its_commits_is_finished_unless_stale(move, deployment):
    unretire = "UPDATE turnlog_deployment SET moved_to = ''"
    counts = await move()
    deployment.sql(unretire)
    assert await move() == counts

    deployment.sql(unretire)
    async with deployment.consuming(), deployment.connect() as log:
        await log.create(SessionKey("shop", "bob", "later"))
        await caught_up(log)
    with pytest.raises(Misconfigured, match="holds a history already"):
        await move()


async def test_a_copy_that_differs_is_not_kept(move, bare_log, postgres, monkeypatch):
    def load_wrongly(transaction, table, rows):
        if table == "turnlog_partitions":
            rows = [(partition, epoch + (partition == 7), mark) for partition, epoch, mark in rows]
        load(transaction, table, rows)

    load = PostgresTransaction.load
    monkeypatch.setattr(PostgresTransaction, "load", load_wrongly)
    with pytest.raises(TurnlogError, match="copy of turnlog_partitions differs"):
        await move()
    assert postgres.sql(COPIED) == []
    await bare_log.create(KEY)


async def test_a_move_that_loses_its_server_changes_nothing(move, postgres):
    with pytest.raises(TurnlogError, match="Cannot use the history at postgresql"):
        await move(lambda done, total: postgres.drop_connections())
    assert postgres.sql(COPIED) == []
    assert (await move())["turnlog_partitions"] == 16


async def test_the_wrong_ends_are_refused(cli, deployment, postgres):
    for args, named in [
        ([postgres.url], "There is no history at sqlite:///"),
        (["sqlite:///other.db"], "is not a PostgreSQL URL"),
        ([postgres.url, "--history", postgres.url], "is in PostgreSQL already"),
    ]:
        assert named in (await cli.run("migrate", *args, code=2)).err
    assert not deployment.history_file.exists()
    assert postgres.sql(COPIED) == []
