"""Erasing a user."""

import asyncio
import random
import shutil
from functools import partial
from pathlib import Path

import pytest

from support.deployment import Deployment, caught_up
from support.events import ask, chunk, say, setting
from support.leftovers import files_with, keys_with, tables_of, tables_with
from support.servers import RedisServer
from support.waiting import eventually
from turnlog.bus.erasing import drop_user
from turnlog.bus.keys import partition_keys, partition_of
from turnlog.consumers import (
    consume,
    consume_audit,
    consumer,
    erasure_steps,
    list_parked,
    remove_consumer,
    standing_in,
)
from turnlog.consumers.audit import read_audit, verify
from turnlog.consumers.erasure import erase, erasures
from turnlog.history import erasures as in_history
from turnlog.schema import InvalidInput, SessionKey, SessionNotFound

# It is in the user's id too, and in the ids of their sessions and runs.
MARK = "x7secret"
USER, SAID = f"ann-{MARK}", f"said-{MARK}"
ANN, BOB = SessionKey("shop", USER, f"s-{MARK}"), SessionKey("shop", f"{USER[:-1]}", "s1")

# No user's id or content has a way into these.
IMPERSONAL = {
    "turnlog_deployment",
    "turnlog_partitions",
    "turnlog_positions",
    "turnlog_erasures",
    "turnlog_receivers",
}


@pytest.fixture
def partitions():
    """One, so that the users share stream entries."""
    return 1


@pytest.fixture(autouse=True)
def with_partitions(monkeypatch, partitions):
    monkeypatch.setenv("TURNLOG_PARTITIONS", str(partitions))


@pytest.fixture
def folder(deployment):
    return deployment.directory / "audit"


async def talk(log, key, word):
    await log.create(key, state={"first": word, f"user:{word}": word})
    await log.append(key, ask(word))
    await log.append(key, chunk(word))
    await log.append(key, setting({word: word, "user:name": word, "app:last": word}))
    await log.submit(key, word, run_id=word)
    await log.submit(key, word)
    await (await log.connections.client()).runs.start_next(key, "a worker")
    gone = SessionKey(key.app, key.user, "gone")
    await log.create(gone, state={"user:old": word})
    await log.delete(gone)


async def talk_together(log):
    await asyncio.gather(talk(log, ANN, SAID), talk(log, BOB, "bob"))
    await log.append(BOB, setting({"app:last": "bob"}))


@consumer("picky", start="first", attempts=1)
async def picky(record):
    if record.key == ANN:
        raise ValueError(f"I cannot take {record.event}.")


async def all_of(log, key):
    session = await log.get(key)
    return session.state, session.events, [record async for record in log.records(key)]


def add_unreadable_entry(deployment):
    lines = [f'{{"key": ["shop", "{k.user}", "s"], "broken": "{k.user}"\n' for k in (ANN, BOB)]
    fields = {"epoch": 1, "follows": "0-0", "numbers": '{"seq":1}\n' * 2, "records": "".join(lines)}
    deployment.redis.client.xadd(partition_keys(0).log, fields)


def assert_gone(deployment, text=MARK):
    """The files of replicas are their operator's to rewrite, and the erasure says so."""
    for node in getattr(deployment.redis, "nodes", [deployment.redis]):
        if node.client.info("replication")["role"] == "master":
            assert keys_with(node.client, MARK) == set()
            assert files_with(node.directory, MARK) == set()
    assert tables_with(deployment, text) == set()
    assert files_with(deployment.directory, text) == set()


@pytest.mark.on(history=["sqlite", "postgres"], bus=["standalone", "sentinel", "cluster"])
async def test_no_table_key_or_file_keeps_the_user_and_others_are_whole(deployment, log, folder):
    has_replicas = hasattr(deployment.redis, "nodes")
    server = deployment.redis.master_of(0) if has_replicas else deployment.redis
    async with deployment.running(consume_audit):
        await talk_together(log)
        add_unreadable_entry(deployment)
        await eventually(log.dead_letters)
        async with deployment.running(partial(consume, consumer=picky)):
            await eventually(lambda: list_parked(log))
        await caught_up(log, "audit")
        # A new table fails here until this test puts the user in it, and below until it is erased.
        assert tables_with(deployment, MARK) == tables_of(deployment) - IMPERSONAL
        assert keys_with(server.client, MARK) and files_with(server.directory, MARK)
        before = await all_of(log, BOB)

        result = await erase(log, "shop", USER)
        assert (result.pending, result.erasure.stage, result.erasure.audited) == ([], "done", True)
        remains = " ".join(result.erasure.remains)
        assert ("has replicas" in remains) == has_replicas
        assert len(result.erasure.remains) == has_replicas + bool(deployment.database)
        # Her ids wait for the consumer.
        assert_gone(deployment, SAID)
        assert await all_of(log, BOB) == before
        [letter] = await log.dead_letters()
        assert BOB.user.encode() in letter.data

        await log.append(BOB, say("more"))
        async with deployment.running(partial(consume, consumer=picky)):
            await caught_up(log, "picky")
        await caught_up(log, "audit")
    await eventually(lambda: not tables_with(deployment, MARK))
    assert files_with(folder, MARK) == set()
    report = verify(folder)
    assert (report.ok, report.erased + report.skipped) == (True, 9)
    assert (result.erasure.sessions, result.erasure.events) == (1, 2)
    assert await log.shared_state("shop", USER) == {"app:last": "bob"}
    [note] = [line for line in read_audit(folder) if line["type"] == "erasure"]
    assert [note["id"]] == [each.id for each in await erasures(log, "shop", USER)]
    assert await erasures(log, "shop", BOB.user) == []


@pytest.mark.on(history="sqlite")
@pytest.mark.parametrize("partitions", [4])
async def test_no_page_keeps_a_copy_of_rows_that_were_moved(deployment, log):
    chance, others = random.Random(3), [SessionKey("shop", f"user{n}", "s1") for n in range(8)]
    words = {ANN: MARK} | dict.fromkeys(others, "harmless")
    await asyncio.gather(*map(log.create, words))
    for _ in range(20):
        keys = chance.choices([ANN, ANN, *others], k=100)
        await asyncio.gather(*(log.append(k, say(words[k] * chance.randrange(99))) for k in keys))
    await asyncio.gather(*map(log.delete, others[:5]))
    await eventually(lambda: len(deployment.sql("SELECT id FROM turnlog_sessions")) == 4)
    await erase(log, "shop", USER)
    assert files_with(deployment.directory, MARK) == set()


@pytest.mark.on(bus="standalone")
async def test_a_stream_loses_the_bytes_of_entries_that_share_a_node_with_later_ones(
    deployment, bare_log, monkeypatch
):
    async def then_append(bus, partitions):
        await wait(bus, partitions)
        await consuming.__aexit__(None, None, None)
        await bare_log.append(BOB, say("not in history yet"))

    await bare_log.create(BOB)
    await bare_log.create(ANN, state={"user:name": MARK})
    await bare_log.delete(ANN)
    consuming, wait = deployment.consuming(), erasure_steps.wait_until_applied
    await consuming.__aenter__()
    monkeypatch.setattr("turnlog.bus.erasing.wait_until_applied", then_append)
    await drop_user((await bare_log.connections.client()).link.bus, "shop", USER)

    assert keys_with(deployment.redis.client, MARK) == set()
    assert (await bare_log.status()).lag["session"] == 1
    assert (await bare_log.get(BOB)).events[0].content.parts[0].text == "not in history yet"
    async with deployment.consuming():
        await caught_up(bare_log)


@pytest.mark.on(bus="standalone")
async def test_it_needs_no_consumer_and_names_the_audit_sink(deployment, bare_log, folder):
    async with deployment.consuming(), deployment.running(partial(consume_audit, file_bytes=500)):
        await talk_together(bare_log)
        await caught_up(bare_log, "audit")
    await bare_log.append(ANN, say(MARK))

    assert (await erase(bare_log, "shop", USER)).pending == ["audit"]
    assert {name.partition("/")[0] for name in files_with(deployment.directory, MARK)} == {"audit"}

    # The user comes back before the sink does.
    await bare_log.create(ANN, state={"n": "new"})
    async with deployment.consuming(), deployment.running(consume_audit):
        await caught_up(bare_log, "audit")
    records = [line["record"] for line in read_audit(folder) if "record" in line]
    assert [each["state"] for each in records if each["key"][1] == USER] == [{"n": "new"}]
    assert verify(folder).ok


@pytest.mark.on(bus="standalone")
@pytest.mark.parametrize("fsync", [False])
async def test_it_needs_no_consumer_where_appends_wait_for_history(deployment, bare_log):
    async with deployment.consuming():
        await talk_together(bare_log)
    result = await erase(bare_log, "shop", USER)
    assert result.pending == []
    assert all("PostgreSQL" in each for each in result.erasure.remains)
    assert_gone(deployment)


async def test_others_write_and_watch_meanwhile_and_miss_nothing(deployment, log, folder):
    async def write():
        while not stop.is_set():
            await log.append(BOB, say("more"))
        return (await log.append(BOB, say("last"))).seq

    async def watch(key):
        seen = []
        async with log.follow(key) as feed:
            async for record in feed:
                seen.append(record)
                if record.event and record.event.content.parts[0].text == "last":
                    break
        return seen

    stop = asyncio.Event()
    await log.create(BOB)
    await log.create(ANN, state={"n": MARK})
    handle = await log.get(ANN)
    async with deployment.running(consume_audit), log.follow(ANN) as viewer:
        tasks = asyncio.gather(write(), watch(BOB))
        await anext(viewer)
        await erase(log, "shop", USER)
        stop.set()
        last, seen = await tasks
        assert [record.kind async for record in viewer] == ["deleted"]
        await caught_up(log, "audit")

    assert [record.seq for record in seen] == list(range(last + 1))
    assert (verify(folder).ok, await log.dead_letters()) == (True, [])
    with pytest.raises(SessionNotFound):
        await handle.append(say(MARK))


class Crash(BaseException):
    pass


STEPS = [
    (erasure_steps, "end_session"),
    (in_history, "remove_user"),
    (erasure_steps, "drop_user"),
    (erasure_steps, "rewrite_files"),
    (in_history, "mark_done"),
]


@pytest.mark.on(bus="standalone")
@pytest.mark.parametrize(("module", "step"), STEPS, ids=[name for _, name in STEPS])
async def test_a_session_consumer_finishes_what_a_crash_left(
    deployment, bare_log, monkeypatch, module, step
):
    def crash(*_, **__):
        raise Crash

    await talk_together(bare_log)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(module, step, crash)
        await erase(bare_log, "shop", USER)

    async def is_done():
        return [each.stage for each in await erasures(bare_log)] == ["done"]

    assert not await is_done()
    async with deployment.consuming():
        await eventually(is_done)
    assert_gone(deployment)


async def test_a_slow_twin_of_an_erasure_spares_a_user_who_came_back(log):
    client = await log.connections.client()
    request = partial(in_history.request_erasure, app="shop", user=USER, partition=0)
    stale = await client.link.history.write(request)
    assert (await erase(log, "shop", USER)).erasure.id == stale.id
    await log.create(ANN, state={"user:name": "new"})

    await erasure_steps._take_out_of_history(client, stale)
    await erasure_steps._take_out_of_redis(client, stale)
    assert (await log.get(ANN)).state == {"user:name": "new"}


async def test_an_old_copy_of_the_audit_is_erased_again(deployment, log, folder, tmp_path):
    async with deployment.running(consume_audit):
        await talk_together(log)
        await caught_up(log, "audit")
        shutil.copytree(folder, tmp_path / "copy")
        await erase(log, "shop", USER)
        await log.append(BOB, say("more"))
        await caught_up(log, "audit")
    shutil.rmtree(folder)
    (tmp_path / "copy").rename(folder)
    async with deployment.running(consume_audit):
        await eventually(lambda: not files_with(folder, MARK))
    assert [problem.cause for problem in verify(folder).problems] == ["lost"]


async def test_a_loss_spares_a_user_who_came_back_even_in_a_new_audit(deployment, log, folder):
    async def audit():
        async with deployment.running(consume_audit):
            await log.append(BOB, say("more"))
            await caught_up(log, "audit")

    await talk_together(log)
    await erase(log, "shop", USER)
    await audit()
    await log.create(ANN, state={"n": "came back"})
    shutil.rmtree(folder)
    await remove_consumer(log, "audit")
    await audit()
    (folder / "checkpoint.json").unlink()
    await audit()
    assert files_with(folder, "came back")


async def test_the_current_value_of_an_app_key_stays_without_its_writer(deployment, log):
    await log.create(ANN, state={"app:theme": "dark"})
    await erase(log, "shop", USER)
    assert await log.shared_state("shop", "bob") == {"app:theme": "dark"}
    assert tables_with(deployment, MARK) == set()


@pytest.mark.parametrize("user", ['a"b\\', "*", "[a-z]?", "é\n\u2028", "%_"])
async def test_any_id_erases_only_its_own_user(deployment, log, folder, user):
    others = [SessionKey("shop", f"{user}x", "s"), SessionKey("shop2", user, "s")]
    async with deployment.running(consume_audit):
        await log.create(SessionKey("shop", user, "s"), state={"n": MARK})
        for key in others:
            await log.create(key, state={"key": ["shop", user, "s"], "user:n": 1})
        await caught_up(log, "audit")
        await erase(log, "shop", user)
    assert [(each.key, len(each.state)) for each in await log.list()] == [(k, 2) for k in others]
    assert (verify(folder).ok, files_with(deployment.directory, MARK)) == (True, set())
    assert sum(line.get("record", {}).get("kind") == "created" for line in read_audit(folder)) == 2


@pytest.mark.on(bus="cluster")
@pytest.mark.parametrize("partitions", [16])
async def test_a_cluster_loses_the_user_on_whichever_master_with_no_consumer(deployment, bare_log):
    master_of = deployment.redis.master_of
    keys = (SessionKey("shop", f"{USER}{n}", "s1") for n in range(99))
    key = next(k for k in keys if master_of(partition_of(16, k.app, k.user)) is not master_of(0))
    async with deployment.consuming():
        await asyncio.gather(talk(bare_log, key, MARK), talk(bare_log, BOB, "bob"))
        await bare_log.append(BOB, setting({"app:last": "bob"}))
    await erase(bare_log, "shop", key.user)
    assert_gone(deployment)
    assert [each.key for each in await bare_log.list()] == [BOB]


async def test_the_program_in_the_docs_runs(deployment, log):
    page = (Path(__file__).parents[2] / "docs/retention.md").read_text()
    await log.create(SessionKey("shop", "ann", "s1"))
    process = deployment.python("-c", page.split("```python")[1].split("```")[0], stdout=-1)
    output, _ = await asyncio.to_thread(process.communicate)
    assert (process.returncode, output, await log.list()) == (0, b"1 []\n", [])


async def test_a_bad_id_erases_nothing(log):
    with pytest.raises(InvalidInput, match="user id"):
        await erase(log, "shop", "")
    assert await erasures(log) == []


async def test_a_snapshot_is_written_anew_and_a_refused_rewrite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(standing_in, "_PATIENCE_SECONDS", 0.01)
    args = ["--rename-command", "BGREWRITEAOF", "", "--rdbcompression", "no"]
    with (
        RedisServer(tmp_path / "redis", args=args, local=True) as server,
        Deployment(server, tmp_path / "turnlog") as deployment,
    ):
        async with deployment.connect() as log:
            await log.create(ANN)
            server.client.save()
            assert "data/dump.rdb" in files_with(server.directory, MARK)
            [remainder] = (await erase(log, "shop", USER)).erasure.remains
        assert "refused BGREWRITEAOF" in remainder
        assert [name.rpartition(".")[2] for name in files_with(server.directory, MARK)] == ["aof"]
