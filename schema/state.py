"""The state rules: which keys belong to whom, and how deltas fold."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from msgspec import Raw

from .errors import LimitExceeded

T = TypeVar("T")

MAX_STATE_KEY_BYTES = 1024

Scope = Literal["session", "user", "app", "artifact", "run"]
"""Who owns a value. A session's artifact versions and runs are kept as its state is."""

Write = tuple[Scope, str, Any]

REMOVED_JSON = b""
REMOVED = Raw(REMOVED_JSON)
"""What a write sets a key to in order to remove it. Null cannot serve, being a value."""


def is_temp(key: object) -> bool:
    return isinstance(key, str) and key.startswith("temp:")


def scope_of(key: str) -> Scope:
    if ":" not in key:
        return "session"
    if key.startswith("user:"):
        return "user"
    return "app" if key.startswith("app:") else "session"


def is_shared(scope: Scope) -> bool:
    return scope == "user" or scope == "app"


def own_keys(state: Mapping[str, T]) -> dict[str, T]:
    """The keys that belong to the session alone."""
    return {key: value for key, value in state.items() if scope_of(key) == "session"}


def without_temp(delta: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in delta.items() if not is_temp(key)}


def writes_of(state_delta: Mapping[str, Any], artifact_delta: Mapping[str, int]) -> list[Write]:
    """Each value that two deltas set. A write replaces the whole value, and null is a value."""
    writes: list[Write] = []
    for key, value in state_delta.items():
        writes.append((scope_of(key), key, value))
    for name, version in artifact_delta.items():
        writes.append(("artifact", name, version))
    return writes


def removals_of(keys: Iterable[str], artifacts: Iterable[str]) -> Iterator[Write]:
    """The writes that remove a session's own keys, and its artifacts."""
    for key in keys:
        if scope_of(key) == "session":
            yield "session", key, REMOVED
    for name in artifacts:
        yield "artifact", name, REMOVED


def apply_writes(state: dict[str, Any], artifacts: dict[str, int], writes: Iterable[Write]) -> None:
    """Fold writes, given in their order, into a state and its artifacts' versions."""
    for scope, key, value in writes:
        values = artifacts if scope == "artifact" else state
        if value is REMOVED:
            values.pop(key, None)
        else:
            values[key] = value


def check_state_key(key: str) -> None:
    """Keys are indexed, and PostgreSQL limits the size of an index entry."""
    if len(key) * 4 > MAX_STATE_KEY_BYTES and len(key.encode()) > MAX_STATE_KEY_BYTES:
        raise LimitExceeded(
            f"The key {key!r:.60}… is longer than the limit of {MAX_STATE_KEY_BYTES:,} bytes."
        )
