"""The embedded Redis: started, stopped, and recovered after every kind of death."""

import os
import shutil
import signal
import socket as sockets
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
import psutil
import pytest
import redis

from support.waiting import eventually
from turnlog.cli.embedded import embedded_redis
from turnlog.cli.embedded import server as server_module
from turnlog.schema import Misconfigured, Unavailable

OWNER = """
import pathlib, signal, sys, anyio, redis
from turnlog.cli.embedded import embedded_redis

async def main(directory, socket):
    with anyio.open_signal_receiver(signal.SIGINT) as interrupts:
        async with embedded_redis(pathlib.Path(directory), pathlib.Path(socket)) as server:
            print(server.pid, flush=True)
            await anext(interrupts)
            redis.Redis(unix_socket_path=socket).set("last words", "kept")

anyio.run(main, *sys.argv[1:])
"""


@pytest.fixture(params=[False], ids=["asyncio"])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


on_both_loops = pytest.mark.parametrize(
    "anyio_backend", [False, True], ids=["asyncio", "uvloop"], indirect=True
)


@pytest.fixture
def root():
    """A folder whose path is short enough for a unix socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def directory(root):
    return root / "log"


@pytest.fixture
def socket(root):
    return root / "run" / "redis.sock"


@pytest.fixture
def client(socket):
    with redis.Redis(unix_socket_path=str(socket), decode_responses=True) as client:
        yield client


@pytest.fixture
def other_run(directory, socket):
    """Another process that runs the folder's Redis, and that Redis."""
    command = [sys.executable, "-c", OWNER, directory, socket]
    with ExitStack() as stack:
        owner = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
        stack.enter_context(owner)
        stack.callback(owner.kill)
        server = psutil.Process(int(owner.stdout.readline()))
        yield owner, server
        with suppress(psutil.NoSuchProcess):
            server.kill()


@pytest.fixture
def orphan(other_run, client):
    owner, server = other_run
    client.set("before", "kept")
    owner.kill()
    owner.wait()
    assert not has_ended(server)
    return server


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def append_only_file(directory):
    [path] = directory.glob("redis/appendonlydir/*.incr.aof")
    return path


async def start_and_stop(directory, socket):
    async with embedded_redis(directory, socket):
        pass


@on_both_loops
async def test_it_is_durable_private_and_gone_afterwards(directory, socket, client):
    expected = {
        "appendonly": "yes",
        "appendfsync": "always",
        "no-appendfsync-on-rewrite": "no",
        "maxmemory-policy": "noeviction",
        "save": "",
    }
    async with embedded_redis(directory, socket) as server:
        assert client.config_get(*expected) == expected
        assert psutil.Process(server.pid).net_connections("inet") == []
    assert not psutil.pid_exists(server.pid)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (directory, socket.parent)} == {0o700}
    assert (directory / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize("name", ["my logs", 'it\'s "ours"', "журнал 日誌", "--a\\n $b #c%20\n"])
async def test_data_survives_a_restart_in_a_folder_of_any_name(root, name, monkeypatch):
    monkeypatch.chdir(root)
    socket = Path(name, "redis.sock")
    for runs in (1, 2):
        async with embedded_redis(Path(name), socket):
            with redis.Redis(unix_socket_path=str(socket)) as client:
                assert client.incr("runs") == runs
    assert list(root.iterdir()) == [root / name]


async def test_it_starts_under_a_locale_that_is_not_installed(
    directory, socket, client, monkeypatch
):
    monkeypatch.setenv("LC_ALL", "xx_XX.UTF-8")
    async with embedded_redis(directory, socket):
        assert client.ping()


async def test_a_folder_that_anyone_may_write_to_is_refused(directory, socket):
    directory.mkdir()
    directory.chmod(0o777)
    with pytest.raises(Misconfigured, match="Anyone may write"):
        await start_and_stop(directory, socket)


async def test_a_gitignore_of_the_users_is_kept(directory, socket):
    directory.mkdir()
    (directory / ".gitignore").write_text("mine\n")
    await start_and_stop(directory, socket)
    assert (directory / ".gitignore").read_text() == "mine\n"


async def test_a_second_run_is_refused_and_leaves_the_first_alone(
    other_run, directory, socket, client
):
    with pytest.raises(Unavailable, match=f"already running in {directory}"):
        await start_and_stop(directory, socket)
    assert client.info()["process_id"] == other_run[1].pid


async def test_a_file_in_place_of_the_folder_is_named(directory, socket):
    directory.touch()
    with pytest.raises(Misconfigured, match=f"Cannot use {directory}"):
        await start_and_stop(directory, socket)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
@pytest.mark.parametrize("is_link", [False, True])
async def test_a_socket_folder_of_another_user_is_refused(root, directory, socket, is_link):
    if is_link:
        socket.parent.symlink_to(root)
    else:
        socket.parent.mkdir()
    os.lchown(socket.parent, 12345, -1)
    with pytest.raises(Misconfigured, match=f"{socket.parent} belongs to another user"):
        await start_and_stop(directory, socket)


@on_both_loops
async def test_cancellation_at_any_moment_leaves_no_server(directory, socket):
    await start_and_stop(directory, socket)
    for milliseconds in [*range(0, 30, 3), 200]:
        with anyio.move_on_after(milliseconds / 1000):
            async with embedded_redis(directory, socket):
                await anyio.sleep_forever()
        await eventually(lambda: servers_in(directory) == [])


def servers_in(directory):
    data = str((directory / "redis").resolve())
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == data]


async def test_a_server_that_will_not_stop_is_killed(directory, socket, monkeypatch):
    async with embedded_redis(directory, socket) as server:
        monkeypatch.setattr(server_module, "PATIENCE_SECONDS", 0.1)
        os.kill(server.pid, signal.SIGSTOP)
    assert not psutil.pid_exists(server.pid)


async def test_ctrl_c_reaches_the_owner_but_not_redis(other_run, directory, socket, client):
    owner, server = other_run
    assert os.getsid(server.pid) != os.getsid(owner.pid)
    os.killpg(owner.pid, signal.SIGINT)
    assert owner.wait() == 0
    assert has_ended(server)
    async with embedded_redis(directory, socket):
        assert client.get("last words") == "kept"


@on_both_loops
async def test_a_death_is_reported_and_its_stale_socket_is_no_obstacle(directory, socket, client):
    async with embedded_redis(directory, socket) as server:
        client.set("before", "kept")
        os.kill(server.pid, signal.SIGKILL)
        with pytest.raises(Unavailable, match=r"stopped unexpectedly \(signal 9\)"):
            await server.watch()
    assert socket.exists()
    async with embedded_redis(directory, socket):
        assert client.get("before") == "kept"


async def test_an_orphan_is_replaced_and_its_data_kept(orphan, directory, socket, client):
    async with embedded_redis(directory, socket) as server:
        await eventually(lambda: has_ended(orphan))
        assert client.info()["process_id"] == server.pid
        assert client.get("before") == "kept"


async def test_an_orphan_whose_folder_was_deleted_is_replaced(orphan, directory, socket, client):
    shutil.rmtree(directory)
    async with embedded_redis(directory, socket):
        await eventually(lambda: has_ended(orphan))
        assert client.get("before") is None


async def test_an_orphan_out_of_reach_never_shares_its_data(orphan, directory, socket, monkeypatch):
    monkeypatch.setattr(server_module, "PATIENCE_SECONDS", 0.2)
    socket.unlink()
    with pytest.raises(Unavailable, match=r"earlier run.*redis\.pid"):
        await start_and_stop(directory, socket)
    assert servers_in(directory) == [orphan]
    assert int((directory / "redis" / "redis.pid").read_text()) == orphan.pid


async def test_a_write_torn_by_a_crash_is_dropped_whole(directory, socket, client):
    async with embedded_redis(directory, socket):
        client.set("before", "kept")
        acknowledged = append_only_file(directory).stat().st_size
        client.eval("redis.call('SET', 'a', 1) redis.call('SET', 'b', 2)", 0)
    whole = append_only_file(directory).read_bytes()
    for length in range(len(whole) - 1, acknowledged, -7):
        append_only_file(directory).write_bytes(whole[:length])
        async with embedded_redis(directory, socket):
            assert client.keys() == ["before"]


async def test_the_block_begins_only_when_the_data_is_loaded(directory, socket, client):
    await start_and_stop(directory, socket)
    append_only_file(directory).write_bytes(b"*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n" * 500_000)
    async with embedded_redis(directory, socket):
        with sockets.socket(sockets.AF_UNIX) as raw:  # The client would retry while it loads.
            raw.connect(str(socket))
            raw.sendall(b"GET n\r\n")
            assert raw.recv(100) == b"$6\r\n500000\r\n"


async def test_a_failed_start_gives_the_cause_and_keeps_the_data(directory, socket):
    await start_and_stop(directory, socket)
    append_only_file(directory).write_bytes(b"damaged\r\n")
    with pytest.raises(Unavailable, match=r"(?s)did not start.*Bad file format.*redis-check-aof"):
        await start_and_stop(directory, socket)
    assert append_only_file(directory).read_bytes() == b"damaged\r\n"
