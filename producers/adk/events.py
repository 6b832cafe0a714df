"""google-adk's events as turnlog's, and back."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from google.adk.events import Event as AdkEvent
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from ...schema import Event, InvalidInput, Record, adk_event
from ...schema.dialects import decode_adk_dump, parse_json
from ...schema.record import decode_record
from ...schema.state import without_temp
from ...sessions.export import is_correction
from .building import build_event
from .plain import plain_from_adk, plain_from_record

ABORTED = "INVOCATION_ABORTED"
"""The error code of the events with which google-adk seals a cancelled turn."""

_DUMP: dict[str, Any] = {"by_alias": True, "exclude_none": True}
_DELTA: Any = {"actions": {"state_delta"}}
_EXACT_IN_JSON = (int, bool, type(None))


def from_adk(event: AdkEvent) -> Event:
    """The event with every field, less its `temp:` keys."""
    return _with_delta(plain_from_adk(event) or _by_json(event), event)


def to_adk(event: Event) -> AdkEvent:
    return build_event(adk_event(event))


def decode_shown(after: float | None, data: bytes) -> AdkEvent | None:
    """What google-adk is shown of a stored record, if that is not timed before `after`."""
    if (event := plain_from_record(data)) is None:
        event = _shown(decode_record(data))
    return None if event is None or (after is not None and event.timestamp < after) else event


def _shown(record: Record) -> AdkEvent | None:
    """What google-adk is shown: the event whole, unless it is an import's correction of state."""
    event = record.whole_event()
    return to_adk(event) if event and not is_correction(event) else None


def events_of(records: Iterable[Record]) -> list[AdkEvent]:
    return [event for event in map(_shown, records) if event is not None]


def is_same(one: AdkEvent, other: AdkEvent) -> bool:
    """Whether two events are equal once stored."""
    return one.id == other.id and _stored(one) == _stored(other)


def storable_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """State without its `temp:` keys. A value that has no JSON form becomes its `str`."""
    kept = without_temp(state)
    for key, value in kept.items():
        if not (_is_ascii(key) and (type(value) in _EXACT_IN_JSON or _is_ascii(value))):
            return _jsonable(kept)
    return kept


def _is_ascii(value: object) -> bool:
    return type(value) is str and value.isascii()


def _stored(event: AdkEvent) -> Event:
    return _with_delta(_by_json(event), event)


def _by_json(event: AdkEvent) -> Event:
    # The delta goes by itself: no `temp:` value is touched, and models in it keep their nulls.
    dumped = _as_json(event, _DELTA if event.actions.state_delta else None)
    return decode_adk_dump(dumped)


def _with_delta(rest: Event, event: AdkEvent) -> Event:
    if not (delta := event.actions.state_delta):
        return rest
    return replace(rest, actions=replace(rest.actions, state_delta=storable_state(delta)))


def _as_json(event: AdkEvent, exclude: Any) -> str | dict[str, Any]:
    try:
        return event.model_dump_json(exclude=exclude, fallback=str, **_DUMP)
    except ValueError:
        # This mends a lone surrogate, and names any other fault.
        return _jsonable(event.model_dump(exclude=exclude, **_DUMP))


def _jsonable(value: object) -> Any:
    try:
        try:
            return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="null")
        except UnicodeEncodeError:
            # pydantic refuses a key with a lone surrogate.
            return parse_json(json.dumps(value, default=_jsonable))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"A value cannot be stored as JSON: {error}") from error
