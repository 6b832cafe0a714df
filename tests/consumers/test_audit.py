"""The audit sink, on a real Redis and in real processes."""

import asyncio
import errno
import fcntl
import os
import random
import resource
import shutil
import signal
import subprocess
import threading
from collections import defaultdict
from functools import partial

import anyio
import pytest
import redis

from support.deployment import caught_up
from support.waiting import eventually
from turnlog.consumers import consume_audit
from turnlog.consumers.audit import acknowledge, latest_checkpoint, read_audit, verify
from turnlog.consumers.audit.lines import Chain
from turnlog.schema import Event, Misconfigured, SessionKey

KEY = SessionKey("shop", "ann", "s1")
KEYS = [SessionKey("shop", f"user{n % 4}", f"s{n}") for n in range(6)]

SINK = """
import asyncio
from turnlog.consumers import consume_audit
from turnlog.sessions import connect

asyncio.run(consume_audit(connect(), file_bytes=%d))
"""


@pytest.fixture
def folder(deployment):
    return deployment.directory / "audit"


def say(text, **options):
    return Event.message("agent", text, **options)


def start_sink(deployment, file_bytes=10**8, **options):
    return deployment.python("-c", SINK % file_bytes, **options)


async def audit(deployment, log, **options):
    """Run a sink until it has started writing and has caught up."""
    await caught_up(log)
    fences = "SELECT sum(fence) FROM turnlog_positions WHERE consumer = 'audit'"
    before = deployment.sql(fences)
    async with deployment.running(partial(consume_audit, **options)):
        await eventually(lambda: deployment.sql(fences) != before)
        await caught_up(log, "audit")


async def fill(log, key=KEY, events=5):
    await log.create(key)
    await log.append_many(key, [say(str(n)) for n in range(events)])


def seqs(folder):
    found = defaultdict(list)
    for line in read_audit(folder):
        if record := line.get("record"):
            found[SessionKey(*record["key"])].append(record["seq"])
    return found


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def causes(folder):
    return [problem.cause for problem in verify(folder).problems]


async def test_each_session_is_audited_in_order_across_files(deployment, log, folder):
    async def talk(key):
        await log.create(key)
        for n in range(30):
            await log.append(key, say(str(n)))

    async with deployment.running(partial(consume_audit, file_bytes=2000)):
        await asyncio.gather(*map(talk, KEYS))
        await caught_up(log, "audit")
        await log.append(KEYS[0], say("last"))
        await caught_up(log, "audit")

    assert seqs(folder) == {key: list(range(31 + (key == KEYS[0]))) for key in KEYS}
    report = verify(folder)
    assert (report.ok, report.records, report.skipped) == (True, 187, 0)
    assert report.files > 1
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}


async def test_text_is_kept_whole_and_chunks_and_temp_keys_are_not(deployment, log, folder):
    text = 'a\nb\r\u2028\x85\x00é"}\n'
    await log.create(KEY, state={"temp:a": "MARK"})
    await log.stream(KEY, say("MARK").replace(partial=True))
    await log.append(KEY, say(text, state_delta={"temp:b": "MARK", "n": 2**70}))
    await audit(deployment, log)

    _, created, event = read_audit(folder)
    assert (created["record"]["kind"], event["record"]["kind"]) == ("created", "event")
    assert event["record"]["event"]["content"]["parts"] == [{"text": text}]
    assert event["record"]["event"]["actions"]["state_delta"] == {"n": 2**70}
    assert not any(b"MARK" in data for data in contents(folder).values())
    assert verify(folder).ok


async def test_a_stopped_sink_catches_up_after_redis_was_trimmed(deployment, log, folder):
    await fill(log, events=1)
    await audit(deployment, log)
    for _ in range(30):
        await log.append_many(KEY, [say("x" * 500) for _ in range(100)])
    await caught_up(log)
    with redis.Redis.from_url(deployment.redis.url) as server:
        streams = server.keys("turnlog:*:log")
        assert streams
        await eventually(lambda: sum(map(server.xlen, streams)) <= 1)
    assert (await log.status()).lag["audit"] == 3000

    await audit(deployment, log)
    assert seqs(folder) == {KEY: list(range(3002))}
    assert verify(folder).ok


async def test_kills_at_random_repeat_nothing_and_lose_nothing(deployment, log, folder):
    chance, stop = random.Random(7), asyncio.Event()

    async def talk(key):
        await log.create(key)
        while not stop.is_set():
            await log.append_many(key, [say("x" * chance.randrange(2000)) for _ in range(3)])
            await anyio.sleep(0.02)

    def written():
        return sum(path.stat().st_size for path in folder.glob("*.jsonl"))

    talking = asyncio.gather(*map(talk, KEYS))
    with redis.Redis.from_url(deployment.redis.url) as server:
        for _ in range(8):
            before, sink = written(), start_sink(deployment, file_bytes=100_000)
            await eventually(lambda before=before: written() > before)
            await anyio.sleep(chance.uniform(0, 0.1))
            sink.kill()
            sink.wait()
            # As if the lease had run out, which would take seconds each time.
            server.delete("turnlog:{leases}:audit")
    stop.set()
    await talking
    await audit(deployment, log)

    assert seqs(folder) == {key: list(range((await log.get(key)).seq + 1)) for key in KEYS}
    assert verify(folder).ok


@pytest.mark.parametrize("kept", [0, 0.05, 0.5, 0.999, 1])
@pytest.mark.parametrize("file_bytes", [10**6, 1000], ids=["same-file", "new-file"])
async def test_a_write_cut_short_is_finished_once(deployment, log, folder, kept, file_bytes):
    await fill(log)
    await audit(deployment, log)
    before = contents(folder)
    stored = deployment.sql(
        "SELECT position, partition FROM turnlog_positions WHERE consumer = 'audit'"
    )
    await log.append_many(KEY, [say("more") for _ in range(3)])
    await audit(deployment, log, file_bytes=file_bytes)

    # What a kill leaves: part of the write, and neither the checkpoint nor the position moved.
    last = max(folder.glob("*.jsonl"))
    start = len(before.get(last.name, b""))
    os.truncate(last, start + int((last.stat().st_size - start) * kept))
    (folder / "checkpoint.json").write_bytes(before["checkpoint.json"])
    for row in stored:
        deployment.sql(
            "UPDATE turnlog_positions SET position = ? WHERE consumer = 'audit' AND partition = ?",
            *row,
        )
    assert verify(folder).ok

    await audit(deployment, log, file_bytes=file_bytes)
    assert seqs(folder) == {KEY: list(range(9))}
    assert verify(folder).ok


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux limits another process.")
@pytest.mark.on(history="sqlite")
async def test_a_full_disk_stalls_the_sink_and_leaves_no_half_line(deployment, log, folder):
    await log.create(KEY)
    await log.append(KEY, say("x" * 2_000_000))
    sink = start_sink(deployment)
    await caught_up(log, "audit")
    # The limit is on every file of the process, so history's log must be well below it.
    await eventually(lambda: deployment.sql("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)])
    before = contents(folder)
    room = len(before["00000001.jsonl"]) + 100
    resource.prlimit(sink.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))

    async def stall():
        return (await log.status()).stalls.get("audit")

    await log.append(KEY, say("next"))
    assert f"Cannot write the audit in {folder}" in await eventually(stall)
    await eventually(lambda: (folder / "00000001.jsonl").read_bytes() == before["00000001.jsonl"])

    resource.prlimit(sink.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await caught_up(log, "audit")
    assert seqs(folder) == {KEY: [0, 1, 2]}
    assert verify(folder).ok


async def test_lines_that_failed_to_sync_are_written_again(deployment, log, folder, monkeypatch):
    file, unsynced = folder / "00000001.jsonl", []

    def fail_once(_):
        monkeypatch.setattr(os, "fsync", fsync)
        unsynced.append(file.read_bytes().splitlines()[-1])
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    fsync = os.fsync
    await fill(log)
    async with deployment.running(consume_audit):
        await caught_up(log, "audit")
        monkeypatch.setattr(os, "fsync", fail_once)
        await log.append(KEY, say("next"))
        await caught_up(log, "audit")

    assert b"next" in unsynced[0]
    assert unsynced[0] not in file.read_bytes()
    assert seqs(folder) == {KEY: list(range(7))}
    assert verify(folder).ok


async def test_a_cancelled_sink_keeps_its_lock_until_its_write_ends(log, folder, monkeypatch):
    syncing, release = threading.Event(), threading.Event()
    sink = asyncio.create_task(consume_audit(log))
    await fill(log)
    await caught_up(log, "audit")
    monkeypatch.setattr(os, "fsync", lambda _: (syncing.set(), release.wait(20)))
    await log.append(KEY, say("next"))
    await eventually(syncing.is_set)
    sink.cancel()

    async def has_left():
        return (await log.status()).workers["audit"] == 0

    await eventually(has_left)
    descriptor = os.open(folder, os.O_RDONLY)
    with pytest.raises(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    release.set()
    await asyncio.wait([sink])
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(descriptor)


async def test_a_second_sink_stands_by_while_the_first_is_paused(deployment, log, folder):
    await fill(log)
    first = start_sink(deployment)
    await caught_up(log, "audit")
    second = start_sink(deployment, stderr=subprocess.PIPE)
    assert b"stands by" in await anyio.to_thread.run_sync(second.stderr.readline)

    async def lease_has_lapsed():
        return (await log.status()).workers["audit"] == 0

    first.send_signal(signal.SIGSTOP)
    await log.append(KEY, say("while paused"))
    await eventually(lease_has_lapsed)
    assert seqs(folder) == {KEY: list(range(6))}
    first.send_signal(signal.SIGCONT)
    await caught_up(log, "audit")

    first.kill()
    await log.append(KEY, say("after the kill"))
    await caught_up(log, "audit")
    assert seqs(folder) == {KEY: list(range(8))}
    assert verify(folder).ok


@pytest.mark.on(bus="standalone")
async def test_a_sink_that_takes_over_in_an_outage_waits_it_out(deployment, log, folder):
    await fill(log)
    first = start_sink(deployment)
    await caught_up(log, "audit")
    second = start_sink(deployment, stderr=subprocess.PIPE)
    assert b"stands by" in await anyio.to_thread.run_sync(second.stderr.readline)
    deployment.redis.kill()
    first.kill()
    assert b"keeps trying" in await anyio.to_thread.run_sync(second.stderr.readline)
    deployment.redis.start()
    await log.append(KEY, say("after the outage"))
    await caught_up(log, "audit")
    assert seqs(folder) == {KEY: list(range(7))}


def drop_last_line(folder):
    file = folder / "00000001.jsonl"
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))


def drop_last_line_and_checkpoint(folder):
    drop_last_line(folder)
    (folder / "checkpoint.json").unlink()


@pytest.mark.parametrize("harm", [drop_last_line, drop_last_line_and_checkpoint, shutil.rmtree])
@pytest.mark.parametrize("running", [False, True], ids=["stopped", "running"])
async def test_a_loss_is_made_good_and_stays_on_record(deployment, log, folder, harm, running):
    await fill(log)
    async with deployment.running(consume_audit):
        await caught_up(log, "audit")
        if running:
            harm(folder)
            await log.append(KEY, say("next"))
            await caught_up(log, "audit")
    if not running:
        harm(folder)
        await log.append(KEY, say("next"))
        await audit(deployment, log)

    assert seqs(folder) == {KEY: list(range(7))}
    report = verify(folder)
    assert (report.ok, report.records, causes(folder)) == (False, 7, ["lost"])

    [loss] = acknowledge(folder, deployment.directory / "audit.key", "The disk was replaced.")
    report = verify(folder)
    assert (report.ok, [each.line for each in report.losses]) == (True, [loss.line])
    assert report.losses[0].acknowledgement.reason == "The disk was replaced."


async def test_the_key_is_private_lasts_and_lies_outside_the_audit(deployment, log, folder):
    await fill(log)
    await audit(deployment, log)
    first = latest_checkpoint(folder)
    await log.append(KEY, say("next"))
    await audit(deployment, log)

    assert (deployment.directory / "audit.key").stat().st_mode & 0o777 == 0o600
    assert not any(b"PRIVATE" in data for data in contents(folder).values())
    report = verify(folder, checkpoints=[first])
    assert (report.ok, report.key_trusted, report.checkpoint.line) == (True, True, first.line + 1)


async def test_the_sink_signs_no_line_that_was_added_behind_its_back(deployment, log, folder):
    await fill(log)
    await audit(deployment, log)
    checkpoint, last = latest_checkpoint(folder), list(read_audit(folder))[-1]
    chain = Chain({last["partition"]: last["position"]})
    chain.number, chain.hash = checkpoint.line, checkpoint.hash.encode()
    with (folder / "00000001.jsonl").open("ab") as file:
        file.write(chain.add_record(last["partition"], last["position"] + 1, b'"forged"'))
    await log.append(KEY, say("next"))
    await audit(deployment, log)

    assert b"forged" not in contents(folder)["00000001.jsonl"]
    assert seqs(folder) == {KEY: list(range(7))}
    assert verify(folder, keys=[checkpoint.key]).ok


async def test_a_checkpoint_of_another_key_is_a_loss(deployment, log, folder):
    await fill(log)
    await audit(deployment, log)
    (deployment.directory / "audit.key").unlink()
    await audit(deployment, log)
    assert causes(folder) == ["lost"]


async def test_a_key_file_that_is_no_key_is_refused_and_kept(
    deployment, log, monkeypatch, tmp_path
):
    (file := tmp_path / "mine.pem").write_text("not a key")
    monkeypatch.setenv("TURNLOG_AUDIT_KEY", str(file))
    with pytest.raises(Misconfigured, match="not an Ed25519 private key"):
        await consume_audit(log)
    assert file.read_text() == "not a key"


async def test_an_edit_does_not_stop_the_sink_and_is_not_covered_up(deployment, log, folder):
    await fill(log)
    await audit(deployment, log)
    file = folder / "00000001.jsonl"
    file.write_bytes(file.read_bytes().replace(b'"text":"2"', b'"text":"9"'))
    await log.append(KEY, say("next"))
    await audit(deployment, log)

    assert seqs(folder) == {KEY: list(range(7))}
    assert [(each.line, each.cause) for each in verify(folder).problems] == [(5, "edited")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"deployment":"', b'"deployment":"f', "another deployment"),
        (b'"format":1', b'"format":2', "Upgrade turnlog"),
        (b'"position":6,', b'"position":7,', "ahead of history"),
        (b"\n", b"\r\n", "does not start with an audit header"),
    ],
)
async def test_files_that_do_not_fit_are_refused(deployment, log, folder, old, new, message):
    await fill(log)
    await audit(deployment, log)
    file = folder / "00000001.jsonl"
    file.write_bytes(file.read_bytes().replace(old, new) + b'{"hash":"torn')
    before = contents(folder)

    with pytest.raises(Misconfigured, match=message):
        await consume_audit(log)
    assert contents(folder) == before


def stored_sessions(deployment):
    return {name for (name,) in deployment.sql("SELECT session FROM turnlog_sessions")}


async def test_a_deleted_session_keeps_its_rows_until_it_is_audited(deployment, log, folder):
    await audit(deployment, log)
    await fill(log)
    await log.delete(KEY)
    await caught_up(log)
    with redis.Redis.from_url(deployment.redis.url) as server:
        # Each round of tidying trims and then purges, so two trims enclose a purge.
        for n in range(2):
            await fill(log, SessionKey("shop", "ann", f"live{n}"))
            await eventually(lambda: not sum(map(server.xlen, server.keys("turnlog:*:log"))))
    assert stored_sessions(deployment) == {"s1", "live0", "live1"}

    await audit(deployment, log)
    assert seqs(folder)[KEY] == [0, 1, 2, 3, 4, 5, 5]
    assert verify(folder).skipped == 0
    await eventually(lambda: stored_sessions(deployment) == {"live0", "live1"})


async def test_what_was_purged_before_the_first_start_is_chained_as_gaps(deployment, log, folder):
    gone = SessionKey("shop", "ann", "gone")
    await fill(log, gone, events=2)
    await fill(log, events=1)
    await log.delete(gone)
    await caught_up(log)
    await eventually(lambda: stored_sessions(deployment) == {"s1"})
    await audit(deployment, log)
    await log.append(KEY, say("next"))
    await audit(deployment, log)

    gaps = [(line["after"], line["upto"]) for line in read_audit(folder) if line["type"] == "gap"]
    assert gaps == [(0, 3), (5, 6)]
    report = verify(folder)
    assert (report.ok, report.records, report.skipped) == (True, 3, 4)


async def test_verify_passes_while_the_sink_is_writing(deployment, log, folder):
    async def talk():
        for _ in range(60):
            await log.append_many(KEY, [say("x" * 20_000) for _ in range(5)])
        await caught_up(log, "audit")

    await log.create(KEY)
    start_sink(deployment, file_bytes=500_000)
    await caught_up(log, "audit")
    talking, counts = asyncio.create_task(talk()), set()
    while not talking.done():
        report = await anyio.to_thread.run_sync(verify, folder)
        assert report.problems == []
        counts.add(report.records)
    await talking
    assert len(counts) > 1
