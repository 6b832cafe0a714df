"""`up` and `serve`."""

import signal
import socket
import stat

import httpx
import pytest

from support.commands import is_alive
from support.servers import HOST
from turnlog.consumers.audit import verify
from turnlog.schema import Event, SessionKey
from turnlog.sessions import connect

KEY = SessionKey("shop", "ann", "s1")
SESSIONS = "/v1/apps/shop/users/ann/sessions"


async def start(shell, command="up", **options):
    return await shell.start(command, "--port", 0, "--json", **options).prints("}\n")


def status_of(command, **params):
    return httpx.get(command.json["url"] + SESSIONS, params=params, trust_env=False).status_code


def key_in_link(command):
    return httpx.URL(command.json["link"]).params["key"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_drains_the_consumers_and_stops_everything(shell, number):
    up = await start(shell)
    [redis] = up.children()
    async with connect(directory=shell.folder / ".turnlog") as log:
        await log.create(KEY)
        await log.append_many(KEY, [Event.message("user", str(n)) for n in range(500)])

    assert ((await up.stop(number)).code, up.err) == (0, "")
    assert not is_alive(redis)
    assert verify(shell.folder / ".turnlog/audit").records == 501


async def test_up_recovers_after_sigkill_with_its_data_and_its_key(shell):
    first = await start(shell)
    async with connect(directory=shell.folder / ".turnlog") as log:
        await log.create(KEY, state={"n": 1})
    [orphan] = first.children()
    await first.stop(signal.SIGKILL)

    second = await start(shell)
    assert not is_alive(orphan)
    assert (await shell.run("show", "shop", "ann", "s1", "--json")).json["state"] == {"n": 1}
    assert status_of(second, key=key_in_link(first)) == 200


async def test_a_second_up_is_refused_and_harms_nothing(shell):
    await start(shell)
    assert "already running" in (await shell.run("up", "--port", 0, code=3)).err
    await shell.run("status", "--require", "audit")


async def test_up_on_a_named_bus_starts_no_redis_and_still_holds_its_folder(cli):
    up = await start(cli)
    assert up.children() == []
    assert "already running" in (await cli.run("up", "--port", 0, code=3)).err
    await cli.run("status")


async def test_up_ends_with_the_cause_when_redis_dies(shell):
    up = await start(shell)
    up.children()[0].kill()
    assert (await up.ends()).code == 3
    assert "embedded Redis stopped unexpectedly (signal 9)" in up.err


async def test_a_busy_port_is_named_and_leaves_nothing_running(shell):
    with socket.create_server((HOST, 0)) as busy:
        port = busy.getsockname()[1]
        assert f"Port {port}" in (await shell.run("up", "--port", port, code=3)).err
    assert "Nothing is running" in (await shell.run("status", code=3)).err


async def test_up_makes_a_private_key_that_its_link_carries_and_serve_shares(shell):
    up = await start(shell)
    key = key_in_link(up)
    assert httpx.get(up.json["link"], trust_env=False).status_code == 200
    assert (status_of(up, key=key), status_of(up)) == (200, 401)
    assert stat.S_IMODE((shell.folder / ".turnlog/api-key").stat().st_mode) == 0o600

    serve = await start(shell, "serve")
    assert status_of(serve, key=key) == 200
    assert ((await serve.stop()).code, serve.err) == (0, "")


async def test_the_user_s_own_key_is_used_and_never_printed_or_stored(shell):
    env = {"TURNLOG_API_KEY": "my-own-secret"}
    up = await shell.start("up", "--port", 0, env=env).prints("history")
    serve = await start(shell, "serve", env=env)
    assert status_of(serve, key="my-own-secret") == 200
    for command in (serve, up):
        await command.stop()
        assert "my-own-secret" not in command.out + command.err
    assert not (shell.folder / ".turnlog/api-key").exists()


async def test_serve_refuses_to_run_without_a_key(cli):
    refusal = await cli.run("serve", "--port", 0, env={"TURNLOG_API_KEY": ""}, code=3)
    assert "Set TURNLOG_API_KEY" in refusal.err
