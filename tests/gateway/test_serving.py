"""Starting and stopping the gateway."""

import resource
import signal
import socket
from functools import partial

import anyio
import httpx
import pytest

from support.gateway import API_KEY, path_of, serving
from turnlog.consumers.ui import serve_gateway, server
from turnlog.schema import InvalidInput, TurnlogError
from turnlog.sessions import connect


@pytest.fixture
def unopened(tmp_path):
    """A log that these tests never use, so it needs no servers."""
    return connect(directory=tmp_path)


def signal_handlers():
    return [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]


async def test_it_serves_on_loopback_until_cancelled_and_leaves_signals_alone(unopened):
    before, port = signal_handlers(), 0
    for _ in range(2):
        async with anyio.create_task_group() as tasks, httpx.AsyncClient(trust_env=False) as client:
            url = await tasks.start(partial(serve_gateway, unopened, api_key=API_KEY, port=port))
            assert url.startswith("http://127.0.0.1:")
            assert (await client.get(f"{url}/healthz")).json() == {"status": "ok"}
            assert signal_handlers() == before
            port = httpx.URL(url).port
            tasks.cancel_scope.cancel()


async def test_a_port_in_use_is_named_with_what_to_do(unopened):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(TurnlogError, match=f"Port {port} .* in use.* another port"):
            await serve_gateway(unopened, api_key=API_KEY, port=port)


@pytest.mark.parametrize(
    "options",
    [{"api_key": ""}, {"api_key": " "}, {"api_key": "key\n"}, {"port": 65536}, {"host": ""}],
)
async def test_a_setting_that_cannot_work_is_refused(unopened, options):
    with pytest.raises(InvalidInput):
        await serve_gateway(unopened, **{"api_key": API_KEY, "port": 0, **options})


async def test_the_open_file_limit_is_raised(unopened):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    async with serving(unopened):
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= min(hard % 2**64, 10_240)


async def test_a_request_under_way_may_finish_but_cannot_hold_up_the_stop(
    gateway, key, monkeypatch, caplog
):
    monkeypatch.setattr(server, "_GRACE_SECONDS", 1)
    body = b'{"author": "ann"}'
    head = ("POST", path_of(key, "/events"), f"Content-Length: {len(body)}", "Expect: 100-continue")
    async with (
        gateway.raw(*head) as finishing,
        gateway.raw(*head) as stuck,
        gateway.viewing(key) as viewer,
        anyio.create_task_group() as tasks,
    ):
        for connection in (finishing, stuck):
            assert (await connection.receive()).startswith(b"HTTP/1.1 100")
        await viewer.frame()
        tasks.start_soon(gateway.stop)
        assert await viewer.frame() is None
        await finishing.send(body)
        assert (await finishing.receive()).startswith(b"HTTP/1.1 200")
        with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
            await stuck.receive()
    assert caplog.text == ""
