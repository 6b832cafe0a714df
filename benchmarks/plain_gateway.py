"""The gateway that one would write first: Starlette on uvicorn, and an XREAD for each viewer."""

import json
import socket
import sys

import uvicorn
from redis.asyncio import Redis
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from turnlog.bus.keys import session_keys
from turnlog.schema import SessionKey
from turnlog.sessions import Settings


def create_app(bus):
    # With the default pool, the 101st viewer would fail.
    redis, partitions = Redis.from_url(bus, max_connections=10_000), Settings().partitions

    async def frames(stream):
        last = b"0"
        while True:
            for _, entries in await redis.xread({stream: last}, block=4000):
                last = entries[-1][0]
                yield b"".join(b"id: %b\ndata: %b\n\n" % (id, e[b"record"]) for id, e in entries)

    async def stream(request):
        chunks = session_keys(partitions, SessionKey(**request.path_params)).chunks
        return StreamingResponse(frames(chunks), media_type="text/event-stream")

    path = "/v1/apps/{app}/users/{user}/sessions/{session}/stream"
    return Starlette(routes=[Route(path, stream)])


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
    config = uvicorn.Config(create_app(sys.argv[1]), log_level="error", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([listener])
