"""How each error is answered."""

import logging
from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...schema import (
    BusFull,
    Conflict,
    InvalidInput,
    LimitExceeded,
    OutcomeUnknown,
    RunNotFound,
    SessionBusy,
    SessionExists,
    SessionNotFound,
    TurnlogError,
)
from .access import Forbidden, Unauthorized
from .responses import error_response

logger = logging.getLogger("turnlog")

_RETRY_AFTER_SECONDS = 1


def _refusal(status: int, code: str) -> Callable[..., Any]:
    """The caller is at fault, and is told the cause."""

    async def answer(_: Request, error: Exception) -> Response:
        return error_response(status, code, str(error))

    return answer


def _outage(code: str, message: str) -> Callable[..., Any]:
    """The servers are at fault. The cause names addresses and paths, so only the log gets it."""

    async def answer(_: Request, error: Exception) -> Response:
        logger.warning("The gateway answered 503: %s", error)
        response = error_response(503, code, message)
        response.headers["retry-after"] = str(_RETRY_AFTER_SECONDS)
        return response

    return answer


async def _unauthorized(_: Request, error: Unauthorized) -> Response:
    response = error_response(401, "unauthorized", str(error))
    response.headers["www-authenticate"] = "Bearer"
    return response


async def _busy(_: Request, error: SessionBusy) -> Response:
    return error_response(409, "busy", str(error), run_id=error.run_id)


async def _conflict(_: Request, error: Conflict) -> Response:
    return error_response(409, "conflict", str(error), expected=error.expected, actual=error.actual)


async def _no_route(*_: object) -> Response:
    message = "There is no such route. Percent-encode the ids in a path, with `/` as `%2F`."
    return error_response(404, "no_route", message)


async def _wrong_method(_: Request, error: HTTPException) -> Response:
    allowed = (error.headers or {})["Allow"]
    response = error_response(405, "method_not_allowed", f"This route takes {allowed}.")
    response.headers["allow"] = allowed
    return response


async def _fault(*_: object) -> Response:
    return error_response(500, "internal", "The gateway failed. Its log has the cause.")


ERROR_HANDLERS: dict[Any, Callable[..., Any]] = {
    InvalidInput: _refusal(400, "invalid_input"),
    ClientDisconnect: _refusal(400, "invalid_input"),
    Unauthorized: _unauthorized,
    Forbidden: _refusal(403, "forbidden"),
    RunNotFound: _refusal(404, "not_found"),
    SessionNotFound: _refusal(404, "not_found"),
    SessionExists: _refusal(409, "exists"),
    SessionBusy: _busy,
    Conflict: _conflict,
    LimitExceeded: _refusal(413, "limit_exceeded"),
    OutcomeUnknown: _outage(
        "outcome_unknown",
        "The write timed out and may have been stored. Events that have ids are safe to resend.",
    ),
    BusFull: _outage("full", "The log is full until its backlog has drained. Try again."),
    TurnlogError: _outage("unavailable", "The log's servers cannot do this now. Try again."),
    404: _no_route,
    405: _wrong_method,
    Exception: _fault,
}
