"""The log on standard error: lines for people, or JSON if `TURNLOG_LOG` is `json`.

An exception's message may quote an event, so it is left out unless `TURNLOG_DEBUG` is set.
"""

import copy
import logging
import os
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime

from ..schema import InvalidInput, LeaseLost, Misconfigured, SessionNotFound, Unavailable
from ..schema.tracing import current_trace
from .terminal import json_bytes, note, one_line

_ABOUT_SERVERS = (Unavailable, Misconfigured, LeaseLost, SessionNotFound)


def start_logging() -> None:
    """Print what turnlog and its libraries log, from warnings up."""
    if (style := os.environ.get("TURNLOG_LOG")) not in (None, "", "text", "json"):
        raise InvalidInput(f"TURNLOG_LOG must be text or json, not {style!r:.40}.")
    logging.basicConfig(handlers=[_Handler()], level=logging.WARNING)
    # A user's module may have set up logging first, with handlers that print messages in full.
    own = logging.getLogger("turnlog")
    own.handlers, own.propagate = [_Handler()], False
    # It logs each URL, and a webhook's may hold a secret.
    logging.getLogger("httpx").setLevel(logging.WARNING)


def log_last_words(message: str) -> None:
    """Say why the command fails."""
    if _wants_json():
        note(_as_json(logging.LogRecord("turnlog", logging.ERROR, "", 0, message, None, None)))
    else:
        note(f"Error: {message}")


def _wants_json() -> bool:
    return os.environ.get("TURNLOG_LOG") == "json"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            note(_as_json(record) if _wants_json() else _as_text(record))
        except (TypeError, ValueError):
            # Whoever logs must not fail because the arguments do not fit the message.
            note(f"Could not format what {record.pathname}, line {record.lineno} logged.")


def _as_text(record: logging.LogRecord) -> str:
    time = logging.Formatter().formatTime(record, "%Y-%m-%d %H:%M:%S")
    line = f"{time} {record.levelname.lower()}: {one_line(_message(record))}"
    if not (error := _error_of(record)):
        return line
    is_ours = record.name.partition(".")[0] == "turnlog"
    return f"{line}\n{_stack(error)}" if is_ours else f"{line}: {_name(error)}"


def _as_json(record: logging.LogRecord) -> str:
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": _message(record),
    }
    if error := _error_of(record):
        fields |= {"error": type(error).__name__, "stack": _stack(error)}
    if trace := current_trace():
        _, fields["trace_id"], fields["span_id"], _ = trace["traceparent"].split("-")
    encodable = {name: text.encode(errors="replace").decode() for name, text in fields.items()}
    return json_bytes(encodable).decode()


def _error_of(record: logging.LogRecord) -> BaseException | None:
    return record.exc_info[1] if record.exc_info else None


def _message(record: logging.LogRecord) -> str:
    record = copy.copy(record)
    record.msg = _without_content(record.msg)
    if isinstance(record.args, tuple):
        record.args = tuple(map(_without_content, record.args))
    message = record.getMessage().strip()
    # asyncio goes on to describe the task, with its result or exception.
    return message.partition("\n")[0] if record.name == "asyncio" else message


def _without_content(value: object) -> object:
    if isinstance(value, BaseException) and not isinstance(value, _ABOUT_SERVERS):
        return _name(value)
    return value


def _name(error: BaseException) -> str:
    return repr(error) if os.environ.get("TURNLOG_DEBUG") else type(error).__name__


def _stack(error: BaseException) -> str:
    return "\n".join(
        "Traceback (most recent call last):\n"
        f"{''.join(traceback.format_tb(each.__traceback__))}{_name(each)}"
        for each in _with_causes(error, set())
    )


def _with_causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """The error, after those that led to it."""
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        context = None if error.__suppress_context__ else error.__context__
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for cause in (error.__cause__ or context, *members):
            yield from _with_causes(cause, seen)
        yield error
