"""Following a session as server-sent events."""

import asyncio
import tracemalloc
from contextlib import AsyncExitStack

import anyio
import psutil
from msgspec.structs import replace

from support.deployment import caught_up
from support.gateway import path_of, serving, text_of
from support.waiting import eventually
from turnlog.consumers.ui import connection, server, viewers
from turnlog.schema import Event, SessionKey


def piece(text, **fields):
    content = {"role": "model", "parts": [{"text": text}]}
    return {"id": "answer", "author": "bot", "content": content, "partial": True, **fields}


def kinds(frames):
    return [frame["kind"] for frame in frames]


def open_requests():
    return sum("run_asgi" in repr(task.get_coro()) for task in asyncio.all_tasks())


async def fill_the_buffers(log, key):
    """Append more than the sockets between the gateway and a viewer can hold."""
    await log.append_many(key, [Event.message("bot", "x" * 500_000) for _ in range(24)])


async def test_a_stream_starts_at_once_and_asks_proxies_not_to_buffer(gateway, log, key):
    async with gateway.viewing(key, after=(await log.get(key)).cursor) as viewer:
        assert viewer.response.headers["content-type"].startswith("text/event-stream")
        assert viewer.response.headers["x-accel-buffering"] == "no"
        with anyio.fail_after(viewers.HEARTBEAT_SECONDS / 2):
            assert await viewer.block() == b":"


async def test_text_that_looks_like_a_frame_stays_text(gateway, key):
    text = "a\r\n\ndata: {}\nid: 1\n\n\u2028\0"
    async with gateway.viewing(key) as viewer:
        await gateway.post(path_of(key, "/events"), json=piece(text))
        assert text_of(await viewer.frames(2)) == text


async def test_viewers_get_every_chunk_and_history_only_the_final_event(gateway, log, key):
    chunks = [piece(f"{n} ") for n in range(1000)]
    chunks[500]["actions"] = {"state_delta": {"draft": True}}
    whole = "".join(f"{n} " for n in range(1000))
    async with gateway.viewing(key) as viewer:
        body = [*chunks, piece(whole, partial=False)]
        records = (await gateway.post(path_of(key, "/events"), json=body)).json()["records"]
        frames = (await viewer.frames(1002))[1:]
    assert kinds(frames) == kinds(records) == ["chunk"] * 1000 + ["event"]
    assert [each["cursor"] for each in frames] == [each["cursor"] for each in records]
    assert text_of(frames) == whole
    await caught_up(log)
    session = (await gateway.get(path_of(key))).json()
    assert (session["seq"], len(session["events"]), session["state"]) == (1, 1, {})
    assert (await gateway.get(path_of(key, "/events"))).json()["events"] == frames[-1:]


async def test_a_viewer_resumes_after_any_frame_on_any_gateway(gateway, log, key):
    path = path_of(key, "/events")
    await log.append_many(key, [Event.message("user", str(n)) for n in range(3)])
    await caught_up(log)
    async with gateway.viewing(key) as viewer:
        await gateway.post(path, json=[piece(f"{n} ") for n in range(200)])
        await gateway.post(path, json=piece("done", partial=False))
        unbroken = await viewer.frames(205)
    assert text_of(unbroken) == "".join(f"{n} " for n in range(200))

    async with serving(log) as other:
        for seen in range(1, 206):
            cursor = unbroken[seen - 1]["cursor"]
            async with other.viewing(key, last_event_id=cursor) as viewer:
                # Each viewer goes on from what is stored into what is live.
                await gateway.post(path, json=piece(f"live {seen}"))
                rest = await viewer.frames(len(unbroken) - seen + 1)
            assert rest[:-1] == unbroken[seen:]
            assert text_of(rest[-1:]) == f"live {seen}"
            unbroken.append(rest[-1])


async def test_reconnecting_after_every_frame_of_a_live_answer_loses_nothing(gateway, key):
    async def answer():
        for n in range(200):
            await gateway.post(path_of(key, "/events"), json=piece(f"{n} "))
        await gateway.post(path_of(key, "/events"), json=piece("done", partial=False))

    frames, cursor = [], None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(answer)
        for _ in range(202):
            async with gateway.viewing(key, last_event_id=cursor) as viewer:
                frames.append(await viewer.frame())
            cursor = frames[-1]["cursor"]
    assert kinds(frames) == ["created", *["chunk"] * 200, "event"]
    assert text_of(frames) == "".join(f"{n} " for n in range(200))


async def test_the_last_event_id_outranks_the_cursor_in_the_url(gateway, log, key):
    first, second, _ = await log.append_many(key, [Event.message("user", n) for n in "abc"])
    async with gateway.viewing(key, after=first.cursor) as viewer:
        assert (await viewer.frame())["seq"] == 2
    async with gateway.viewing(key, after=first.cursor, last_event_id=second.cursor) as viewer:
        assert (await viewer.frame())["seq"] == 3


async def test_deletion_ends_a_stream_and_a_new_session_of_that_id_resets_it(gateway, log, key):
    old = await log.append(key, Event.message("user", "old"))
    async with gateway.viewing(key, after=old.cursor) as viewer:
        await log.delete(key)
        assert (await viewer.frame())["kind"] == "deleted"
        assert await viewer.frame() is None

    await log.create(key, state={"fresh": True})
    new = await log.append(key, Event.message("user", "new"))
    async with gateway.viewing(key, last_event_id=old.cursor) as viewer:
        frames = await viewer.frames(3)
    assert kinds(frames) == ["reset", "created", "event"]
    assert (frames[1]["state"], frames[2]["cursor"]) == ({"fresh": True}, new.cursor)


async def test_reconnecting_to_a_deleted_session_ends_in_a_404(gateway, log, key):
    cursor = (await log.get(key)).cursor
    await log.delete(key)
    async with gateway.viewing(key, last_event_id=cursor) as viewer:
        deleted, end = await viewer.frames(2)
    assert (deleted["kind"], end) == ("deleted", None)
    again = await gateway.get(path_of(key, "/stream"), headers={"last-event-id": deleted["cursor"]})
    assert again.status_code == 404


async def test_idle_viewers_keep_getting_heartbeats(gateway, log, key, monkeypatch):
    monkeypatch.setattr(viewers, "HEARTBEAT_SECONDS", 0.06)
    cursor = (await log.get(key)).cursor
    for _ in range(2):
        async with gateway.viewing(key, after=cursor) as one, gateway.viewing(key) as two:
            await two.frame()
            assert [await each.block() for each in (one, two) * 3] == [b":"] * 6
        await eventually(lambda: open_requests() == 0)


async def test_viewers_that_leave_leave_nothing_behind(gateway, key):
    process = psutil.Process()
    async with gateway.viewing(key) as viewer:
        await viewer.frame()
        tasks, files = len(asyncio.all_tasks()), process.num_fds()
    async with AsyncExitStack() as stack:
        for _ in range(50):
            client = await stack.enter_async_context(gateway.raw("GET", path_of(key, "/stream")))
            await client.receive()
        await eventually(lambda: open_requests() == 50)
    await eventually(lambda: open_requests() == 0)
    await eventually(lambda: len(asyncio.all_tasks()) < tasks)
    # The Redis pool keeps the few connections that it opened meanwhile.
    await eventually(lambda: process.num_fds() < files + 25)


async def test_an_idle_viewer_holds_nothing_of_what_it_was_sent(gateway, log, key):
    await log.append_many(key, [Event.message("bot", "x" * 5000) for _ in range(40)])
    await caught_up(log)
    tracemalloc.start()
    try:
        async with gateway.viewing(key) as viewer, gateway.socket() as socket:
            await socket.send("subscribe", key)
            await viewer.frames(41)
            await socket.frames(42)
            ours = [tracemalloc.Filter(True, f"*/{name}/*") for name in ("ui", "schema", "history")]
            traces = tracemalloc.take_snapshot().filter_traces(ours).traces
    finally:
        tracemalloc.stop()
    assert 0 < sum(trace.size for trace in traces) < 100_000


async def test_a_thousand_viewers_share_a_few_redis_connections(deployment, bare_log):
    keys = [SessionKey("shop", f"user{n}", "s1") for n in range(200)]
    await asyncio.gather(*map(bare_log.create, keys))

    async def receive(client, wanted):
        received = b""
        while wanted not in received:
            received += await client.receive()

    async def view(key):
        client = await stack.enter_async_context(gateway.raw("GET", path_of(key, "/stream")))
        await receive(client, b'"created"')
        return client

    def connections():
        return deployment.redis.client.info("clients")["connected_clients"]

    async with serving(bare_log) as gateway, AsyncExitStack() as stack:
        clients = [await view(key) for key in keys[:50]]
        with_fifty = connections()
        clients += [await view(key) for key in (keys * 5)[50:]]
        await asyncio.gather(*(bare_log.append(key, Event.message("bot", "live")) for key in keys))
        for client in clients:
            await receive(client, b'"live"')
        assert len(clients) == 1000
        assert connections() <= with_fifty + 2


async def test_a_viewer_that_stops_reading_is_dropped(gateway, log, key, monkeypatch):
    monkeypatch.setattr(connection, "SEND_TIMEOUT_SECONDS", 0.2)
    async with gateway.raw("GET", path_of(key, "/stream")) as stalled:
        await stalled.receive()
        assert open_requests() == 1
        await fill_the_buffers(log, key)
        await eventually(lambda: open_requests() == 0)


async def test_stopping_ends_open_streams_without_the_grace_period(gateway, log, key, monkeypatch):
    monkeypatch.setattr(server, "_GRACE_SECONDS", 600)
    quiet = (await log.create(replace(key, session="quiet"))).key
    await fill_the_buffers(log, key)
    async with gateway.raw("GET", path_of(key, "/stream")) as stalled:
        await stalled.receive()
        async with gateway.viewing(quiet) as viewer:
            await viewer.frame()
            with anyio.fail_after(20):
                await gateway.stop()
            assert await viewer.frame() is None
        assert open_requests() == 0
