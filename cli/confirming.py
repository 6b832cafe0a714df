"""Asking before a change that cannot be undone."""

import sys
from contextlib import suppress
from typing import Annotated

import anyio
import typer

from ..schema import InvalidInput
from .failures import ExitCode
from .terminal import note, one_line

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


async def confirm(warning: str) -> None:
    """Return only if the user says yes. The question goes to standard error."""
    print(f"{one_line(warning)} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    # A regular file cannot be waited on, and is always ready.
    with suppress(OSError):
        await anyio.wait_readable(sys.stdin.fileno())
    answer = sys.stdin.buffer.readline(100).decode(errors="replace")
    if not answer:
        note("")
        raise InvalidInput("Nobody answered, so nothing was changed. Pass --yes to go on unasked.")
    if answer.strip().lower() not in ("y", "yes"):
        note("Nothing was changed.")
        raise typer.Exit(ExitCode.FAILED)
