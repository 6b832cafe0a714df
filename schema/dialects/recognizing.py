"""Tells which dialect an event's JSON is in. None of them says so."""

from collections.abc import Iterator

from ..content import Part
from ..event import Dialect, Event, EventActions
from . import adk_fields as adk
from .values import Json, camel_case


def _adk_keys(ours: tuple[str, ...], adk_only: adk.Fields) -> frozenset[str]:
    return frozenset({*map(camel_case, ours), *adk_only.by_key} - {*ours})


_ADK_EVENT_KEYS = _adk_keys(Event.__struct_fields__, adk.EVENT)
_ADK_ACTION_KEYS = _adk_keys(EventActions.__struct_fields__, adk.ACTIONS)
_ADK_PART_KEYS = _adk_keys(Part.__struct_fields__, adk.PART) | {
    "thought_signature",
    "thoughtSignature",
}
_WRAPPERS = (
    "function_call",
    "function_response",
    "inline_data",
    "file_data",
    "executable_code",
    "code_execution_result",
)
# adk-rust wraps only its results, and puts their id beside the wrapper.
_WRAPPED_PART_KEYS = frozenset({*_WRAPPERS, *map(camel_case, _WRAPPERS)} - {"functionResponse"})
_RUST_FLAGS = ("partial", "turn_complete", "interrupted")


def dialect_of(data: Json) -> Dialect | None:
    """The foreign dialect of an event, or None for turnlog's own."""
    if "dialect" in data and data["dialect"] in ("adk", "adk-rust"):
        return None
    counts_seconds = type(data.get("timestamp")) in (float, int)
    if counts_seconds and "turn_complete" not in data:
        return "adk"
    parts = list(_parts(data))
    if _is_rust(data, parts):
        return "adk-rust"
    actions = data.get("actions")
    if (
        counts_seconds
        or not _ADK_EVENT_KEYS.isdisjoint(data)
        or (type(actions) is dict and not _ADK_ACTION_KEYS.isdisjoint(actions))
        or any(map(_is_adk_part, parts))
    ):
        return "adk"
    return None


def _parts(data: Json) -> Iterator[Json]:
    content = data.get("content")
    if type(content) is dict and type(parts := content.get("parts")) is list:
        yield from (part for part in parts if type(part) is dict)


def _is_rust(data: Json, parts: list[Json]) -> bool:
    if any(not _WRAPPED_PART_KEYS.isdisjoint(part) or _has_inner_id(part) for part in parts):
        return False
    if "event_metadata" in data or any(map(_is_rust_part, parts)):
        return True
    # adk-rust always writes these, and its nulls. turnlog leaves out what is unset.
    return (
        type(data.get("timestamp")) is str
        and all(data.get(flag) is not None for flag in _RUST_FLAGS)
        and (not all(data[flag] for flag in _RUST_FLAGS) or None in data.values())
    )


def _is_rust_part(part: Json) -> bool:
    return (
        ("name" in part and "args" in part)
        or ("functionResponse" in part and "id" in part)
        or ("mime_type" in part and ("data" in part or "file_uri" in part))
    )


def _is_adk_part(part: Json) -> bool:
    return not _ADK_PART_KEYS.isdisjoint(part) or _has_inner_id(part)


def _has_inner_id(part: Json) -> bool:
    steps = map(part.get, ("function_call", "function_response", "functionResponse"))
    return "id" not in part and any(type(step) is dict and "id" in step for step in steps)
