"""A short cut for the commonest event, one text with its state delta: no dialect lies in between.

Each way gives None unless the event has nothing more, and then the same as the dialect's way.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, Literal, get_args

import msgspec
from google.adk.events import Event, EventActions
from google.adk.events.event import NodeInfo
from google.genai import types
from pydantic import BaseModel

from ... import schema
from ...schema import Timestamp
from ...schema.codec import stored_decoder
from .building import maker

_Role = Literal["user", "model"]
_ROLES = get_args(_Role)
_OWN_FIELDS = ("id", "timestamp", "invocation_id", "author", "content", "actions", "node_info")


def _has_only(model: type[BaseModel], *names: str) -> Callable[[object], bool]:
    """A test that a value is just such a model, with no other field set."""
    bare = vars(model())
    others = [name for name in bare if name not in names]
    read = itemgetter(*others) if others else len
    unset = read(bare)
    return lambda value: type(value) is model and read(value.__dict__) == unset


_is_plain_event = _has_only(Event, *_OWN_FIELDS)
_is_plain_actions = _has_only(EventActions, "state_delta")
_is_plain_node = _has_only(NodeInfo, "path")
_is_plain_content = _has_only(types.Content, "role", "parts")
_is_plain_part = _has_only(types.Part, "text")

_make_event, _make_actions, _make_node = maker(Event), maker(EventActions), maker(NodeInfo)
_make_content, _make_part = maker(types.Content), maker(types.Part)


def plain_from_adk(event: Event) -> schema.Event | None:
    """The state delta is left out."""
    content, node, seconds = event.content, event.node_info, event.timestamp
    if not (isinstance(content, types.Content) and content.parts and content.role in _ROLES):
        return None
    [part, *others] = content.parts
    if others or not (
        _is_plain_event(event)
        and _is_plain_actions(event.actions)
        and _is_plain_node(node)
        and _is_plain_content(content)
        and _is_plain_part(part)
        and part.text
        and type(seconds) is float
        and 1e8 <= seconds < 1e11
    ):
        return None
    return schema.Event(
        id=event.id,
        timestamp=Timestamp.of(seconds),
        invocation_id=event.invocation_id,
        author=event.author,
        content=schema.Content(role=content.role, parts=(schema.Part(text=part.text),)),
        dialect="adk",
        extra={"nodeInfo": {"path": node.path}} if node.path else None,
    )


class _Only(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """Stored JSON leaves out what is unset, so an event with anything more fails to decode."""


class _Text(_Only):
    text: str


class _Content(_Only):
    role: _Role
    parts: tuple[_Text]


class _Actions(_Only):
    state_delta: dict[str, Any] = msgspec.field(default_factory=dict)


class _Node(_Only):
    path: str


class _Extra(_Only, rename="camel"):
    node_info: _Node


class _Event(_Only):
    id: str
    timestamp: Timestamp
    content: _Content
    actions: _Actions
    invocation_id: str = ""
    author: str = ""
    dialect: Literal["adk"] | None = None
    extra: _Extra | None = None


class _Record(msgspec.Struct, gc=False):
    event: _Event


_decode = stored_decoder(_Record).decode


def plain_from_record(data: bytes) -> Event | None:
    try:
        event = _decode(data).event
    except msgspec.ValidationError:
        return None
    if event.extra and not event.dialect:
        return None
    parts = [_make_part({"text": event.content.parts[0].text})]
    actions = {
        "state_delta": event.actions.state_delta,
        "artifact_delta": {},
        "requested_auth_configs": {},
        "requested_tool_confirmations": {},
    }
    return _make_event(
        {
            "id": event.id,
            "timestamp": event.timestamp.seconds,
            "invocation_id": event.invocation_id,
            "author": event.author,
            "content": _make_content({"role": event.content.role, "parts": parts}),
            "actions": _make_actions(actions),
            "node_info": _make_node({"path": event.extra.node_info.path if event.extra else ""}),
        }
    )
