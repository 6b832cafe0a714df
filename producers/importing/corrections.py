"""Corrections: the events that an import adds where old deltas would leave the wrong state."""

from collections.abc import Iterable
from typing import Any

from ...schema import Event, EventActions, Timestamp
from ...schema.codec import encode_sorted
from ...schema.draft import Draft, draft_event
from ...schema.event import new_id
from ...schema.state import apply_writes
from ...sessions.export import CORRECTION_PREFIX


def draft_correction(
    delta: dict[str, Any],
    timestamp: Timestamp | None,
    *,
    removed: Iterable[str] = (),
    prefix: str = CORRECTION_PREFIX,
) -> Draft:
    actions = EventActions(state_delta=delta, removed_keys=tuple(removed))
    return draft_event(
        Event(id=prefix + new_id(), timestamp=timestamp, author="system", actions=actions)
    )


def differences(wanted: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """The wanted values that the state does not have. As in JSON, 1 is not true."""
    return {
        key: value
        for key, value in wanted.items()
        if key not in state or encode_sorted(state[key]) != encode_sorted(value)
    }


def state_written(drafts: Iterable[Draft]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    apply_writes(state, {}, (write for draft in drafts for write in draft.writes))
    return state
