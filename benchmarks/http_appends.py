"""State updates over HTTP, from clients that each wait for their answer."""

import asyncio
import itertools
import json
import re
import socket
import time
from contextlib import asynccontextmanager, suppress

from . import workload
from .harness import drained, fresh_stage, until
from .report import Row, per_second
from .viewers import API_KEY, http_request, session_path, turnlog_gateway

CLIENTS, SECONDS = 64, 6

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@asynccontextmanager
async def http_client(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def send(method, path, body):
        """Whether the request succeeded."""
        kind, data = "Content-Type: application/json", json.dumps(body).encode()
        writer.write(http_request(method, path, API_KEY, kind, body=data))
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(_LENGTH.search(head)[1]))
        return head.startswith(b"HTTP/1.1 2")

    try:
        yield send
    finally:
        writer.close()


async def _rate(port, path_of, update, settled):
    """Updates a second, and how many failed. `update(path, delta)` gives a request."""
    paths, outcomes = list(map(path_of, workload.keys(CLIENTS, "updated"))), []
    async with http_client(port) as send:
        for path in paths:
            if not await send("POST", path, {}):
                raise RuntimeError(f"Could not create {path}.")

    async def keep_updating(path):
        steps = itertools.count()
        while time.perf_counter() < began + SECONDS:
            # A server error closes the connection.
            async with http_client(port) as send:
                succeeded = True
                while succeeded and time.perf_counter() < began + SECONDS:
                    succeeded = await send(*update(path, {"step": next(steps)}))
                    outcomes.append(succeeded)

    began = time.perf_counter()
    await asyncio.gather(*map(keep_updating, paths))
    await settled()
    return sum(outcomes) / (time.perf_counter() - began), outcomes.count(False)


async def _turnlog():
    def update(path, delta):
        return "POST", f"{path}/events", {"author": "user", "actions": {"state_delta": delta}}

    async with fresh_stage() as stage, stage.running() as log, turnlog_gateway(stage) as gateway:
        rate, failed = await _rate(gateway.port, session_path, update, lambda: drained(log))
    if failed:
        raise RuntimeError(f"{failed} appends failed.")
    return rate


async def _adk():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    async def is_listening():
        with suppress(ConnectionError):
            async with http_client(port):
                return True

    async with fresh_stage() as stage:
        (agents := stage.directory / "agents" / "shop").mkdir(parents=True)
        command = ("-m", "google.adk.cli", "api_server", "--port", str(port), str(agents.parent))
        store = f"--session_service_uri=sqlite:///{stage.directory}/adk.db"
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.DEVNULL)
        async with stage.python(*command, store, **quiet):
            await until(is_listening, bool, timeout=120, every=0.1)
            return await _rate(
                port,
                lambda key: session_path(key).removeprefix("/v1"),
                lambda path, delta: ("PATCH", path, {"state_delta": delta}),
                lambda: asyncio.sleep(0),
            )


async def measure_appends():
    ours, (theirs, failed) = await _turnlog(), await _adk()
    against = f"adk api_server on SQLite: {per_second(theirs)}"
    against += f", and {failed} failed" if failed else ""
    work = f"State updates over HTTP, {CLIENTS} clients, through to SQLite"
    return Row(
        work,
        per_second(ours),
        against,
        ours / theirs,
        at_least=10,
        label="Appends over HTTP: adk api_server",
    )
