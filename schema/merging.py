"""When an append through a handle may follow what others wrote, and when it must not."""

from collections.abc import Iterable, Sequence

from .event import Event


def find_conflict(mine: Sequence[Event], missed: Iterable[Event]) -> str | None:
    """Why `mine` cannot follow the events that its handle `missed`; None if it can."""
    keys = {key for event in mine for key in _session_keys(event)}
    invocations = {event.invocation_id for event in mine if event.invocation_id}
    # A bare write of state belongs to no turn, so no turn can overtake it.
    in_a_turn = bool(invocations) or any(map(_says_something, mine))
    for other in missed:
        for key in _session_keys(other):
            if key in keys:
                return f"another writer set {key!r}"
        if other.invocation_id in invocations:
            if _says_something(other):
                return f"another writer added to the invocation {other.invocation_id!r}"
        elif in_a_turn and _begins_turn(other):
            return "a newer turn has begun"
    return None


def _session_keys(event: Event) -> list[str]:
    """Those that the event sets or removes."""
    return [key for scope, key, _ in event.actions.writes() if scope == "session"]


def _says_something(event: Event) -> bool:
    return any(part.text != "" for part in event.parts)


def _begins_turn(event: Event) -> bool:
    if event.actions.rewind_before_invocation_id:
        return True
    return event.author == "user" and _says_something(event) and not event.tool_results()
