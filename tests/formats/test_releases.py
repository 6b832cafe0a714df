"""This version opens what each release stored, reads it rightly, and goes on from it."""

import pytest

from formats import stored
from formats.write import CALL, CHAT, DELETED, ERASED, FORK, HELLO, UNAPPLIED
from support.deployment import caught_up
from support.waiting import eventually
from turnlog.consumers import consume_audit, erasures
from turnlog.consumers.audit import load_checkpoints, read_audit, verify
from turnlog.schema import Event, SessionKey, adk_event

pytestmark = pytest.mark.on(history="sqlite", bus="standalone")

SHARED = {"app:sale": True, "user:tier": "gold"}


@pytest.fixture(params=stored.RELEASES, ids=lambda release: release.name)
def release(request, deployment):
    stored.restore(request.param, deployment)
    return request.param


def verified(folder, release):
    checkpoints = load_checkpoints(release / "audit" / "checkpoint.json")
    report = verify(folder, keys=[stored.PUBLIC_KEY], checkpoints=checkpoints)
    assert report.ok, report.problems
    return report


def audited_seqs(folder, key):
    records = [line["record"] for line in read_audit(folder) if "record" in line]
    return [r["seq"] for r in records if SessionKey(*r["key"]) == key and r["kind"] == "event"]


async def check_all_is_there(log):
    assert [each.key for each in await log.list()] == [UNAPPLIED, CHAT, FORK]
    chat = await log.get(CHAT)
    assert (chat.seq, chat.state) == (5, {**SHARED, "app:n": 7, "step": 2})
    assert [event.text for event in chat.conversation()] == [HELLO.text, "", "Monday"]
    assert (await log.get(UNAPPLIED)).state == {"app:sale": True, "app:n": 7, "user:tier": "new"}
    assert [(run.id, run.message.text) for run in await log.open_runs(CHAT)] == [
        ("open", "And the vase?")
    ]


def test_there_is_a_release_to_open():
    assert stored.RELEASES


async def test_history_alone_gives_sessions_their_past_and_their_repeats(release, deployment):
    deployment.redis.client.flushall()
    async with deployment.connect() as log:
        assert [each.key for each in await log.list()] == [CHAT, FORK]
        chat = await log.get(CHAT)
        assert (chat.state, chat.artifacts) == ({**SHARED, "step": 1}, {"bill.pdf": 2})
        assert chat.events[0] == HELLO
        call = adk_event(chat.events[1])
        assert all(call[field] == CALL[field] for field in CALL.keys() - {"actions"})
        assert (await log.get(CHAT, at=1)).state == {"app:sale": True, "step": 0}
        assert (await log.get(CHAT, at=3)).state == {**SHARED, "step": 1, "slip": None}
        assert (await log.blame(CHAT))["user:tier"].event_id == "call"
        origin = await log.forked_from(FORK)
        assert (origin.seq, (await log.get(FORK)).events) == (1, [HELLO])
        assert (await log.run(CHAT, "ended")).status == "cancelled"
        assert len(await erasures(log)) == 1
        assert (await log.append(CHAT, HELLO)).seq == 1
        assert (await log.append(CHAT, Event.message("user", "More"))).seq == 5


async def test_what_only_redis_held_is_read_and_then_stored(release, deployment):
    async with deployment.connect() as log:
        await check_all_is_there(log)
        assert (await log.append(CHAT, HELLO)).seq == 1
        async with log.follow(CHAT) as feed:
            while (record := await anext(feed)).kind != "chunk":
                pass
            assert [record.event.text, (await anext(feed)).event.text] == ["It ", "is"]
        async with deployment.consuming():
            await caught_up(log)
        assert await log.dead_letters() == []
    deployment.redis.client.flushall()
    async with deployment.connect() as log:
        await check_all_is_there(log)
        differences = []
        await log.rebuild(check=True, found=differences.append)
        assert differences == []


async def test_the_audit_verifies_and_a_sink_goes_on_from_it(release, deployment):
    folder = deployment.directory / "audit"
    before = verified(folder, release)
    assert before.erased >= 2
    seqs = [audited_seqs(folder, key) for key in (CHAT, DELETED, ERASED)]
    assert seqs == [[1, 2, 3, 4], [1], []]
    async with deployment.consuming(), deployment.running(consume_audit):
        await eventually(lambda: audited_seqs(folder, CHAT) == [1, 2, 3, 4, 5])
    after = verified(folder, release)
    assert (after.losses, after.erased) == ([], before.erased)
