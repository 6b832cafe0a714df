"""What the gateway refuses, and what it says then."""

import anyio
import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from support.gateway import API_KEY, path_of, serving
from turnlog.consumers.ui import connection, create_app, inputs
from turnlog.schema import SessionKey
from turnlog.sessions import Log

SESSIONS = "/v1/apps/shop/users/ann/sessions"
EVENT = b'{"author": "ann"}'


def assert_refused(response, status, cause):
    assert response.status_code == status, response.text
    assert cause in response.json()["message"]


async def test_the_key_and_the_length_are_checked_before_the_body_is_sent(gateway, key):
    path, length = path_of(key, "/events"), f"Content-Length: {64 * 2**20 + 1}"
    async with gateway.raw("POST", path, length, key="wrong") as client:
        assert (await client.receive()).startswith(b"HTTP/1.1 401")
    async with gateway.raw("POST", path, length, "Expect: 100-continue") as client:
        assert (await client.receive()).startswith(b"HTTP/1.1 413")


async def test_a_body_of_unstated_length_is_refused_once_past_the_limit(gateway, key, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_BODY_BYTES", 15)
    chunked = "Transfer-Encoding: chunked"
    async with gateway.raw("POST", path_of(key, "/events"), chunked) as client:
        await client.send(b"8\r\n        \r\n" * 2)
        assert (await client.receive()).startswith(b"HTTP/1.1 413")


async def test_headers_that_do_not_end_are_refused(gateway):
    async with gateway.raw("GET", "/healthz") as client:
        assert (await client.receive()).startswith(b"HTTP/1.1 200")
        await client.send(b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 66_000)
        answer = b"".join([data async for data in client])
    assert b"HTTP/1.1 400" in answer
    assert b"64 KiB" in answer


@pytest.mark.parametrize(
    "start",
    [
        b"",
        b"GET /healthz HTTP/1.1\r\nCookie: ",
        b"GET /healthz HTTP/1.1\r\n\r\n",
        b"POST %b/s1/events HTTP/1.1\r\nContent-Length: 9999\r\n\r\n" % SESSIONS.encode(),
        b"POST %b/s1/events HTTP/1.1\r\nContent-Length: 9999\r\nAuthorization: Bearer %b\r\n\r\n"
        % (SESSIONS.encode(), API_KEY.encode()),
    ],
    ids=["nothing", "head", "second request", "refused body", "body"],
)
async def test_a_request_that_stalls_or_trickles_is_dropped(gateway, key, monkeypatch, start):
    monkeypatch.setattr(connection, "RECEIVE_TIMEOUT_SECONDS", 0.2)
    async with await anyio.connect_tcp(gateway.base_url.host, gateway.base_url.port) as client:
        await client.send(start)
        trickle = b"\r\n" if start.endswith(b"1.1\r\n\r\n") else start and b"x"
        with anyio.fail_after(10), pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)):
            while True:
                await client.send(trickle)
                with anyio.move_on_after(0.02):
                    await client.receive()


async def test_a_slow_upload_and_a_quiet_stream_outlast_that_deadline(gateway, key, monkeypatch):
    monkeypatch.setattr(connection, "RECEIVE_TIMEOUT_SECONDS", 0.5)

    async def slowly():
        for _ in range(24):
            yield b" " * 20_000
            await anyio.sleep(0.05)
        yield EVENT

    async with gateway.viewing(key) as viewer, gateway.socket() as socket:
        assert (await gateway.post(path_of(key, "/events"), content=slowly())).status_code == 200
        assert (await viewer.frames(2))[1]["seq"] == 1
        await socket.send("subscribe", key)
        assert (await socket.frame())["kind"] == "subscribed"


async def test_a_bad_body_is_named_and_none_of_it_is_appended(gateway, log, key):
    deep = b'{"actions": {"state_delta": {"a": %b}}}' % (b"[" * 199 + b"]" * 199)
    for body, status, cause in [
        (b"", 400, "holds no event"),
        (b"[]", 400, "holds no event"),
        (EVENT + b'\n\n{"author": ann}', 400, "Line 3: The JSON is not valid"),
        (EVENT + b'\n{"author": 5}', 400, "Line 2: The event's field 'author'"),
        (b"[%b, 7]" % EVENT, 400, "Item 2 of the array on line 1: An event must be a JSON object"),
        (b'"{\\"author\\": \\"ann\\"}"', 400, "must be a JSON object"),
        (b'{"text": "Hi"}', 400, "no event"),
        (EVENT.decode().encode("utf-16"), 400, "UTF-16"),
        (EVENT + b"\n" + deep, 413, "Line 2: Values may be nested at most 200"),
        (b"[" * 100_000, 413, "nested at most 200"),
        ((EVENT + b"\n") * 10_001, 413, "10,000 events"),
        (EVENT + b'\n{"author": "%b"}' % (b"x" * 2**25), 413, "Line 2: The event is"),
    ]:
        assert_refused(await gateway.post(path_of(key, "/events"), content=body), status, cause)
    assert (await log.get(key)).seq == 0


async def test_a_bad_creation_is_named_and_creates_nothing(gateway, log):
    for body, cause in [
        (b"{", "Line 1"),
        (b"[]", "Expected `object`"),
        (b'{"state": 1}', "$.state"),
        (b'{"plan": "free"}', "unknown field `plan`"),
        (b"{}\n{}", "Line 2"),
    ]:
        assert_refused(await gateway.post(f"{SESSIONS}/s", content=body), 400, cause)
    assert await log.list() == []


async def test_a_bad_id_query_or_cursor_is_named(gateway, key):
    for rest, cause in [
        ("/%ff", "session id is not percent-encoded UTF-8"),
        ("/%ED%A0%80", "session id is not percent-encoded UTF-8"),
        ("/a%00b", "NUL"),
        ("/%2E%2E", "cannot be '..'"),
        ("/" + "x" * 513, "512 bytes"),
        ("?limit=0", "`limit`"),
        ("?limit=1001", "`limit`"),
        ("?limit=1&limit=2", "twice"),
        ("?after=%00", "`after`"),
        ("?after=%ff", "UTF-8"),
        ("/s1?num_recent_events=-1", "`num_recent_events`"),
        ("/s1?num_recent_events=" + "9" * 5000, "`num_recent_events`"),
        ("/s1?after=yesterday", "`after`"),
        ("/s1?after=" + "9" * 400, "`after`"),
        ("/s1/events?first_seq=%D9%A1", "`first_seq`"),
        ("/s1/events?after=3", "not a cursor"),
        ("/s1/events?after=1.1.1.1&first_seq=1", "not both"),
        ("/s1/stream?after=3", "not a cursor"),
    ]:
        assert_refused(await gateway.get(SESSIONS + rest), 400, cause)
    stream = await gateway.get(path_of(key, "/stream"), headers={"last-event-id": "3"})
    assert_refused(stream, 400, "Last-Event-ID")
    misspelt = await gateway.post(path_of(key, "/events?expected=5"), content=EVENT)
    assert_refused(misspelt, 400, "'expected'")
    async with gateway.raw("GET", f"{SESSIONS}/100%") as client:
        assert (await client.receive()).startswith(b"HTTP/1.1 400")


async def test_a_made_up_cursor_is_never_a_server_error(gateway, key):
    async with gateway.viewing(key) as viewer:
        real = (await viewer.frame())["cursor"]
    incarnation, seq, position, epoch = real.split(".")
    big = "9" * 15
    for cursor in [
        ".".join([big] * 4),
        f"{incarnation}.{seq}.{big}.{epoch}",
        f"{incarnation}.{seq}.0.{epoch}",
        f"{incarnation}.7.{position}.{epoch}",
        f"{incarnation}.{seq}.{position}.{big}",
    ]:
        page = await gateway.get(path_of(key, "/events"), params={"after": cursor})
        assert page.status_code in (400, 409)
        async with gateway.viewing(key, after=cursor) as viewer:
            assert [frame["kind"] for frame in await viewer.frames(2)] == ["reset", "created"]
    async with gateway.viewing(key, after=f"{real}.{'9' * 19}-{'9' * 19}") as viewer:
        assert (await viewer.frame())["kind"] == "reset"


async def test_unknown_routes_and_methods_get_json(gateway, key):
    for path in (f"{SESSIONS}/a/b", f"{SESSIONS}/"):
        assert_refused(await gateway.get(path), 404, "no such route")
    response = await gateway.put(path_of(key))
    assert (response.status_code, response.json()["error"]) == (405, "method_not_allowed")
    assert response.headers["allow"] == "DELETE, GET, HEAD, POST"


async def test_an_outage_is_a_503_that_names_no_server(deployment):
    async with deployment.connect(timeout=0.3) as log, serving(log) as gateway:
        await log.create(SessionKey("shop", "ann", "s1"))
        assert (await gateway.get("/readyz")).json() == {"status": "ok"}
        deployment.redis.kill()
        for method, path in [
            ("GET", "/readyz"),
            ("GET", SESSIONS),
            *(("GET", f"{SESSIONS}/s1{rest}") for rest in ("", "/events", "/stream", "/runs")),
            *(("POST", f"{SESSIONS}/s1{rest}") for rest in ("", "/events", "/runs/r1/cancel")),
            ("DELETE", f"{SESSIONS}/s1"),
        ]:
            body = EVENT if path.endswith("/events") else b""
            response = await gateway.request(method, path, content=body)
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert not set(response.text) & set("0123456789/")
        assert (await gateway.get("/healthz")).status_code == 200
        deployment.redis.start()
        assert (await gateway.get("/readyz")).status_code == 200


@pytest.mark.parametrize("prefix", ["", "/log"])
async def test_only_the_open_routes_need_no_key_wherever_the_app_is_mounted(log, key, prefix):
    site = Starlette(routes=[Mount(prefix, create_app(log, api_key=API_KEY))])
    transport = httpx.ASGITransport(site)
    async with httpx.AsyncClient(transport=transport, base_url=f"http://test{prefix}") as client:
        assert {(await client.get(path)).status_code for path in ("/healthz", "/readyz")} == {200}
        assert (await client.get(path_of(key))).status_code == 401
        assert (await client.get(path_of(key), params={"key": API_KEY})).status_code == 200


async def test_a_fault_of_the_gateway_is_a_500_whose_cause_only_the_log_gets(
    gateway, key, monkeypatch, caplog
):
    monkeypatch.delattr(Log, "open_runs")
    response = await gateway.get(path_of(key, "/runs"), params={"key": API_KEY})
    assert (response.status_code, response.json()["error"]) == (500, "internal")
    assert "open_runs" not in response.text
    assert "open_runs" in caplog.text
    assert API_KEY not in caplog.text
