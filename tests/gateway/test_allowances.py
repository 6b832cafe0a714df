"""One caller cannot take all of a gateway, and gets back what it has finished with."""

import anyio
import pytest

from support.gateway import API_KEY, bearer, path_of, token_for
from support.waiting import eventually
from turnlog.consumers.ui import allowances, connection, viewers
from turnlog.schema import Event, SessionKey
from turnlog.sessions.meters import meters

OTHER = SessionKey("shop", "bo", "s1")
MESSAGE = b'{"author": "user", "content": {"parts": [{"text": "Hi"}]}}'
LARGE = MESSAGE.ljust(200_000)


@pytest.fixture
def small(monkeypatch):
    """Ask for this before the gateway."""
    for name, value in {
        "USER_REQUESTS": 2,
        "USER_STREAMS": 3,
        "USER_CATCHING_UP": 1,
        "USER_BUSY_SESSIONS": 2,
        "USER_UPLOAD_BYTES": 300_000,
        "UPLOAD_BYTES": 500_000,
    }.items():
        monkeypatch.setattr(allowances, f"MAX_{name}", value)


def writer(key):
    return token_for(key, write=True)


async def status_of(gateway, credential, path, body=None):
    method = "POST" if body else "GET"
    async with gateway.stream(method, path, content=body, headers=bearer(credential)) as response:
        assert ("retry-after" in response.headers) == (response.status_code == 429)
        return response.status_code


async def comes_to(status, *request):
    async def has_status():
        return await status_of(*request) == status

    await eventually(has_status)


async def test_a_user_s_streams_sockets_and_subscriptions_share_a_limit(small, gateway, log, key):
    await log.create(OTHER)
    stream = path_of(key, "/stream")
    async with gateway.socket(token_for(key)) as socket:
        await socket.send("subscribe", key)
        assert [each["kind"] for each in await socket.frames(2)] == ["subscribed", "created"]
        async with gateway.raw("GET", stream, key=writer(key)) as viewer:
            assert (await viewer.receive()).startswith(b"HTTP/1.1 200")
            assert await status_of(gateway, token_for(key, only=True), stream) == 429
            await socket.send("subscribe", SessionKey(key.app, key.user, "s2"))
            assert (await socket.frame())["error"] == "too_many"

            assert await status_of(gateway, token_for(key), path_of(key)) == 200
            assert await status_of(gateway, token_for(OTHER), path_of(OTHER, "/stream")) == 200
            assert await status_of(gateway, API_KEY, stream) == 200
        await comes_to(200, gateway, token_for(key), stream)


async def test_a_user_s_streams_take_turns_to_catch_up(small, gateway, log, key):
    await log.append_many(key, [Event.message("agent", "x" * 3_000_000) for _ in range(5)])
    empty = (await log.create(SessionKey(key.app, key.user, "s2"))).key
    async with gateway.socket(token_for(key)) as socket:
        async with gateway.raw("GET", path_of(key, "/stream"), key=token_for(key)) as deaf:
            while b"created" not in await deaf.receive():
                pass
            await socket.send("subscribe", empty)
            await socket.send("unsubscribe", OTHER)
            await gateway.get(path_of(empty))
            await socket.send("unsubscribe", OTHER)
            kinds = [each["kind"] for each in await socket.frames(3)]
            assert kinds == ["subscribed", "unsubscribed", "unsubscribed"]
        assert (await socket.frame())["kind"] == "created"


async def test_a_request_counts_until_its_answer_is_read(small, gateway, log, key):
    await log.append(key, Event.message("agent", "x" * 12_000_000))
    request, runs = ("GET", path_of(key)), path_of(key, "/runs")
    async with (
        gateway.raw(*request, key=token_for(key)) as deaf,
        gateway.raw(*request, key=token_for(key)) as slow,
    ):
        for client in (deaf, slow):
            assert (await client.receive(12)) == b"HTTP/1.1 200"
        assert await status_of(gateway, token_for(key), runs) == 429
        end = b""
        while not end.endswith(b'"truncated":false}'):
            end = end[-20:] + await slow.receive()
        await comes_to(200, gateway, token_for(key), runs)


async def test_large_bodies_are_limited_for_each_user_and_for_all(small, gateway, log, key):
    third = SessionKey("shop", "cy", "s1")
    for each in (OTHER, third):
        await log.create(each)

    def posting(key, body=LARGE):
        return gateway, writer(key), path_of(key, "/events"), body

    def stalling(key):
        length = f"Content-Length: {len(LARGE) + 1}"
        return gateway.raw("POST", path_of(key, "/events"), length, key=writer(key))

    async with stalling(key) as first, stalling(OTHER) as second:
        await first.send(LARGE)
        await status_of(*posting(key, MESSAGE))
        assert await status_of(*posting(key)) == 429
        assert await status_of(*posting(key, MESSAGE)) == 200
        assert await status_of(*posting(third)) == 200

        await second.send(LARGE)
        await status_of(*posting(third, MESSAGE))
        assert await status_of(*posting(third)) == 429
        assert await status_of(gateway, API_KEY, path_of(key, "/events"), LARGE) == 200
        assert await status_of(gateway, API_KEY, path_of(key, "/events"), LARGE * 3) == 429
    await comes_to(200, *posting(key))


async def test_a_user_has_runs_open_in_only_so_many_sessions(small, gateway, log):
    # As a pattern, this id would match no session.
    first, second, third = keys = [SessionKey("shop", "[a]\\", name) for name in "123"]
    for key in keys:
        await log.create(key)

    async def submit(key, credential=None):
        body = b'{"message": "Hi"}'
        return await status_of(gateway, credential or writer(key), path_of(key, "/runs"), body)

    assert [await submit(each) for each in (first, second, third, second)] == [202, 202, 429, 202]
    await (await log.connections.client()).runs.start_next(first, "a worker")
    assert (await submit(third), await log.open_runs(third)) == (429, [])
    while await log.cancel(second):
        pass
    assert (await submit(third), await submit(second, API_KEY)) == (202, 202)


async def test_a_connection_too_many_is_turned_away_and_the_others_go_on(gateway, monkeypatch):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 2)
    async with gateway.socket():
        assert (await gateway.get("/healthz")).status_code == 200
        async with await anyio.connect_tcp(gateway.base_url.host, gateway.base_url.port) as late:
            answer = b"".join([data async for data in late])
        assert answer.startswith(b"HTTP/1.1 503") and b'"error":"full"' in answer
        assert (await gateway.get("/healthz")).status_code == 200


async def test_requests_may_be_pipelined_but_not_piled_up(gateway):
    request = b"GET /healthz HTTP/1.1\r\n\r\n"
    async with gateway.raw("GET", "/healthz") as client:
        await client.send(request * 16)
        answers = b""
        while answers.count(b'"ok"') < 17:
            answers += await client.receive()
        await client.send(request * 1000)
        with pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
            while answers.count(b'"ok"') < 1017:
                answers += await client.receive()


async def test_a_stream_with_a_request_behind_it_ends_when_its_client_leaves(
    gateway, key, monkeypatch
):
    monkeypatch.setattr(viewers, "HEARTBEAT_SECONDS", 0.2)
    async with gateway.raw("GET", path_of(key, "/stream")) as client:
        await client.receive()
        await client.send(b"GET /healthz HTTP/1.1\r\n\r\n")
        await eventually(lambda: meters.viewers == 1)
    await eventually(lambda: meters.viewers == 0)
