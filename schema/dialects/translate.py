"""The two ways in and out: any dialect's JSON to an event, and an event to any dialect's."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import msgspec

from ..codec import Normalizer, encode
from ..errors import InvalidInput
from ..event import Dialect, Event
from ..timestamp import Timestamp
from . import shorthands
from .adk_writing import write_adk
from .parsing import as_bytes, parse_json
from .reading import ADK, NATIVE
from .recognizing import dialect_of
from .remainder import read_adk
from .rust_reading import RUST
from .rust_writing import write_rust
from .values import Json, Mismatch, describe

_EVENT_KEYS = frozenset({*ADK.fields, *RUST.fields})
_TIME_WIDTH = len(Timestamp.from_ns(0).text)
_WRITERS: dict[Dialect | None, Callable[[Event], object]] = {
    None: lambda event: event,
    "adk": write_adk,
    "adk-rust": write_rust,
}

_normalize_event = Normalizer(Event, "event")
_normalize_values = Normalizer(cast(type, Any), "event")


def decode_event(data: bytes | str | Mapping[str, Any]) -> Event:
    """Read one event in any dialect, from JSON text or parsed JSON, or raise `InvalidInput`."""
    return read_event(parse_json(_as_text(data)))


def read_event(value: Any) -> Event:
    """As `decode_event`, for a value from `parse_json`, which it uses up instead of copying."""
    if type(value) is not dict:
        raise InvalidInput(f"An event must be a JSON object, not {describe(value)}.")
    if _is_turnlog_time(value.get("timestamp")) and (event := _as_turnlog_wrote_it(value)):
        return event
    if _EVENT_KEYS.isdisjoint(value):
        raise InvalidInput(
            "This object is no event: it has no author, content or other field of one."
        )
    dialect = dialect_of(value)
    if dialect != "adk-rust" and not shorthands.KEYS.isdisjoint(value):
        shorthands.expand(value)
        dialect = dialect_of(value)
    try:
        if dialect == "adk":
            return read_adk(value)
        return RUST.read(value, dialect=dialect) if dialect else NATIVE.read(value)
    except Mismatch as mismatch:
        raise InvalidInput(str(mismatch)) from None


def decode_adk_dump(data: str | Mapping[str, Any]) -> Event:
    """As `decode_event`, for what a google-adk event has just dumped.

    That has no shorthands: a `state` or `message` in it is a field of a subclass.
    """
    try:
        return read_adk(parse_json(_as_text(data)))
    except Mismatch as mismatch:
        raise InvalidInput(str(mismatch)) from None


def encode_event(event: Event, dialect: Dialect | None = None) -> bytes:
    """One line of JSON, in turnlog's dialect unless another is named."""
    if dialect not in _WRITERS:
        raise InvalidInput(f"{dialect!r:.60} is no dialect: use 'adk', 'adk-rust' or None.")
    write = _WRITERS[dialect]
    try:
        return encode(write(event))
    except (ValueError, TypeError, AttributeError, RecursionError, Mismatch):
        # The event was built by hand and never appended. This mends it, or names its fault.
        return encode(write(_normalize_event(event)))


def _as_text(data: object) -> bytes:
    if isinstance(data, (str, bytes, bytearray, memoryview)):
        return as_bytes(data)
    try:
        return encode(data)
    except (ValueError, TypeError, RecursionError):
        return encode(_normalize_values(data))


def _is_turnlog_time(value: object) -> bool:
    return type(value) is str and len(value) == _TIME_WIDTH


def _as_turnlog_wrote_it(value: Json) -> Event | None:
    """msgspec skips unknown fields, so its result counts only if it encodes to the same text."""
    try:
        event = msgspec.convert(value, Event, dec_hook=lambda _, text: Timestamp.of(text))
    except ValueError:
        return None
    return event if encode(event) == encode(value) else None
