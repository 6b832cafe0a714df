"""Turns whatever ends a command into one message and an exit code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

import typer

from ..schema import InvalidInput, Misconfigured, SessionNotFound, TurnlogError, Unavailable
from .logs import log_last_words


class ExitCode(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141


@contextmanager
def reporting_failures() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as raised:
        error = raised
        # The first task to fail is the cause; the others follow from it.
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, typer.Exit | typer.Abort | typer.TyperException):
            raise error from None
        if os.environ.get("TURNLOG_DEBUG"):
            raise
        code, message = _explain(error)
        _finish_output()
        if message:
            log_last_words(message)
        raise typer.Exit(code) from None


def _explain(error: BaseException) -> tuple[ExitCode, str]:
    match error:
        case KeyboardInterrupt():
            return ExitCode.INTERRUPTED, ""
        case BrokenPipeError():
            return ExitCode.PIPE_CLOSED, ""
        case InvalidInput():
            return ExitCode.BAD_INPUT, str(error)
        case Unavailable() | Misconfigured():
            return ExitCode.UNAVAILABLE, str(error)
        case SessionNotFound():
            return ExitCode.FAILED, f"{error} `turnlog sessions` lists those that exist."
        case TurnlogError():
            return ExitCode.FAILED, str(error)
        case OSError(strerror=str(cause), filename=path):
            return ExitCode.FAILED, f"{cause}: {path}" if path else f"{cause}."
        case _:
            return ExitCode.FAILED, (
                f"turnlog did not expect this {type(error).__name__}: {error}\n"
                "Run the command again with TURNLOG_DEBUG=1, and report what it prints."
            )


def _finish_output() -> None:
    """Flush what can be, and drop the rest: Python would complain of it on the way out."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
