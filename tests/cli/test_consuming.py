"""`consume MODULE:NAME`, `consumers` and `dead-letters`, and the examples and docs on them."""

import re
import sys
from pathlib import Path

import pytest

from support.consumers import NAME, Spy, failing_on, fill, key_of, running
from support.deployment import caught_up
from support.events import say
from support.waiting import eventually
from turnlog.bus.keys import partition_keys
from turnlog.consumers import erase, list_parked, move_consumer
from turnlog.schema import Event, EventActions, Timestamp, Usage

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("consume sessions", "Choose session, audit"),
        ("consume json:dumps", "It is no consumer"),
        ("consume session --start first", "for `consume webhook`"),
        ("consume webhook", "--url"),
        ("consumers move mine", "--to WHEN"),
        ("consumers move nobody --to first", "no consumer 'nobody', only session"),
        ("dead-letters drop", "Say what to drop"),
    ],
)
async def test_bad_input_is_explained_and_changes_nothing(bare_log, cli, args, message):
    assert message in (await cli.run(*args.split(), code=2)).err
    assert (await bare_log.status()).lag == {"session": 0}


async def test_consumers_are_listed_moved_and_removed(log, cli, deployment):
    await fill(log, ann="ab")
    async with running(deployment, Spy()):
        await caught_up(log, NAME)
    mine, _ = (await cli.run("consumers", "move", NAME, "--to", "first", "--json")).json
    assert mine.pop("lag_seconds") > 0
    assert mine == {"name": NAME, "workers": 0, "lag": 3, "parked": 0, "stall": None}
    listed = (await cli.run("consumers")).out
    assert re.search(r"mine +not running, 3 records behind \([\d.]+ s\)", listed)
    assert "turnlog consumers remove mine" in listed
    assert NAME not in (await cli.run("consumers", "remove", NAME)).out


async def test_the_session_consumers_lag_has_an_age(bare_log):
    async def age():
        return (await bare_log.status()).lag_seconds["session"]

    assert await age() == 0
    await fill(bare_log, ann="a")
    first = await eventually(age)

    async def older():
        return await age() > first

    await eventually(older)


async def test_dead_letters_of_both_kinds_are_listed_retried_and_dropped(log, cli, deployment):
    await fill(log, ann=["\x1b[2J", "b"], bob=["poison", "d"])
    await caught_up(log)
    deployment.redis.client.xadd(partition_keys(0).log, {"junk": "x"})
    await eventually(log.dead_letters)
    async with running(deployment, Spy(failing_on("\x1b[2J", "poison")), attempts=1):
        await caught_up(log, NAME)
    shown = (await cli.run("dead-letters")).out
    assert "seq 1 of shop/ann/s1" in shown and "ValueError: cannot take" in shown
    assert "\x1b" not in shown
    assert "2 sessions parked" in (await cli.run("status")).out

    junk, *parked = (await cli.run("dead-letters", "--json")).json
    [bobs] = [letter["id"] for letter in parked if letter["key"][1] == "bob"]
    assert "Dropped 2" in (await cli.run("dead-letters", "drop", junk["id"], bobs)).out
    assert (await cli.run("dead-letters", "retry", NAME, "--json")).json == {"count": 1}
    async with running(deployment, spy := Spy()):
        await caught_up(log, NAME)
    assert spy.seqs == {"ann": [1, 2], "bob": [2]}
    assert await list_parked(log) == await log.dead_letters() == []


async def test_the_docs_consumer_runs_as_a_command_and_in_a_program(log, cli):
    module, program = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/consumers.md").read_text(), re.S
    )[:2]
    (cli.folder / "mine.py").write_text(module)
    await fill(log, ann=["Hello"])
    command = await cli.start("consume", "mine:printer").prints("shop/ann/s1 1 Hello")
    await caught_up(log, "printer")
    assert ((await command.stop()).code, command.err) == (0, "")
    await log.append(key_of("ann"), say("Again"))
    again = await cli.start("-c", program, program=[sys.executable]).prints("2 Again")
    assert "Hello" not in again.out


async def report(cli, example):
    return (await cli.run(ROOT / "examples" / example, program=[sys.executable])).out.splitlines()


async def test_token_use_is_right_though_records_are_forked_and_come_twice(log, cli):
    def call(day, **counts):
        time = Timestamp.of(f"2026-06-{day}T23:59:59Z")
        return Event(author="agent", timestamp=time, usage_metadata=Usage(**counts))

    await fill(log, ann="a", bob="b")
    await log.append_many(key_of("ann"), [call(day, total_token_count=600) for day in (10, 10, 11)])
    await log.append(key_of("bob"), call(10, prompt_token_count=5, candidates_token_count=2))
    await log.fork(key_of("bob"), "copy")
    cli.start("consume", f"{ROOT}/examples/token_use.py:count")
    await caught_up(log, "token-use", timeout=60)
    await move_consumer(log, "token-use", "1700000000")
    await caught_up(log, "token-use")
    assert await report(cli, "token_use.py") == [
        "2026-06-10  'shop'  'ann'  1,200",
        "2026-06-10  'shop'  'bob'  7",
        "2026-06-11  'shop'  'ann'  600",
    ]
    await erase(log, "shop", "ann")
    await caught_up(log, "token-use")
    assert await report(cli, "token_use.py") == ["2026-06-10  'shop'  'bob'  7"]


async def test_the_inbox_holds_the_escalations_that_are_still_open(log, cli):
    await cli.start("consume", f"{ROOT}/examples/escalations.py:inbox").prints("is running")
    await fill(log, ann="a", bob="b", cat="c", dan="d")
    for user in ("ann", "bob", "cat", "dan"):
        escalation = say("Needs a person").replace(actions=EventActions(escalate=True))
        await log.append_many(key_of(user), [escalation, say("Please hold")])
    await log.append(key_of("bob"), Event.message("support", "Refunded"))
    await log.delete(key_of("cat"))
    await caught_up(log, "escalations", timeout=60)
    await erase(log, "shop", "dan")
    await caught_up(log, "escalations")
    [line] = await report(cli, "escalations.py")
    assert line.endswith("'shop/ann/s1'  'Needs a person'")
