"""`erase`, `prune`, `audit`, `backup` and `restore`, on a real `turnlog up`."""

import asyncio
import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import anyio
import httpx
import pytest

from support.consumers import Spy
from support.deployment import caught_up
from support.events import ask, chunk, say, setting
from support.leftovers import files_with
from support.waiting import eventually
from turnlog.cli.backups import restoring
from turnlog.cli.backups.taking import take_backup
from turnlog.consumers import Consumer, consume
from turnlog.consumers.audit import latest_checkpoint, verify
from turnlog.consumers.erasure import erase, erasures
from turnlog.schema import Conflict, InvalidInput, SessionKey
from turnlog.sessions import Settings, connect

AUDIT_PAGE = Path(__file__).parents[2] / "docs/audit.md"
MARK = "x7secret"
ANN, BOB = SessionKey("shop", "ann", "s1"), SessionKey("shop", "bob", "s1")


@pytest.fixture
def data(shell):
    return shell.folder / ".turnlog"


async def start(shell, *args, **options):
    return await shell.start("up", "--port", 0, "--json", *args, **options).prints("}\n")


async def answering(shell, answer, *args, code):
    (file := shell.folder / "answer").write_text(answer)
    with file.open() as stdin:
        return await shell.run(*args, stdin=stdin, code=code)


async def talk(log, key, word):
    await log.create(key, state={"user:name": word})
    for _ in range(20):
        await log.append_many(key, [ask(word), chunk(word), setting({"last": word})])
    await log.submit(key, word)


async def test_after_erase_no_byte_of_the_data_folder_has_the_marker(shell, data):
    await start(shell, env={"TURNLOG_PARTITIONS": "1"})
    async with connect(directory=data) as log:
        await asyncio.gather(talk(log, ANN, MARK), talk(log, BOB, "bob"))
        await caught_up(log, "audit")
        places = {name.split("/")[0].split("-")[0] for name in files_with(data, MARK)}
        assert places == {"audit", "history.db", "redis"}
        before = await log.get(BOB)

        assert "Pass --yes" in (await shell.run("erase", "shop", "ann", code=2)).err
        declined = await answering(shell, "n\n", "erase", "shop", "ann", code=1)
        assert "with 1 session" in declined.err
        assert (await log.get(ANN)).seq == 40
        erased = (await answering(shell, "y\n", "erase", "shop", "ann", "--json", code=0)).json

        assert files_with(data, MARK) == set()
        assert (erased["pending"], erased["remains"], erased["events"]) == ([], [], 40)
        after = await log.get(BOB)
        assert (after.state, after.events) == (before.state, before.events)
    assert "records has been erased" in (await shell.run("audit", "verify")).out
    assert erased["id"] in (await shell.run("erasures", "shop", "ann")).out


async def test_an_erase_that_is_killed_is_finished_by_the_session_consumer(
    cli, deployment, bare_log
):
    async def stages():
        return [each.stage for each in await erasures(bare_log)]

    async def is_done():
        return await stages() == ["done"]

    await talk(bare_log, ANN, MARK)
    command = cli.start("erase", "shop", "ann", "--yes")
    await eventually(stages, timeout=60)
    await command.stop(signal.SIGKILL)
    async with deployment.consuming():
        await eventually(is_done)
    assert files_with(deployment.directory, MARK) == set()


async def test_ctrl_c_at_the_question_erases_nothing(cli, bare_log):
    command = await cli.start("erase", "shop", "ann", stdin=subprocess.PIPE).prints("[y/N]")
    assert (await command.stop(signal.SIGINT)).code == 130
    assert await erasures(bare_log) == []


async def test_prune_lists_before_it_deletes_and_wants_a_unit(cli, bare_log):
    await bare_log.create(ANN)
    assert "units" in (await cli.run("prune", "--older-than", "30", code=2)).err
    listed = await cli.run("prune", "--older-than", "0.001s", "--dry-run", "--json")
    assert [each["key"] for each in listed.json_lines] == [["shop", "ann", "s1"]]
    assert "Deleted 1 session." in (await cli.run("prune", "--older-than", "0.001s")).out
    assert await bare_log.list() == []


async def test_the_audit_verifies_as_the_docs_say_and_a_loss_can_be_acknowledged(shell, data):
    up = await start(shell)
    async with connect(directory=data) as log:
        await log.create(ANN)
    await up.stop()
    blocks = re.findall(r"```sh\n(.*?)```", AUDIT_PAGE.read_text(), re.DOTALL)
    # The auditor has no private key.
    script = "".join([blocks[1], "export TURNLOG_AUDIT_KEY=absent\n", blocks[2]])
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    checked = await shell.run(script, program=("sh", "-ec"), env=path)
    assert "is whole: 1 record" in checked.out and "own claim" not in checked.out
    other = await shell.run("audit", "verify", "--key", "0" * 64, code=1)
    assert "unsigned. It was signed with another key" in other.out

    shutil.rmtree(data / "audit")
    await (await start(shell)).stop()
    assert "audit acknowledge" in (await shell.run("audit", "verify", code=1)).out
    await shell.run("audit", "acknowledge", "--reason", "Removed by mistake")
    assert "acknowledged: Removed by mistake" in (await shell.run("audit", "verify")).out


async def test_a_backup_under_load_holds_all_that_was_acknowledged_before_it(shell, data):
    async def write():
        while True:
            acknowledged.append((await log.append(ANN, say("more"))).seq)

    acknowledged = [0]
    await start(shell)
    async with connect(directory=data) as log:
        await log.create(ANN, state={"user:n": 1})
        run = await log.submit(ANN, "Hi")
        writing = asyncio.create_task(write())
        await eventually(lambda: len(acknowledged) > 20)
        seq = acknowledged[-1]
        await take_backup(log.settings, shell.folder / "saved")
        writing.cancel()
    assert verify(shell.folder / "saved/audit").ok
    assert stat.S_IMODE((shell.folder / "saved").stat().st_mode) == 0o700

    await shell.run("restore", "saved", "--dir", "new")
    await start(shell, "--dir", "new")
    async with connect(directory=shell.folder / "new") as log:
        session = await log.get(ANN)
        assert (session.seq >= seq, session.state) == (True, {"user:n": 1})
        assert await log.open_runs(ANN) == [run]
        assert (await log.append(ANN, say("next"))).seq == session.seq + 1
        await caught_up(log, "audit")
    assert verify(shell.folder / "new/audit", keys=[latest_checkpoint(data / "audit").key]).ok


async def test_a_backup_has_the_backlog_of_a_session_consumer_that_is_down(cli, bare_log):
    await bare_log.create(ANN, state={"n": MARK})
    await cli.run("backup", "saved")
    assert files_with(cli.folder / "saved", MARK) == {"history.db"}


async def test_a_restore_asks_and_then_takes_a_running_deployment_back(shell, data):
    up = await start(shell)
    async with connect(directory=data) as log:
        await log.create(BOB)
        await talk(log, ANN, MARK)
        await shell.run("backup", "saved")
        await log.append(BOB, say("After the backup"))
        await erase(log, "shop", "ann")
        await caught_up(log, "audit")
        stale, kept = await log.get(BOB), latest_checkpoint(data / "audit")

        assert "replaces the data" in (await shell.run("restore", "saved", code=2)).err
        assert (await log.get(BOB)).seq == 1
        await shell.run("restore", "saved", "--yes")

        # This client was connected all along.
        assert [(each.key, each.seq) for each in await log.list()] == [(BOB, 0)]
        await log.append(BOB, say("In its place"))
        with pytest.raises(Conflict):
            await stale.append(say("On top of what is gone"))
        await caught_up(log, "audit")
        assert [each.stage for each in await erasures(log, "shop", "ann")] == ["done"]
    assert files_with(data, MARK) == set()
    assert httpx.get(f"{up.json['url']}/readyz", trust_env=False).status_code == 200
    report = verify(data / "audit", checkpoints=[kept])
    assert (report.ok, len(report.restores)) == (True, 1)
    assert files_with(data / "audit", "After the backup")


async def test_a_restore_spares_the_audit_of_a_user_who_came_back_and_tells_consumers(shell, data):
    async def run_consumer():
        async with anyio.create_task_group() as tasks:
            await tasks.start(consume, log, Consumer("mine", spy))
            await caught_up(log, "mine")
            tasks.cancel_scope.cancel()

    spy = Spy()
    await start(shell)
    async with connect(directory=data) as log:
        await log.create(ANN, state={"n": MARK})
        await run_consumer()
        await take_backup(log.settings, shell.folder / "saved")
        await log.create(BOB)
        for key in (ANN, BOB):
            await erase(log, key.app, key.user)
        await log.create(ANN, state={"n": "came back"})
        await caught_up(log, "audit")
        await restoring.restore_backup(log.settings, shell.folder / "saved", replace=True)
        await run_consumer()
    assert files_with(data / "audit", "came back") and not files_with(data, MARK)
    assert verify(data / "audit").ok
    assert sorted((r.kind, r.key.user) for r in spy.records) == [
        ("erased", "ann"),
        ("erased", "bob"),
    ]


@pytest.fixture
async def saved(shell, data):
    """A backup of one session, and a stopped deployment that has a second."""
    up = await start(shell)
    async with connect(directory=data) as log:
        await log.create(ANN)
        await caught_up(log, "audit")
        await take_backup(log.settings, shell.folder / "saved")
        await log.create(BOB)
    await up.stop()
    return shell.folder / "saved"


async def test_up_finishes_a_restore_that_died_halfway_over_damaged_files(
    shell, data, saved, monkeypatch
):
    def die(*_):
        raise KeyError

    (data / "history.db").write_bytes(os.urandom(10_000))
    (data / "audit/00000001.jsonl").write_text("damaged\n")
    (data / "audit/notes.txt").touch()
    monkeypatch.setattr(restoring, "_restore_audit", die)
    with pytest.raises(KeyError):
        await restoring.restore_backup(Settings(directory=data), saved, replace=True)

    await start(shell)
    async with connect(directory=data) as log:
        assert [each.key for each in await log.list()] == [ANN]
    assert verify(data / "audit").ok
    assert (data / "audit/notes.txt").exists()
    assert [path.name for path in data.glob("restore.*")] == ["restore.lock"]


async def test_the_audit_keeps_a_user_erased_when_the_history_is_lost(shell, data, saved):
    up = await start(shell)
    async with connect(directory=data) as log:
        erased = (await erase(log, ANN.app, ANN.user)).erasure
    await up.stop()
    (data / "history.db").write_bytes(os.urandom(10_000))
    await restoring.restore_backup(Settings(directory=data), saved, replace=True)
    assert files_with(saved, '"ann"') and not files_with(data, '"ann"')
    assert files_with(data, erased.id) == {"history.db", "audit/00000001.jsonl"}


async def test_a_newer_backup_can_follow_an_older_one_and_the_audit_tells_both(shell, data, saved):
    settings, up = Settings(directory=data), await start(shell)
    await take_backup(settings, shell.folder / "newer")
    for backup in (saved, shell.folder / "newer"):
        await restoring.restore_backup(settings, backup, replace=True)
    async with connect(directory=data) as log:
        assert (await log.append(BOB, say("Hi"))).seq == 1
    assert (await up.stop()).code == 0
    report = verify(data / "audit")
    assert (report.ok, report.records, len(report.restores)) == (True, 3, 2)


async def test_bad_backups_and_bad_places_are_refused_and_change_nothing(shell, data, saved):
    def contents():
        return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}

    async def refused(message, folder=saved, *, replace=True, settings=None):
        with pytest.raises(InvalidInput, match=message):
            await restoring.restore_backup(settings or ours, folder, replace=replace)
        assert contents() == before | {data / "restore.lock": b""}

    ours, before = Settings(directory=data), contents()
    await refused("holds data", replace=False)
    await refused("not a folder that", shell.folder)
    await refused("for the embedded Redis", settings=Settings("unix:///unused", directory=data))
    manifest = json.loads((file := saved / "manifest.json").read_text())
    (saved / "audit.key").write_text("changed")
    await refused("audit.key has changed")
    (saved / "history.db").unlink()
    await refused("history.db is missing")
    for change, message in [
        ({"format": 2}, "Upgrade turnlog"),
        ({"files": manifest["files"] | {"../up.lock": ""}}, "does not list"),
        ({"files": 7}, "cannot be read"),
    ]:
        file.write_text(json.dumps(manifest | change))
        await refused(message)

    for target, message in [(saved, "exists already"), (data / "b", "inside the data folder")]:
        with pytest.raises(InvalidInput, match=message):
            await take_backup(ours, target)


async def test_the_audit_goes_on_after_history_was_restored_by_other_means(shell, data, saved):
    for path in data.glob("history.db*"):
        path.unlink()
    shutil.rmtree(data / "redis")
    shutil.copy(saved / "history.db", data)
    assert "turnlog audit restored" in (await shell.run("up", "--port", 0, code=3)).err

    await shell.run("audit", "restored")
    await start(shell)
    async with connect(directory=data) as log:
        await log.create(BOB)
        await caught_up(log, "audit")
    report = verify(data / "audit")
    assert (report.ok, report.records, len(report.restores)) == (True, 3, 1)


async def test_a_history_restored_by_other_means_loses_the_users_erased_since(shell, data, saved):
    up = await start(shell)
    async with connect(directory=data) as log:
        erased = [(await erase(log, key.app, key.user)).erasure.id for key in (ANN, BOB)]
    await up.stop()
    for path in data.glob("history.db*"):
        path.unlink()
    shutil.rmtree(data / "redis")
    shutil.copy(saved / "history.db", data)

    assert (await shell.run("audit", "restored", "--json")).json["erased_again"] == 1
    assert not files_with(data, '"ann"')
    up = await start(shell)
    async with connect(directory=data) as log:
        assert [each.id for each in await erasures(log)] == erased
        await log.create(BOB)
        await caught_up(log, "audit")
    await up.stop()
    # The user who came back is no longer the one who was erased.
    assert (await shell.run("audit", "restored", "--json")).json["erased_again"] == 0
    assert verify(data / "audit").ok


async def test_a_user_who_has_written_to_the_restored_history_is_named_and_kept(shell, data, saved):
    up = await start(shell)
    async with connect(directory=data) as log:
        await erase(log, ANN.app, ANN.user)
    await up.stop()
    await restoring.restore_backup(Settings(directory=shell.folder / "new"), saved, replace=True)
    up = await start(shell, "--dir", "new")
    async with connect(directory=shell.folder / "new") as log:
        await log.append(ANN, say("Came back"))
        await caught_up(log)
    await up.stop()
    history = f"sqlite:///{shell.folder}/new/history.db"

    restored = await shell.run("audit", "restored", "--history", history, "--json")
    assert restored.json["erased_again"] == 0
    assert "'shop'/'ann'" in restored.err and "turnlog erase" in restored.err
    assert files_with(shell.folder / "new", "Came back") >= {"history.db"}


async def test_an_erasure_outlives_the_restore_of_a_backup_from_before_its_user(shell, data, saved):
    up = await start(shell)
    async with connect(directory=data) as log:
        await take_backup(log.settings, shell.folder / "later")
        await erase(log, BOB.app, BOB.user)
    await up.stop()
    (data / "history.db").write_bytes(os.urandom(10_000))
    for backup in (saved, shell.folder / "later"):
        await restoring.restore_backup(Settings(directory=data), backup, replace=True)
        assert not files_with(data, '"bob"')
    assert verify(data / "audit").ok


async def test_up_in_the_user_s_own_folder_keeps_its_mode_and_hides_only_its_own_files(shell):
    shell.folder.chmod(0o755)
    mine = {path.name for path in shell.folder.iterdir()} | {"command-1.out", "command-1.err"}
    await start(shell, env={"TURNLOG_DIR": "."})
    async with connect(directory=shell.folder) as log:
        await log.create(ANN)
        await caught_up(log, "audit")

    assert stat.S_IMODE(shell.folder.stat().st_mode) == 0o755
    made = {path for path in shell.folder.iterdir() if path.name not in {*mine, ".gitignore"}}
    assert [path for path in made if path.stat().st_mode & 0o077 and path.stat().st_size] == []
    patterns = (shell.folder / ".gitignore").read_text().split()
    assert {path for each in patterns for path in shell.folder.glob(each.strip("/"))} == made
