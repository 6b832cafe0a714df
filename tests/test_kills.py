"""Writers append while consumers and Redis are killed at random."""

import asyncio
import json
import random

import pytest

from support.deployment import caught_up
from support.waiting import eventually
from turnlog.consumers.audit import read_audit, verify
from turnlog.schema import SessionKey

WRITERS = 8
KILLS = 10
SESSIONS = [SessionKey("shop", f"user{n % 6}", f"s{n}") for n in range(12)]

# Appends to sessions that all writers share, and notes each acknowledgement, until its input ends.
WRITER = """
import asyncio, json, random, sys
from turnlog.schema import Event, SessionKey, Unavailable
from turnlog.sessions import connect

name, sessions = sys.argv[1], [SessionKey(*key) for key in json.loads(sys.argv[2])]
choose = random.Random(name)

async def write(log, stop):
    while not stop.done():
        key = choose.choice(sessions)
        delta = {choose.choice(["a", "b", "user:c", "app:d"]): choose.random()}
        events = [Event.message(name, "x", state_delta=delta) for _ in range(choose.randint(1, 3))]
        while True:
            try:
                records = await log.append_many(key, events)
                break
            except Unavailable:
                await asyncio.sleep(0.1)
        print(json.dumps([key.session, [[r.seq, r.event.id] for r in records]]), flush=True)
        await asyncio.sleep(0.02)

async def main():
    stop = asyncio.create_task(asyncio.to_thread(sys.stdin.read))
    log = connect()
    await asyncio.gather(write(log, stop), write(log, stop))

asyncio.run(main())
"""


def read_history(deployment):
    rows = deployment.sql("SELECT data FROM turnlog_records ORDER BY id")
    return [json.loads(data) for (data,) in rows]


def fold(records, key):
    """The state of a session, worked out from the rows with none of turnlog's code."""
    state = {}
    for record in sorted(records, key=lambda each: each.get("app_version", 0)):
        _, user, session = record["key"]
        for name, value in (
            record.get("event", {}).get("actions", {}).get("state_delta", {}).items()
        ):
            shared = name.startswith("app:") or (name.startswith("user:") and user == key.user)
            if shared or session == key.session:
                state[name] = value
    return state


@pytest.mark.parametrize("fsync", [True, False], ids=["redis-fsyncs", "redis-comes-back-empty"])
async def test_nothing_acknowledged_is_lost_doubled_or_reordered(deployment, fsync, tmp_path):
    choose = random.Random(2027)
    async with deployment.consuming(), deployment.connect() as log:
        for key in SESSIONS:
            await log.create(key)

    roles = ["session", "session", "audit"]
    consumers = [deployment.turnlog("consume", role) for role in roles]
    notes = [tmp_path / f"writer{n}.jsonl" for n in range(WRITERS)]
    keys = json.dumps([[key.app, key.user, key.session] for key in SESSIONS])
    writers = []
    for file in notes:
        with file.open("w") as out:
            writers.append(deployment.python("-c", WRITER, file.stem, keys, stdin=-1, stdout=out))

    async def every_writer_gets_on():
        before = [file.stat().st_size for file in notes]
        await eventually(
            lambda: all(f.stat().st_size > n for f, n in zip(notes, before, strict=True)),
            timeout=60,
        )

    victims = [0, 1, 2, "redis", "redis"] * (KILLS // 5)
    for victim in choose.sample(victims, KILLS):
        await every_writer_gets_on()
        await asyncio.sleep(choose.uniform(0, 1))
        if victim == "redis":
            deployment.redis.restart(empty=not fsync)
        else:
            assert consumers[victim].poll() is None
            consumers[victim].kill()
            consumers[victim] = deployment.turnlog("consume", roles[victim])
    await every_writer_gets_on()
    for writer in writers:
        writer.stdin.close()
    assert [await asyncio.to_thread(writer.wait) for writer in writers] == [0] * WRITERS

    async with deployment.connect() as log:
        await caught_up(log)
        await caught_up(log, "audit")
        history = read_history(deployment)
        acknowledged = {key.session: [] for key in SESSIONS}
        for line in (line for file in notes for line in file.read_text().splitlines()):
            session, records = json.loads(line)
            acknowledged[session] += records
        for key in SESSIONS:
            own = [r for r in history if r["key"][2] == key.session and r["kind"] == "event"]
            assert [r["seq"] for r in own] == list(range(1, len(own) + 1))
            assert [[r["seq"], r["event"]["id"]] for r in own] == sorted(acknowledged[key.session])
            assert (await log.get(key)).state == fold(history, key)
        assert await log.dead_letters() == []

    report = verify(deployment.directory / "audit")
    assert (report.ok, report.records, report.skipped) == (True, len(history), 0)
    audited = [
        line["record"] for line in read_audit(deployment.directory / "audit") if "record" in line
    ]
    for key in SESSIONS:
        in_audit, in_history = (
            [(r["seq"], r.get("event")) for r in records if r["key"][2] == key.session]
            for records in (audited, history)
        )
        assert in_audit == in_history
    print(f"{len(history):,} records through {KILLS} kills")
