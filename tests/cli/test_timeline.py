"""`show --at`, `blame`, `fork`, `rewind`, `replay` and `rebuild`, and the page about them."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support.deployment import caught_up
from support.events import KEY, say
from turnlog.schema import Event, SessionKey

IDS = ("shop", "ann", "s1")
PAGE = (Path(__file__).parents[2] / "docs" / "time-travel.md").read_text()

CONSUMER = """
from turnlog.consumers import consumer

@consumer("fussy")
async def fussy(record):
    print("saw", record.seq)
    assert record.seq < 2, "too late"
"""


@pytest.fixture
async def session(log):
    await log.create(KEY, state={"plan": "free"})
    upgrade = Event.message("bot\x1b[2J", "Two", invocation_id="i2", state_delta={"plan": "pro"})
    await log.append_many(KEY, [say("One", "i1", n=1), upgrade, say("Three", "i2", seats=5)])
    await caught_up(log)


async def test_the_program_and_the_commands_in_the_docs_run(log, cli):
    program, consumer = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (cli.folder / "program.py").write_text(program)
    (cli.folder / "words.py").write_text(consumer)
    await cli.run("program.py", program=[sys.executable])
    await caught_up(log)
    lines = re.findall(r"^turnlog (.*)", PAGE, re.MULTILINE)
    for running in [cli.start(*shlex.split(line, comments=True)) for line in lines]:
        assert (await running.ends()).code == 0, running.err
        assert running.out
    assert len(lines) >= 8


async def test_people_see_the_past_and_who_wrote_it(session, cli):
    past = (await cli.run("show", *IDS, "--at", 1)).out
    assert ("One" in past, "Two" in past, '"free"' in past) == (True, False, True)
    blame = (await cli.run("blame", *IDS)).out
    assert "event 2 by bot\\u001b[2J in the invocation i2" in blame


async def test_programs_fork_rewind_and_look_back(session, cli, log):
    fork = (await cli.run("fork", *IDS, "copy", "--at", 2, "--json")).json
    copy = (await cli.run("show", "shop", "ann", "copy", "--at", 1, "--json")).json
    assert fork["forked_from"] == copy["forked_from"] == {"session": "s1", "seq": 2}
    assert (copy["seq"], copy["state"], len(copy["events"])) == (1, {"plan": "free", "n": 1}, 1)
    assert (await cli.run("rewind", *IDS, "--before", "i2", "--json")).json["seq"] == 4
    origins = (await cli.run("blame", *IDS, "--json")).json
    assert {key: origin["seq"] for key, origin in origins.items()} == {"n": 1, "plan": 4}


async def test_a_replay_prints_frames_or_stops_where_a_consumer_fails(session, cli):
    frames = (await cli.run("replay", "shop", "--json", "--speed", 100)).json_lines
    assert [(frame["kind"], frame["seq"]) for frame in frames[:2]] == [("created", 0), ("event", 1)]
    assert len(frames) == 4
    (cli.folder / "fussy.py").write_text(CONSUMER)
    failed = await cli.run("replay", "--to", "fussy:fussy", code=1)
    assert failed.out == "saw 1\nsaw 2\n"
    assert "fussy failed on seq 2 of shop/ann/s1. AssertionError: too late" in failed.err


async def test_a_check_fails_until_the_state_is_rebuilt(session, cli, deployment):
    deployment.sql("UPDATE turnlog_state SET value = ? WHERE key = ?", b'"gold"', b"plan")
    checked = await cli.run("rebuild", "--check", code=1)
    assert 'shop/ann/s1: plan is stored as "gold"; the log says "pro"' in checked.out
    rebuilt = (await cli.run("rebuild", "--json")).json
    assert (rebuilt["events"], rebuilt["repaired"], len(rebuilt["differences"])) == (3, 1, 1)
    assert (await cli.run("rebuild", "--check", "--json")).json["differences"] == []


async def test_bad_input_is_named_and_changes_nothing(session, cli, log):
    await log.create(SessionKey("shop", "ann", "taken"))
    refusals = [
        (cli.start("show", *IDS, "--at", 4), 2, "has no seq 4: it ends at 3"),
        (cli.start("fork", *IDS, "new", "--at", "noon"), 2, "Give a seq, or a time"),
        (cli.start("fork", *IDS, "taken"), 1, "exists already"),
        (cli.start("rewind", *IDS, "--to", 2), 2, "Rewind to 1, or fork at 2"),
        (cli.start("replay", "--to", "nowhere:none"), 2, "Could not load nowhere:none"),
    ]
    for command, code, words in refusals:
        await command.ends()
        assert (command.code, words in command.err, command.out) == (code, True, ""), command.err
    assert [each.seq for each in await log.list()] == [3, 0]
