"""What google-adk's event has no place for, carried through it and put back afterwards.

A remainder lists the changes that turn the event as read from google-adk's JSON into the event
that was written. Each has a `path` in turnlog's JSON, the `value` that belongs there, and what
`was` put in its place; either is left out where there is none.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..codec import encode
from ..event import Event
from .reading import ADK, NATIVE
from .values import Json

KEY = "turnlog.remainder"

_ABSENT = msgspec.UNSET


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    path: list[str | int]
    value: Any = _ABSENT
    was: Any = _ABSENT


def remainder_of(event: Event, written: Json) -> list[Json]:
    """What `written`, the event in google-adk's dialect, lacks."""
    read_back = ADK.read(_as_json(written), dialect="adk")
    return _as_json(list(_changes([], _as_json(event), _as_json(read_back))))


def read_adk(data: Json) -> Event:
    """Read an event in google-adk's dialect, with any remainder that it carries put back."""
    changes = _take(data, KEY)
    for key in ("customMetadata", "custom_metadata"):
        if type(metadata := data.get(key)) is dict and (carried := _take(metadata, KEY)):
            changes += carried
            data[key] = metadata or None
    event = ADK.read(data, dialect="adk")
    if not changes:
        return event
    native = _as_json(event)
    for change in changes:
        _apply(change, native)
    return NATIVE.read(native)


def _as_json(value: object) -> Any:
    return msgspec.json.decode(encode(value))


def _changes(path: list[str | int], value: Any, was: Any) -> Iterator[_Change]:
    if type(value) is dict and type(was) is dict:
        for key in value | was:
            yield from _changes([*path, key], value.get(key, _ABSENT), was.get(key, _ABSENT))
    elif type(value) is list and type(was) is list and len(value) == len(was):
        for index, pair in enumerate(zip(value, was, strict=True)):
            yield from _changes([*path, index], *pair)
    elif value != was:
        yield _Change(path, value, was)


def _take(holder: Json, key: str) -> list[_Change]:
    if key not in holder:
        return []
    try:
        changes = msgspec.convert(holder[key], list[_Change])
    except msgspec.ValidationError:
        return []
    del holder[key]
    return changes


def _apply(change: _Change, holder: Any) -> None:
    """Make the change, unless something else has edited that place since: its edit stands."""
    try:
        *steps, last = change.path
        for step in steps:
            holder = holder[step]
        is_key = type(holder) is dict and type(last) is str
        if (holder.get(last, _ABSENT) if is_key else holder[last]) != change.was:
            return
        if change.value is _ABSENT:
            del holder[last]
        else:
            holder[last] = change.value
    except (LookupError, TypeError, ValueError):
        return
