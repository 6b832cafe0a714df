"""An unknown field may be state under another name, so its `temp:` keys must not be stored."""

from typing import Any

from ..event import Event
from ..state import is_temp
from . import adk_fields as adk


def drop_unknown_temp_keys(event: Event) -> None:
    """Changes, in place, the unknown fields of the event and its actions. They must be JSON."""
    for extra, known in (event.extra, adk.EVENT), (event.actions.extra, adk.ACTIONS):
        if extra and not extra.keys() <= known.by_key.keys():
            _drop_from(extra, [key for key in extra if key not in known.by_key])


def _drop_from(holder: dict[str, Any], keys: list[str]) -> None:
    for key in keys:
        if is_temp(key):
            del holder[key]
        else:
            _drop_within(holder[key])


def _drop_within(value: Any) -> None:
    if type(value) is dict:
        _drop_from(value, list(value))
    elif type(value) is list:
        for item in value:
            _drop_within(item)
