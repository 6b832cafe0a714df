"""A point in time with nanoseconds, which `datetime` cannot hold."""

from __future__ import annotations

import re
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, total_ordering

from .errors import InvalidInput

_NS = 1_000_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d):([0-5]\d|60)(?:\.(\d+))?([Zz]|[+-]\d\d:?\d\d)", re.ASCII
)
_SECOND = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d\.", re.ASCII)
# As seconds this is the year 5138 and as milliseconds 1973, so the two cannot be confused.
_FIRST_MILLISECOND = 100_000_000_000


@total_ordering
class Timestamp:
    """A UTC time. Make one with `now`, `of` or `from_ns`.

    It is held as RFC 3339 text of one fixed width, which sorts as time does, keeps a leap
    second, and costs no parsing when a session is loaded.
    """

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def now(cls) -> Timestamp:
        return cls.from_ns(time.time_ns())

    @classmethod
    def from_ns(cls, ns: int) -> Timestamp:
        seconds, fraction = divmod(ns, _NS)
        return cls(f"{_format_second(seconds)}.{fraction:09}Z")

    @classmethod
    def of(cls, value: Timestamp | datetime | str | float) -> Timestamp:
        """Read a `datetime` with a zone, RFC 3339 text, or Unix seconds or milliseconds."""
        if type(value) is float and 1e8 <= value < _FIRST_MILLISECOND:
            # Every event from google-adk comes this way. Such a float prints with no exponent.
            seconds, _, fraction = repr(value).partition(".")
            return cls(f"{_format_second(int(seconds))}.{fraction.ljust(9, '0')}Z")
        if isinstance(value, Timestamp):
            return value
        try:
            if type(value) is str and len(value) == 30 and _is_held(value):
                # Every append comes this way.
                return cls(value)
            if isinstance(value, int | float) and not isinstance(value, bool):
                scale = _NS if abs(value) < _FIRST_MILLISECOND else _NS // 1000
                return cls.from_ns(round(Decimal(str(value)) * scale))
            text = value.isoformat() if isinstance(value, datetime) else value
            if isinstance(text, str) and (match := _RFC_3339.fullmatch(text)):
                minute, second, fraction, zone = match.groups("")
                utc = datetime.fromisoformat(f"{minute}{zone}".upper()).astimezone(UTC)
                return cls(f"{utc.isoformat()[:16]}:{second}.{fraction[:9]:0<9}Z")
        except (ValueError, ArithmeticError) as error:
            raise InvalidInput(f"{value!r:.60} is not a time: {error}") from error
        raise InvalidInput(
            f"{value!r:.60} is not a time: give Unix seconds, or a date and time with its zone, "
            "such as 2026-06-09T10:13:20Z"
        )

    @classmethod
    def parse(cls, text: str) -> Timestamp:
        """Read a time that a person has typed, where Unix seconds are text too."""
        return cls.of(float(text) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else text)

    @property
    def ns(self) -> int:
        """Nanoseconds since 1970."""
        text = self.text
        return _seconds_at_minute(text[:16]) * _NS + int(text[17:19] + text[20:29])

    @property
    def seconds(self) -> float:
        """Seconds since 1970, as google-adk counts them."""
        return self.ns / _NS

    def to_datetime(self) -> datetime:
        """The time in UTC, cut to microseconds."""
        return _EPOCH + timedelta(microseconds=self.ns // 1000)

    def __eq__(self, other: object) -> bool:
        return self.text == other.text if isinstance(other, Timestamp) else NotImplemented

    def __lt__(self, other: Timestamp) -> bool:
        return self.text < other.text if isinstance(other, Timestamp) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Timestamp({self.text!r})"


def _is_held(text: str) -> bool:
    return _is_second(text[:20]) and text.isascii() and text[20:29].isdigit() and text[29] == "Z"


@lru_cache(maxsize=64)
def _is_second(text: str) -> bool:
    return bool(_SECOND.fullmatch(text)) and _seconds_at_minute(text[:16]) is not None


@lru_cache(maxsize=64)
def _format_second(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]


@lru_cache(maxsize=64)
def _seconds_at_minute(minute: str) -> int:
    return (datetime.fromisoformat(f"{minute}Z") - _EPOCH) // timedelta(seconds=1)
