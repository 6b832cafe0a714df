"""Many sessions on one WebSocket."""

import asyncio
import logging

import anyio
from msgspec.structs import replace

from support.events import ask, chunk, say
from support.gateway import API_KEY, token_for
from support.waiting import eventually
from turnlog.consumers.ui import connection, server, websocket
from turnlog.sessions import following

UPGRADE = (
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
)


def subscriptions():
    return sum("_Socket._follow" in task.get_name() for task in asyncio.all_tasks())


async def stall(client, log, key):
    """Subscribe to more than the sockets can hold, and read none of it."""
    assert (await client.receive()).startswith(b"HTTP/1.1 101")
    command = b'{"op": "subscribe", "key": ["shop", "ann", "s1"]}'
    await client.send(bytes([0x81, 0x80 | len(command), 0, 0, 0, 0]) + command)
    await eventually(lambda: subscriptions() == 1)
    await log.append_many(key, [say("x" * 500_000) for _ in range(24)])


async def test_a_socket_carries_many_sessions_with_the_frames_of_sse(gateway, log, key):
    other = (await log.create(replace(key, user="bob"))).key
    seen = await log.append(other, ask("seen"))
    async with gateway.socket() as socket:
        await socket.send("subscribe", key)
        assert [each["kind"] for each in await socket.frames(2)] == ["subscribed", "created"]
        await socket.send("subscribe", other, after=seen.cursor)
        assert await socket.frame() == {"kind": "subscribed", "key": ["shop", "bob", "s1"]}
        for each in (key, other):
            await log.append_many(each, [chunk("Hel"), chunk("lo"), say("Hello")])
        frames = await socket.frames(6)
    for each, before in ((key, 1), (other, 2)):
        async with gateway.viewing(each) as viewer:
            expected = (await viewer.frames(before + 3))[before:]
        assert [frame for frame in frames if frame["key"][1] == each.user] == expected
    await eventually(lambda: subscriptions() == 0)


async def test_nothing_of_an_old_subscription_follows_the_answer_to_a_command(gateway, log, key):
    records = await log.append_many(key, [say(str(n) * 5000) for n in range(500)])
    async with gateway.socket() as socket:
        await socket.send("subscribe", key)
        await socket.frame()
        await socket.send("subscribe", key, after=records[-2].cursor)
        while (await socket.frame())["kind"] != "subscribed":
            pass
        assert (await socket.frame())["seq"] == 500
        await socket.send("unsubscribe", key)
        assert (await socket.frame())["kind"] == "unsubscribed"
        await log.append(key, say("unseen"))
        await socket.send("unsubscribe", key)
        assert (await socket.frame())["kind"] == "unsubscribed"
        await eventually(lambda: subscriptions() == 0)


async def test_a_bad_command_is_named_and_the_socket_goes_on(gateway, key):
    async with gateway.socket() as socket:
        for text in ("", "{", b"\xff", "[" * 5000, '{"op": "append"}', '{"op": "subscribe"}'):
            await socket.connection.send(text)
            assert (await socket.frame())["error"] == "invalid_input"
        for wrong, fields, error in (
            (key, {"after": "3"}, "invalid_input"),
            (replace(key, session=""), {}, "invalid_input"),
            (replace(key, session="absent"), {}, "not_found"),
        ):
            await socket.send("subscribe", wrong, **fields)
            frame = await socket.frame()
            assert (frame["error"], frame["key"][2]) == (error, wrong.session)
        await socket.send("subscribe", key)
        assert (await socket.frame())["kind"] == "subscribed"


async def test_a_token_subscribes_only_to_what_it_reaches(gateway, log, key):
    foreign = [replace(key, **{name: "other"}) for name in ("app", "user", "session")]
    async with gateway.socket(token_for(key, only=True)) as socket:
        for each in foreign:
            await socket.send("subscribe", each)
            absent = await socket.frame()
            await log.create(each)
            await socket.send("subscribe", each)
            assert await socket.frame() == absent
            assert absent["error"] == "forbidden"


async def test_subscriptions_are_limited_and_a_deleted_session_frees_its_place(
    gateway, log, key, monkeypatch
):
    monkeypatch.setattr(websocket, "MAX_SUBSCRIPTIONS", 1)
    other = (await log.create(replace(key, session="s2"))).key
    async with gateway.socket() as socket:
        await socket.send("subscribe", key)
        await socket.frames(2)
        await socket.send("subscribe", other)
        assert (await socket.frame())["error"] == "limit_exceeded"
        await log.delete(key)
        assert (await socket.frame())["kind"] == "deleted"
        await socket.send("subscribe", other)
        assert (await socket.frame())["kind"] == "subscribed"


async def test_subscriptions_take_turns_to_catch_up(gateway, log, key, monkeypatch):
    keys = [(await log.create(replace(key, session=f"n{n}"))).key for n in range(5)]
    reading, go_on, read_after = [], asyncio.Event(), following.read_after

    async def read_slowly(bus, reader, snapshot, cursor):
        reading.append(snapshot.key)
        async for record in read_after(bus, reader, snapshot, cursor):
            yield record
        await go_on.wait()

    monkeypatch.setattr(following, "read_after", read_slowly)
    async with gateway.socket() as socket:
        for each in keys:
            await socket.send("subscribe", each)
            assert (await socket.frame())["kind"] == "subscribed"
        assert reading == keys[:2]
        await socket.send("unsubscribe", keys[0])
        await socket.frame()
        await eventually(lambda: reading == keys[:3])
        go_on.set()
        assert {each["key"][2] for each in await socket.frames(4)} == {"n1", "n2", "n3", "n4"}


async def test_a_broken_handshake_is_refused_and_its_credential_is_not_logged(gateway, caplog):
    caplog.set_level(logging.DEBUG)
    path = f"/v1/socket?key={API_KEY}"
    for request in [
        ("GET", path, *UPGRADE[:2]),
        ("GET", path, *UPGRADE, "Content-Length: 0"),
        ("GET", path + "&" * 9000, *UPGRADE),
        ("GET", f"{path}&é", *UPGRADE),
        ("GET", f"/v1/nowhere?key={API_KEY}", *UPGRADE),
        ("POST", path, *UPGRADE),
    ]:
        async with gateway.raw(*request) as client:
            with anyio.fail_after(20):
                assert (await client.receive()).startswith(b"HTTP/1.1 4"), request[0::2]
    assert API_KEY not in caplog.text
    assert "Traceback" not in caplog.text


async def test_a_long_message_is_refused_by_its_stated_length(gateway):
    async with gateway.raw("GET", "/v1/socket", *UPGRADE) as client:
        await client.receive()
        await client.send(b"\x81\xfe" + (16 * 1024 + 1).to_bytes(2))
        assert (await client.receive())[2:4] == (1009).to_bytes(2)


async def test_a_socket_that_stops_reading_is_dropped(gateway, log, key, monkeypatch, caplog):
    monkeypatch.setattr(connection, "SEND_TIMEOUT_SECONDS", 0.2)
    async with gateway.raw("GET", "/v1/socket", *UPGRADE) as client:
        await stall(client, log, key)
        await eventually(lambda: subscriptions() == 0)
    assert caplog.text == ""


async def test_stopping_closes_sockets_at_once(gateway, log, key, monkeypatch, caplog):
    monkeypatch.setattr(server, "_GRACE_SECONDS", 600)
    async with gateway.raw("GET", "/v1/socket", *UPGRADE) as client, gateway.socket() as socket:
        await stall(client, log, key)
        with anyio.fail_after(20):
            await gateway.stop()
        assert await socket.close_code() == 1012
    assert caplog.text == ""
