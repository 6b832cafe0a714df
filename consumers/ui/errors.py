"""How each error is answered."""

import logging

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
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
from ...sessions.meters import meters
from .access import Forbidden, Unauthorized
from .allowances import TooMany
from .responses import error_response, json_response

logger = logging.getLogger("turnlog")

# The caller is at fault, and is told the cause.
_REFUSALS: dict[type, tuple[int, str]] = {
    LimitExceeded: (413, "limit_exceeded"),
    InvalidInput: (400, "invalid_input"),
    ClientDisconnect: (400, "invalid_input"),
    Unauthorized: (401, "unauthorized"),
    Forbidden: (403, "forbidden"),
    SessionNotFound: (404, "not_found"),
    RunNotFound: (404, "not_found"),
    SessionExists: (409, "exists"),
    SessionBusy: (409, "busy"),
    Conflict: (409, "conflict"),
    TooMany: (429, "too_many"),
}
_DETAILS: dict[type, tuple[str, ...]] = {SessionBusy: ("run_id",), Conflict: ("expected", "actual")}
# The servers are at fault. The cause names addresses and paths, so only the log gets it.
_OUTAGES: dict[type, tuple[str, str]] = {
    OutcomeUnknown: (
        "outcome_unknown",
        "The write timed out and may have been stored. Events that have ids are safe to resend.",
    ),
    BusFull: ("full", "The log is full until its backlog has drained. Try again."),
}
_OTHER_OUTAGE = ("unavailable", "The log's servers cannot do this now. Try again.")
_RETRY_SOON = {"retry-after": "1"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: _RETRY_SOON, 503: _RETRY_SOON}


class Error(msgspec.Struct):
    error: str
    message: str


def describe_error(error: Exception) -> tuple[int, dict[str, object]]:
    """An error's status, and what its caller is told."""
    for kind, (status, code) in _REFUSALS.items():
        if isinstance(error, kind):
            details = {name: getattr(error, name) for name in _DETAILS.get(kind, ())}
            return status, {"error": code, "message": str(error), **details}
    logger.warning("The gateway answered 503: %s", error)
    code, message = _OUTAGES.get(type(error), _OTHER_OUTAGE)
    return 503, {"error": code, "message": message}


def answer_error(error: Exception) -> Response:
    response = _response_to(error)
    meters.request_errors[str(response.status_code)] += 1
    return response


def _response_to(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _misrouted(error)
    if not isinstance(error, TurnlogError | ClientDisconnect):
        logger.error("The gateway answered 500.", exc_info=error)
        return error_response(500, "internal", "The gateway failed. Its log has the cause.")
    status, body = describe_error(error)
    response = json_response(body, status)
    response.headers.update(_HEADERS.get(status, {}))
    return response


def _misrouted(error: HTTPException) -> Response:
    if not (allowed := (error.headers or {}).get("allow")):
        message = "There is no such route. Percent-encode the ids in a path, with `/` as `%2F`."
        return error_response(404, "no_route", message)
    response = error_response(405, "method_not_allowed", f"This route takes {allowed}.")
    response.headers["allow"] = allowed
    return response
