"""What a handler's failure means, and how long to wait after one."""

import random
import traceback

from ..schema import Unavailable
from .definition import Consumer

LONGEST_PAUSE = 30.0
FIRST_PARKED_PAUSE = 60.0
LONGEST_PARKED_PAUSE = 3600.0

_REASON_CHARACTERS = 500


class Safe(Exception):
    """An error of turnlog's own making, whose message holds nothing of a record."""


class TryLater(Unavailable):
    """For a handler to raise when what it calls is down or busy. `seconds` is the least wait."""

    def __init__(self, message: str, *, seconds: float = 0.0) -> None:
        super().__init__(message)
        self.seconds = seconds


class MaybeOutage(Exception):
    """A failure that is the record's fault only if other records go through meanwhile."""


def cause_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def is_outage(consumer: Consumer, error: BaseException, *, others_went_through: bool) -> bool:
    if isinstance(error, (Unavailable, ConnectionError, *consumer.outages)):
        return True
    return isinstance(error, TimeoutError | MaybeOutage) and not others_went_through


def retry_pause(consumer: Consumer, error: BaseException, tries: int) -> float:
    asked = min(error.seconds, LONGEST_PARKED_PAUSE) if isinstance(error, TryLater) else 0
    return max(asked, _backed_off(consumer.pause, max(consumer.pause, LONGEST_PAUSE), tries))


def parked_pause(tries: int) -> float:
    return _backed_off(FIRST_PARKED_PAUSE, LONGEST_PARKED_PAUSE, tries)


def _backed_off(first: float, longest: float, tries: int) -> float:
    # The spread keeps sessions that failed together from coming back together.
    return min(first * 2 ** min(tries - 1, 30), longest) * random.uniform(0.75, 1)


def summary(error: BaseException) -> str:
    """The error without its message, which may quote a record: fit for logs and for Redis."""
    if isinstance(error, Safe):
        return str(error)
    return f"Its handler raised {type(error).__name__}{_place(error)}."


def reason(error: BaseException) -> str:
    """The error with its message. It is kept in history, and goes when its session does."""
    if isinstance(error, Safe):
        return str(error)
    message = traceback.format_exception_only(error)[-1].strip()
    return _storable(message[:_REASON_CHARACTERS]) + _place(error)


def _place(error: BaseException) -> str:
    """The line of the user's function that led to the error."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__package__") != __package__:
            return _storable(f" ({frame.f_code.co_filename}, line {line})")
    return ""


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "?")
