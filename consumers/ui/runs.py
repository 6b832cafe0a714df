"""The routes that start, show and cancel runs."""

from typing import Any

import msgspec
from starlette.responses import Response

from ...schema import Event, Run
from ...schema.dialects import read_event
from ...schema.run import IfBusy
from .call import Call
from .inputs import parse_named
from .responses import json_response
from .routing import SESSION, Routes

routes = Routes()


class NewRun(msgspec.Struct, forbid_unknown_fields=True):
    """`message` is text, content (an object with `parts`) or an event, in any dialect."""

    message: str | dict[str, Any]
    run_id: str | None = None
    if_busy: IfBusy = "queue"


class OpenRuns(msgspec.Struct):
    runs: list[Run]


@routes.add("POST", SESSION + "/runs", needs="write", body=NewRun, answer=Run, status=202)
async def start_run(call: Call) -> Response:
    """Queue a run for a worker. Sending a `run_id` again gives that run as it is now."""
    new = await call.read_json(NewRun)
    message = new.message
    if not isinstance(message, str):
        message = parse_named("The field `message`", _event, message)
    run = await call.submit(call.key, message, run_id=new.run_id, if_busy=new.if_busy)
    return json_response(run, 202)


@routes.add("GET", SESSION + "/runs", needs="read", answer=OpenRuns)
async def list_runs(call: Call) -> Response:
    """List the running run, if any, and then the queued ones."""
    return json_response(OpenRuns(await call.log.open_runs(call.key)))


@routes.add("GET", SESSION + "/runs/{run}", needs="read", answer=Run)
async def get_run(call: Call) -> Response:
    """Show a run, open or ended."""
    return json_response(await call.log.run(call.key, call.ids["run"]))


@routes.add("POST", SESSION + "/runs/{run}/cancel", needs="write", answer=Run)
async def cancel_run(call: Call) -> Response:
    """Cancel a run. A running one has `stop` set until its worker has ended it."""
    return json_response(await call.log.cancel(call.key, call.ids["run"]))


def _event(message: dict[str, Any]) -> Event:
    if "parts" in message:
        message = {"author": "user", "content": {"role": "user", **message}}
    return read_event(message)
