"""A real gateway in this process, and clients of it."""

import asyncio
import json
import re
import socket
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import anyio
import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from turnlog.consumers.tokens import make_token
from turnlog.consumers.ui import serve_gateway

API_KEY = "test-key-0123456789"


def path_of(key, rest=""):
    app, user, session = (quote(each, safe="") for each in (key.app, key.user, key.session))
    return f"/v1/apps/{app}/users/{user}/sessions/{session}{rest}"


def path_to(route, key, seq=0):
    """A route's path for a session. Its run is `r1`, and any other id is the session's."""
    ids = {"app": key.app, "user": key.user, "run": "r1", "seq": str(seq)}
    return re.sub(r"{(\w+).*?}", lambda id: quote(ids.get(id[1], key.session), ""), route.path)


def token_for(key, *, only=False, **options):
    """A token for the key's user or, with `only`, for just that session."""
    return make_token(API_KEY, key.app, key.user, key.session if only else None, **options)


def bearer(credential):
    return {"authorization": f"Bearer {credential}"}


def snippets(page, language):
    """The code blocks in one language on a page of the docs."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def text_of(frames):
    """The text that the chunks among the frames stream."""
    chunks = [each["event"] for each in frames if each["kind"] == "chunk"]
    return "".join(each["content"]["parts"][0]["text"] for each in chunks)


class Gateway(httpx.AsyncClient):
    """An HTTP client that sends the key, with the gateway that it talks to."""

    def __init__(self, url, server=None):
        headers = bearer(API_KEY)
        super().__init__(base_url=url, headers=headers, timeout=20, trust_env=False, verify=False)
        self._server = server

    async def stop(self):
        self._server.cancel()
        await asyncio.wait([self._server])

    @asynccontextmanager
    async def viewing(self, key, *, last_event_id=None, **params):
        headers = {"last-event-id": last_event_id} if last_event_id else {}
        path = path_of(key, "/stream")
        async with self.stream("GET", path, headers=headers, params=params) as response:
            assert response.status_code == 200, await response.aread()
            yield Viewer(response)

    @asynccontextmanager
    async def socket(self, credential=API_KEY, path="/v1/socket", **options):
        url = self.base_url.copy_with(scheme="ws", path=path, params={"token": credential})
        async with connect(str(url), proxy=None, max_size=None, **options) as connection:
            yield Socket(connection)

    @asynccontextmanager
    async def raw(self, method, path, *headers, key=API_KEY):
        """A socket on which a request's head has been sent, and nothing has been read."""
        lines = [f"{method} {path} HTTP/1.1", "Host: test", f"Authorization: Bearer {key}"]
        with socket.socket() as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
            connection.connect((self.base_url.host, self.base_url.port))
            async with await anyio.abc.SocketStream.from_socket(connection.dup()) as stream:
                connection.close()
                await stream.send("\r\n".join([*lines, *headers, "", ""]).encode())
                yield stream


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, op, key, **fields):
        command = {"op": op, "key": [key.app, key.user, key.session], **fields}
        await self.connection.send(json.dumps(command))

    async def frame(self):
        with anyio.fail_after(20):
            return json.loads(await self.connection.recv())

    async def frames(self, count):
        return [await self.frame() for _ in range(count)]

    async def close_code(self):
        with anyio.fail_after(20), suppress(ConnectionClosed):
            async for _ in self.connection:
                pass
        return self.connection.close_code


class Viewer:
    """The frames of one SSE response, as parsed JSON."""

    def __init__(self, response):
        self.response = response
        self._blocks = self._read_blocks()

    async def block(self):
        """The next heartbeat or frame as bytes, or None at the end of the stream."""
        with anyio.fail_after(20):
            return await anext(self._blocks, None)

    async def frame(self):
        return (await self.frames(1))[0]

    async def _next_frame(self):
        while (block := await anext(self._blocks, None)) == b":":
            pass
        if block is None:
            return None
        id_line, data_line = block.split(b"\n")
        frame = json.loads(data_line.removeprefix(b"data: "))
        assert id_line.decode() == f"id: {frame['cursor']}"
        return frame

    async def frames(self, count):
        with anyio.fail_after(20):
            return [await self._next_frame() for _ in range(count)]

    async def frames_until(self, is_last):
        frames = [await self.frame()]
        while not is_last(frames[-1]):
            frames.append(await self.frame())
        return frames

    async def _read_blocks(self):
        rest = b""
        async for data in self.response.aiter_bytes():
            *blocks, rest = (rest + data).split(b"\n\n")
            for block in blocks:
                yield block


@asynccontextmanager
async def serving(log, **options):
    started = asyncio.get_running_loop().create_future()

    class Status:
        def started(self, url):
            started.set_result(url)

    serve = serve_gateway(log, api_key=API_KEY, port=0, task_status=Status(), **options)
    server = asyncio.create_task(serve)
    await asyncio.wait([started, server], return_when=asyncio.FIRST_COMPLETED)
    if server.done():
        server.result()
    async with Gateway(started.result(), server) as gateway:
        try:
            yield gateway
        finally:
            await gateway.stop()
    if not server.cancelled():
        server.result()
