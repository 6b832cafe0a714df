"""The routes that need no key. They tell nothing about the deployment."""

import anyio
import msgspec
from starlette.responses import Response

from ...schema import Unavailable
from .call import Call
from .responses import json_response
from .routing import Routes

routes = Routes()

_READY_WITHIN_SECONDS = 2.0


class Health(msgspec.Struct):
    status: str


@routes.add("GET", "/healthz", needs="nothing", answer=Health)
async def check_alive(_: Call) -> Response:
    """Answer while the process serves."""
    return json_response(Health("ok"))


@routes.add("GET", "/readyz", needs="nothing", answer=Health)
async def check_ready(call: Call) -> Response:
    """Answer 200 if Redis and history both answer within two seconds, and 503 if not."""
    with anyio.move_on_after(_READY_WITHIN_SECONDS):
        # One keyed read of each server, whatever the log's size or backlog.
        await call.log.shared_state("turnlog", "readiness")
        return json_response(Health("ok"))
    raise Unavailable(f"Redis and history did not both answer in {_READY_WITHIN_SECONDS:g} s.")
