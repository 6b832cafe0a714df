"""`turnlog import` and `turnlog export`, as processes."""

import json
import os
import pty
import signal
from contextlib import suppress
from subprocess import DEVNULL, PIPE

import anyio.to_thread
import pytest

from support.commands import TURNLOG
from support.waiting import eventually
from turnlog.schema import SessionKey

HI = b'{"author": "user", "content": {"parts": [{"text": "hi"}]}}\n'


@pytest.fixture
def turnlog(deployment, tmp_path):
    async def run(*args, input=b""):
        process = deployment.turnlog(*args, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=tmp_path)
        out, err = await anyio.to_thread.run_sync(process.communicate, input)
        return process.returncode, out.decode(), err.decode()

    return run


async def test_import_names_its_defaults_and_export_gives_the_events_back(log, turnlog):
    assert await turnlog("import", "-", "--user", "ann", input=HI) == (
        0,
        "-: imported/ann/stdin: 1 event added\n"
        "  Not named in the file, so by default: app 'imported', session 'stdin'.\n"
        "Added 1 event from 1 file.\n",
        "",
    )
    _, lines, _ = await turnlog("export", "imported", "ann", "stdin")
    assert [json.loads(line)["content"] for line in lines.splitlines()] == [
        json.loads(HI)["content"]
    ]
    _, document, _ = await turnlog("export", "imported", "ann", "stdin", "--format", "adk")
    code, out, _ = await turnlog("import", "-", "--json", input=document.encode())
    [result] = json.loads(out)
    assert (code, result["key"]) == (0, ["imported", "ann", "stdin"])
    assert (result["added"], result["present"]) == (0, 1)


async def test_import_names_a_new_id_and_what_it_did_about_state(log, turnlog, tmp_path):
    event = {"author": "a", "actions": {"stateDelta": {"n": 1, "gone\x1b": 2}}}
    (tmp_path / "a.json").write_text(json.dumps({"id": "s", "events": [json.loads(HI)]}))
    (tmp_path / "b.json").write_text(json.dumps({"id": "s", "events": [event], "state": {"n": 2}}))
    _, out, _ = await turnlog("import", "a.json", "b.json")
    assert f"b.json: {(await log.list())[1].key}: 1 event added" in out
    assert "because 's' holds a different recording" in out
    assert "the values of the file's state: n." in out
    assert "lacks them: gone\\u001b." in out


async def test_a_bad_file_fails_the_command_but_not_the_other_files(log, turnlog, tmp_path):
    (tmp_path / "bad.jsonl").write_bytes(HI + b'{"author": }\n')
    (tmp_path / "good.jsonl").write_bytes(HI)
    code, out, err = await turnlog("import", "bad.jsonl", "good.jsonl")
    assert code == 2
    assert err.startswith("bad.jsonl: Line 2: The JSON is not valid at column 12")
    assert out.endswith("Added 1 event from 1 file; 1 file failed.\n")
    assert [each.key.session for each in await log.list()] == ["good"]


async def test_exporting_a_missing_session_writes_nothing(log, turnlog):
    code, out, err = await turnlog("export", "shop", "ann", "s1", "--format", "adk")
    assert (code, out) == (1, "")
    assert "There is no session shop/ann/s1" in err


async def test_an_import_that_is_killed_completes_on_the_next_run(
    log, turnlog, deployment, tmp_path
):
    (tmp_path / "long.jsonl").write_bytes(HI * 20_000)
    process = deployment.turnlog("import", tmp_path / "long.jsonl", stdout=DEVNULL)
    await eventually(log.list, timeout=60)
    process.kill()
    _, out, _ = await turnlog("import", "long.jsonl", "--json")
    assert json.loads(out)[0]["present"] >= 1000
    key = SessionKey("imported", "user", "long")
    assert (await log.get(key, num_recent_events=0)).seq == 20_000


async def test_a_terminal_shows_a_bar_and_ctrl_c_ends_a_wait_for_input(log, deployment, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(HI)
    screen, terminal = pty.openpty()
    process = deployment.turnlog(
        "import", tmp_path / "a.jsonl", "-", stdin=PIPE, stderr=terminal, env={"TERM": "xterm"}
    )
    os.close(terminal)
    await eventually(log.list)
    process.send_signal(signal.SIGINT)
    assert await anyio.to_thread.run_sync(process.wait, 20) == 130
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as output, suppress(OSError):
        while data := output.read(65536):
            shown += data
    assert b"Importing" in shown
    assert b"Traceback" not in shown


async def test_import_takes_the_path_of_a_google_adk_store(log, turnlog, tmp_path):
    from google.adk.sessions.sqlite_session_service import SqliteSessionService

    service = SqliteSessionService(str(tmp_path / "session.db"))
    for user, id in (("ann", "s1"), ("bo", "..")):
        await service.create_session(app_name="shop", user_id=user, session_id=id)
    code, out, err = await turnlog("import", "session.db")
    assert (code, out) == (2, "session.db: 1 session (1 new), 0 events added, 1 failure.\n")
    assert err.startswith("shop/bo/..: Not imported.")
    code, out, _ = await turnlog("import", "sqlite:///session.db", "--user", "ann", "--json")
    [result] = json.loads(out)
    assert (code, result["sessions"], result["created"]) == (0, 1, 0)
    for more, cause in (("a.json", "a.json is no store"), ("--session=s", "is for files")):
        code, _, err = await turnlog("import", "session.db", more)
        assert (code, cause in err) == (2, True)


async def test_closed_standard_streams_are_taken_for_empty_ones(log, cli, tmp_path):
    (tmp_path / "hi.jsonl").write_bytes(HI)
    closing = ("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *TURNLOG)
    await cli.run("import", "hi.jsonl", program=closing)
    assert [each.seq for each in await log.list()] == [1]


async def test_a_file_name_that_is_no_utf_8_is_reported_as_json(log, turnlog):
    code, out, _ = await turnlog("import", b"caf\xe9.jsonl", "--json")
    assert (code, json.loads(out)[0]["file"]) == (2, "caf\ufffd.jsonl")
