"""`rebuild`: the stored state against the fold of the log."""

import anyio
import pytest

from support.deployment import caught_up
from support.events import KEY, say, setting
from turnlog.schema import EventActions, SessionKey, Unavailable
from turnlog.schema.head import PAGE_RECORDS
from turnlog.sessions import Difference

STATE = {"plan": "pro", "n": 1, "user:tier": "gold", "app:sale": True}

DAMAGE = {
    ("UPDATE turnlog_state SET value = ? WHERE key = ?", b'"free"', b"plan"): [
        Difference("state", "shop", "ann", "s1", "plan", '"free"', '"pro"')
    ],
    ("UPDATE turnlog_state SET version = 999 WHERE key = ?", b"n"): [
        Difference("state", "shop", "ann", "s1", "n", "1", "1")
    ],
    ("DELETE FROM turnlog_state WHERE scope = 'artifact'",): [
        Difference("artifact", "shop", "ann", "s1", "report", None, "3")
    ],
    ("UPDATE turnlog_state SET value = ? WHERE scope = 'user'", b"\xff{"): [
        Difference("state", "shop", "ann", "", "user:tier", "\\xff{", '"gold"')
    ],
    ("UPDATE turnlog_state SET app = 'blog' WHERE scope = 'app'",): [
        Difference("state", "blog", "", "", "app:sale", "true", None),
        Difference("state", "shop", "", "", "app:sale", None, "true"),
    ],
    ("DELETE FROM turnlog_shared_writes WHERE value = ?", b'"silver"'): [
        Difference("past", "shop", "ann", "s1", "user:tier", None, '"silver"')
    ],
}


async def filled(log):
    await log.create(KEY, state={"plan": "free", "user:tier": "silver"})
    actions = EventActions(state_delta=STATE, artifact_delta={"report": 3})
    await log.append_many(KEY, [say("One"), say("Two").replace(actions=actions)])
    await log.submit(KEY, "Go")
    await caught_up(log)


async def test_each_kind_of_damage_is_reported_and_then_repaired(log, deployment):
    await filled(log)
    for statement, differences in DAMAGE.items():
        deployment.sql(*statement)
        for check in (True, True, False):
            result = await log.rebuild(check=check)
            assert result.differences == differences
            assert result.repaired == (0 if check else len(differences))
        result = await log.rebuild(check=True)
        assert (result.sessions, result.events, result.found) == (1, 2, 0)
    session = await log.get(KEY)
    assert (session.state, session.artifacts) == (STATE, {"report": 3})


@pytest.mark.on(history=["sqlite", "postgres"])
async def test_damaged_runs_are_reported_and_then_repaired(log, deployment):
    await filled(log)
    runs = deployment.sql("SELECT * FROM turnlog_runs")
    for statement, count in [
        ("UPDATE turnlog_runs SET status = 'done'", 1),
        ("UPDATE turnlog_runs SET id = 'other'", 2),
        ("DELETE FROM turnlog_runs", 1),
    ]:
        deployment.sql(statement)
        for check in (True, False):
            result = await log.rebuild(check=check)
            assert [each.about for each in result.differences] == ["run"] * count
        assert deployment.sql("SELECT * FROM turnlog_runs") == runs


async def test_a_log_that_lacks_a_record_is_reported_and_its_state_kept(log, deployment):
    await filled(log)
    for statement in (
        ("DELETE FROM turnlog_records WHERE seq = 2",),
        ("UPDATE turnlog_records SET data = ? WHERE seq = 1", b"{"),
        ("DELETE FROM turnlog_records WHERE seq = 1",),
    ):
        deployment.sql(*statement)
        result = await log.rebuild()
        assert ([each.about for each in result.differences], result.repaired) == (["log"], 0)
        assert (await log.get(KEY, num_recent_events=0)).state == STATE


async def test_a_session_that_lacks_its_last_record_fails_to_load(log, deployment):
    await filled(log)
    deployment.sql("DELETE FROM turnlog_records WHERE seq = 2")
    for at in (None, 2):
        with pytest.raises(Unavailable, match="rebuild --check"):
            await log.get(KEY, at=at)


async def test_a_rebuild_among_writers_finds_only_real_damage_and_loses_no_write(log, deployment):
    keys = [SessionKey("shop", f"user{n % 3}", f"s{n}") for n in range(6)]
    for key in keys:
        await log.create(key, state={"plan": "free"})
    await log.append_many(keys[0], [say("Filler") for _ in range(PAGE_RECORDS + 1)])
    await caught_up(log)
    written, stop = dict.fromkeys(keys, 0), anyio.Event()

    async def write(key):
        while not stop.is_set():
            written[key] += 1
            await log.append(key, setting(dict.fromkeys(["n", "user:n", "app:n"], written[key])))

    async with anyio.create_task_group() as writers:
        for key in keys:
            writers.start_soon(write, key)
        for _ in range(4):
            assert (await log.rebuild(check=True)).differences == []
            await anyio.to_thread.run_sync(deployment.sql, "DELETE FROM turnlog_state")
            assert (await log.rebuild()).repaired >= len(keys)
        stop.set()
    await caught_up(log)
    assert (await log.rebuild(check=True)).differences == []
    await (await log.connections.client()).link.bus.server.command("FLUSHALL")
    for key in keys:
        state = (await log.get(key, num_recent_events=0)).state
        assert (state["plan"], state["n"]) == ("free", written[key])
