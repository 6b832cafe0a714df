"""Viewers: `WRITERS GATEWAYS`, each a list with commas. They know only HTTP."""

import asyncio
import itertools
import json
import os
import sys
from contextlib import suppress

import httpx

from chaos import workload
from chaos.notes import Notes


async def view(client, notes, key, gateways):
    """Follow a session for good, moving to the next gateway whenever the stream breaks."""
    headers = {"Authorization": f"Bearer {os.environ['TURNLOG_API_KEY']}"}
    path = "/v1/apps/{}/users/{}/sessions/{}/stream".format(*key)
    for gateway in itertools.cycle(gateways):
        with suppress(httpx.TransportError):
            async with client.stream("GET", gateway + path, headers=headers) as response:
                assert response.status_code in (200, 503), await response.aread()
                async for line in response.aiter_lines():
                    if line.startswith("data: "):
                        frame = json.loads(line.removeprefix("data: "))
                        headers["Last-Event-ID"] = frame["cursor"]
                        notes.add(**frame)
        await asyncio.sleep(0.2)


async def main(writers, gateways):
    notes = Notes("viewed")
    print("ready", flush=True)
    async with httpx.AsyncClient(timeout=30, trust_env=False) as client:
        orders = itertools.cycle([gateways, gateways[::-1]])
        keys = workload.watched(writers)
        await asyncio.gather(*(view(client, notes, key, next(orders)) for key in keys))


if __name__ == "__main__":
    asyncio.run(main(*(each.split(",") for each in sys.argv[1:])))
