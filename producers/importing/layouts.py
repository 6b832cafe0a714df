"""Reads the ways in which a file can hold a session: an export, an array, or event after event."""

from collections.abc import Callable
from typing import Any, BinaryIO

from ...schema import InvalidInput
from ...schema.dialects import read_event
from ...schema.dialects.values import describe
from ...schema.documents import read_documents
from ...sessions.export import FIRST_STATE
from .recording import Recording

_ID_KEYS = {"app": ("appName", "app_name"), "user": ("userId", "user_id"), "session": ("id",)}
# google-adk called the state `context` in 2024.
_STATE_KEYS = ("state", "context")
_SESSION_KEYS = frozenset({*_ID_KEYS["app"], *_ID_KEYS["user"], *_STATE_KEYS})
_EVENT_KEYS = frozenset({"author", "content", "actions"})
# Around an event there may be Agent Engine's wrapper, a session and its array.
_WRAPPING = 3


def read_session(
    stream: BinaryIO, recording: Recording, *, after_event: Callable[[], None]
) -> dict[str, str]:
    """Fill the recording, and return those of `app`, `user` and `session` that the file names."""
    ids: dict[str, str] | None = None
    is_first = True
    for line, document in read_documents(stream, wrapping=_WRAPPING):
        export = _as_export(document)
        if ids is not None or (export is not None and not is_first):
            raise InvalidInput(
                f"Line {line}: A session export must be alone in its file. Split the file here."
            )
        if export is not None:
            ids, events = _read_envelope(export, recording), _field(export, list, "events") or []
            places = (f"events[{index}]" for index in range(len(events)))
        elif type(document) is list:
            events, array = document, "" if is_first else f"Line {line}: "
            places = (f"{array}Event [{index}]" for index in range(len(events)))
        else:
            events, places = [document], [f"Line {line}"]
        for place, event in zip(places, events, strict=True):
            try:
                _add_event(event, recording)
            except InvalidInput as error:
                raise InvalidInput(f"{place}: {error}") from error
            after_event()
        is_first = False
    if ids is None and not (recording.events or recording.chunks):
        raise InvalidInput("It is empty." if is_first else "It holds no events.")
    return ids or {}


def _as_export(document: Any) -> dict[str, Any] | None:
    if type(document) is not dict:
        return None
    if len(document) == 1 and "output" in document:
        return _as_export(document["output"])
    # Either may have extra keys: an event a `userId`, a session an `author`.
    if _EVENT_KEYS.isdisjoint(document):
        names_session = not _SESSION_KEYS.isdisjoint(document)
        return document if names_session or "events" in document else None
    return document if type(document.get("events")) is list and "content" not in document else None


def _read_envelope(export: dict[str, Any], recording: Recording) -> dict[str, str]:
    if (state := _field(export, dict, *_STATE_KEYS)) is not None:
        try:
            recording.ends_with(state)
        except InvalidInput as error:
            raise InvalidInput(f"state: {error}") from error
    return {role: id for role, keys in _ID_KEYS.items() if (id := _field(export, str, *keys))}


def _add_event(value: Any, recording: Recording) -> None:
    if _as_export(value) is not None:
        raise InvalidInput("This is a session, not an event. Give each session a file of its own.")
    if type(value) is dict and (state := _field(value, dict, FIRST_STATE)) is not None:
        if recording.events or recording.chunks:
            raise InvalidInput("The export of another session starts here. Split the file here.")
        recording.starts_with(state)
        del value[FIRST_STATE]
    recording.add(read_event(value))


def _field(holder: dict[str, Any], kind: type, *spellings: str) -> Any:
    for key in spellings:
        if (value := holder.get(key)) is not None:
            if type(value) is not kind:
                wanted = "text" if kind is str else describe(kind())
                raise InvalidInput(f"`{key}` must be {wanted}, not {describe(value)}.")
            return value
    return None
