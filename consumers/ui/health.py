"""The routes that need no key. They tell nothing about the deployment."""

import anyio
from starlette.requests import Request
from starlette.responses import Response

from ...schema import Unavailable
from ...sessions import Log
from .responses import json_response

_READY_WITHIN_SECONDS = 2.0


async def describe(_log: Log, _request: Request) -> Response:
    return json_response({"name": "turnlog", "sessions": "/v1/apps/{app}/users/{user}/sessions"})


async def check_alive(_log: Log, _request: Request) -> Response:
    return json_response({"status": "ok"})


async def check_ready(log: Log, _request: Request) -> Response:
    with anyio.move_on_after(_READY_WITHIN_SECONDS):
        await log.status()
        return json_response({"status": "ok"})
    raise Unavailable(f"Redis and history did not both answer in {_READY_WITHIN_SECONDS:g} s.")
