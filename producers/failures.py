"""How a turn fails, and how it outlasts an outage."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ..schema import TurnlogError, Unavailable

logger = logging.getLogger("turnlog")

RETRY_SECONDS = 0.25

_T = TypeVar("_T")

Attempt = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Makes a read or an append, and decides whether to repeat it in an outage."""


class AgentError(TurnlogError):
    """An agent broke the runner's rules: by what it yielded, by a transfer, or by exiting."""


@contextmanager
def exits_as_errors() -> Iterator[None]:
    """Make an `AgentError` of what would end the process, or pass for a cancellation."""
    try:
        yield
    except (SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        raise AgentError(f"The agent raised {error!r}.") from error


def describe(error: BaseException) -> tuple[str, str]:
    """The type and message of an exception: all of it that viewers may see."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return type(error).__name__, str(error)


async def outlasting_outages(attempt: Callable[[], Awaitable[_T]]) -> _T:
    """Repeat a step that is safe to repeat until the servers answer, or it is cancelled."""
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            logger.debug("Trying again: %s", error)
            await asyncio.sleep(RETRY_SECONDS)
