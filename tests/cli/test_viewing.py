"""`sessions`, `show` and `tail`, and how any command fails."""

import os
import pty
import signal
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from support.servers import HOST, free_port
from support.waiting import eventually
from turnlog.schema import Event, EventActions, SessionKey

KEY = SessionKey("shop", "ann", "s1")
IDS = ("shop", "ann", "s1")


async def fill(log, count, key=KEY):
    await log.create(key, state={"plan": "free"})
    events = [Event.message("user", f"message {n}.", state_delta={"n": n}) for n in range(count)]
    await log.append_many(key, events)


async def test_show_gives_programs_the_seq_state_events_and_artifacts(log, cli):
    await fill(log, 1200)
    await log.append(KEY, Event(author="bot", actions=EventActions(artifact_delta={"a.csv": 3})))

    whole = (await cli.run("show", *IDS, "--json")).json
    assert (whole["seq"], whole["artifacts"]) == (1201, {"a.csv": 3})
    assert whole["state"] == {"plan": "free", "n": 1199}
    assert [event["id"] for event in whole["events"]] == [e.id for e in (await log.get(KEY)).events]
    for last, events in ((0, []), (2, whole["events"][-2:])):
        assert (await cli.run("show", *IDS, "--json", "--last", last)).json == whole | {
            "events": events
        }


async def test_show_gives_people_the_last_events_and_the_whole_state(log, cli):
    await fill(log, 5)
    shown = (await cli.run("show", *IDS, "--last", 2)).out
    assert "5 events, the first 3 left out" in shown
    assert "message 2." not in shown and "    4  message 3." in shown
    assert shown.endswith('State\n  n = 4\n  plan = "free"\n')


async def test_sessions_lists_every_page_and_filters(log, cli):
    keys = [SessionKey("shop", "ann", f"s{n:03}") for n in range(520)]
    for key in (*keys, SessionKey("shop", "bo", "x"), SessionKey("zoo", "ann", "y")):
        await log.create(key)

    listed = (await cli.run("sessions", "shop", "ann", "--json")).json
    assert [SessionKey(*each["key"]) for each in listed] == keys
    table = (await cli.run("sessions", "shop")).out.splitlines()
    assert (len(table), table[-1].split()[:4]) == (522, ["shop", "bo", "x", "0"])
    assert (await cli.run("sessions", "none", "--json")).json == []
    assert "No sessions of shop/nobody." in (await cli.run("sessions", "shop", "nobody")).err


async def test_ids_and_text_reach_a_terminal_as_text(log, cli):
    text = "[bold]{0}\x1b]0;title\x07\x9b2J"
    await log.create(key := SessionKey(text, text, text))
    await log.append(key, Event.message(text, text))
    for args in (["sessions"], ["show", text, text, text], ["show", text, text, text, "--json"]):
        screen, terminal = pty.openpty()
        await cli.run(*args, stdout=terminal, env={"TERM": "xterm", "NO_COLOR": ""})
        os.close(terminal)
        shown = os.read(screen, 65536).decode()
        os.close(screen)
        assert "[bold]{0}\\u001b]0;title\\u0007\\u009b2J" in shown
        assert not any(each in shown for each in ("\x1b]", "\x07", "\x9b"))
        assert ("\x1b[" in shown) == ("--json" not in args)


async def test_a_terminal_without_unicode_gets_text_and_programs_still_get_utf_8(log, cli):
    await log.create(KEY, state={"city": "부산"})
    env = {"PYTHONIOENCODING": "ascii"}
    assert 'city = "??"' in (await cli.run("show", *IDS, env=env)).out
    assert (await cli.run("show", *IDS, "--json", env=env)).json["state"] == {"city": "부산"}


async def test_tail_shows_recent_events_and_then_streams_an_answer_once(log, cli):
    await fill(log, 5)
    tail = await cli.start("tail", *IDS, "--last", 2).prints("message 4.")
    await log.stream(KEY, Event.message("bot", "Good ", partial=True))
    await tail.prints("Good ")
    await log.append(KEY, Event.message("bot", "Good morning"))
    await tail.prints("Good morning\n")

    assert (await tail.stop(signal.SIGINT)).code == 0
    assert "message 2." not in tail.out and "message 3." in tail.out
    assert tail.out.count("Good") == 1


async def test_tail_waits_for_a_session_and_ends_when_it_is_deleted(log, cli):
    tail = await cli.start("tail", *IDS, "--json").prints("Waiting for it")
    await log.create(SessionKey("shop", "ann", "other"))
    await fill(log, 2)
    await eventually(lambda: len(tail.json_lines) == 3)
    await log.delete(KEY)

    assert (await tail.ends()).code == 0
    assert [frame["kind"] for frame in tail.json_lines] == ["created", "event", "event", "deleted"]


async def test_a_wide_tail_labels_its_sessions_and_leaves_out_others(log, cli):
    tail = await cli.start("tail", "shop").prints("Watching")
    await fill(log, 1, SessionKey("zoo", "ann", "s1"))
    await fill(log, 1, SessionKey("shop", "bo", "s2"))
    await fill(log, 1)
    await log.stream(KEY, Event.message("bot", "Unfinished", partial=True))
    await tail.prints("Unfinished")

    labels = [line.split()[0] for line in tail.out.splitlines() if "message 0." in line]
    assert sorted(labels) == ["shop/ann/s1", "shop/bo/s2"]


async def test_tail_outlasts_a_restart_of_redis(log, cli, redis_server):
    await fill(log, 1)
    tail = await cli.start("tail", *IDS).prints("message 0.")
    redis_server.restart()
    await log.append(KEY, Event.message("user", "Back again"))
    await tail.prints("Back again")
    assert tail.out.count("message 0.") == 1


@pytest.mark.parametrize("args", [["show"], ["show", "--json"], ["tail", "--last", 5000]])
async def test_a_closed_pipe_ends_a_command_quietly(log, cli, args):
    await fill(log, 5000)
    command = cli.start(*args, *IDS, stdout=subprocess.PIPE)
    command.process.stdout.read(1)
    command.process.stdout.close()
    assert ((await command.ends()).code, command.err) == (141, "")


async def test_tail_stops_on_a_signal_though_its_reader_has_stalled(log, cli):
    await fill(log, 5000)
    tail = cli.start("tail", *IDS, "--last", 5000, "--json", stdout=subprocess.PIPE)
    tail.process.stdout.read(1)
    assert ((await tail.stop()).code, tail.err) == (0, "")


async def test_ctrl_c_ends_a_waiting_command_quietly(shell):
    with socket.create_server((HOST, 0)) as silent:
        silent.settimeout(30)
        command = shell.start("sessions", "--bus", f"redis://{HOST}:{silent.getsockname()[1]}")
        with silent.accept()[0]:
            assert ((await command.stop(signal.SIGINT)).code, command.err) == (130, "")


@pytest.mark.parametrize(
    ("args", "code", "advice"),
    [
        (["show", *IDS], 1, "`turnlog sessions` lists"),
        (["show", "..", "ann", "s1"], 2, "app id cannot be"),
        (["tail", ""], 2, "app id must be"),
        (["show", *IDS, "--last", -1], 2, "--last"),
        (["sessions", "--bus", "http://x"], 2, "not a Redis URL"),
    ],
)
async def test_a_mistake_gets_advice_and_an_exit_code_and_no_output(cli, args, code, advice):
    command = await cli.run(*args, "--json", code=code)
    assert advice in command.err and command.out == ""


async def test_an_absent_server_is_named_without_its_password(shell):
    assert "turnlog up" in (await shell.run("tail", code=3)).err
    address = f"{HOST}:{free_port()}"
    command = await shell.run("status", "--bus", f"redis://:hunter2@{address}", code=3)
    assert address in command.err and "hunter2" not in command.err
    assert not (shell.folder / ".turnlog").exists()


async def test_help_and_show_load_no_web_or_installer_code(log, cli):
    await fill(log, 1)
    python = (sys.executable, "-X", "importtime", "-m", "turnlog.cli")
    for args in (["--help"], ["show", *IDS]):
        report = (await cli.run(*args, program=python)).err
        loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
        assert "typer" in loaded
        assert loaded & {"starlette", "uvicorn", "rattler", "rich", "google.adk"} == set()


async def test_the_version_is_the_package_s(shell):
    assert (await shell.run("--version")).out == f"turnlog {version('turnlog')}\n"
