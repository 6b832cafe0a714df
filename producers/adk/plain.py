"""A short cut for the commonest event, one text with its state delta: no JSON lies in between.

Each way gives None unless the event has nothing more, and then the same as the dialect's way.
"""

from collections.abc import Callable
from operator import attrgetter, itemgetter

from google.adk.events import Event, EventActions
from google.adk.events.event import NodeInfo
from google.genai import types
from pydantic import BaseModel

from ... import schema
from ...schema.content import Model
from .building import maker

_ROLES = ("user", "model")
_OWN_FIELDS = ("id", "timestamp", "invocation_id", "author", "content", "actions")


def _adk_has_only(model: type[BaseModel], *names: str) -> Callable[[object], bool]:
    """A test that a value is just such a model, with no other field set."""
    bare = vars(model())
    others = [name for name in bare if name not in names]
    read = itemgetter(*others) if others else len
    unset = read(bare)
    return lambda value: type(value) is model and read(value.__dict__) == unset


def _has_only(model: type[Model], *names: str) -> Callable[[Model], bool]:
    read = attrgetter(*(name for name in model.__struct_fields__ if name not in names))
    unset = read(model())
    return lambda value: read(value) == unset


_is_plain_adk_event = _adk_has_only(Event, *_OWN_FIELDS, "node_info")
_is_plain_adk_actions = _adk_has_only(EventActions, "state_delta")
_is_plain_adk_node = _adk_has_only(NodeInfo, "path")
_is_plain_adk_content = _adk_has_only(types.Content, "role", "parts")
_is_plain_adk_part = _adk_has_only(types.Part, "text")

_is_plain_event = _has_only(schema.Event, *_OWN_FIELDS, "dialect", "extra")
_is_plain_actions = _has_only(schema.EventActions, "state_delta")
_is_plain_part = _has_only(schema.Part, "text")

_make_event, _make_actions, _make_node = maker(Event), maker(EventActions), maker(NodeInfo)
_make_content, _make_part = maker(types.Content), maker(types.Part)


def plain_from_adk(event: Event) -> schema.Event | None:
    """The state delta is left out."""
    content, node, seconds = event.content, event.node_info, event.timestamp
    if not (isinstance(content, types.Content) and content.parts and content.role in _ROLES):
        return None
    [part, *others] = content.parts
    if others or not (
        _is_plain_adk_event(event)
        and _is_plain_adk_actions(event.actions)
        and _is_plain_adk_node(node)
        and _is_plain_adk_content(content)
        and _is_plain_adk_part(part)
        and part.text
        and type(seconds) is float
        and 1e8 <= seconds < 1e11
    ):
        return None
    return schema.Event(
        id=event.id,
        timestamp=schema.Timestamp.of(seconds),
        invocation_id=event.invocation_id,
        author=event.author,
        content=schema.Content(role=content.role, parts=(schema.Part(text=part.text),)),
        dialect="adk",
        extra={"nodeInfo": {"path": node.path}} if node.path else None,
    )


def plain_to_adk(event: schema.Event) -> Event | None:
    content, delta, path = event.content, event.actions.state_delta, ""
    if not (content and len(content.parts) == 1 and event.id and event.timestamp):
        return None
    if not (
        _is_plain_event(event)
        and _is_plain_actions(event.actions)
        and _is_plain_part(part := content.parts[0])
        and (text := part.text) is not None
        and content.role in _ROLES
        and content.extra is None
        and event.dialect != "adk-rust"
    ):
        return None
    if event.extra:
        match event.extra, event.dialect:
            case {"nodeInfo": {"path": str(path), **node}, **others}, "adk" if not (node or others):
                pass
            case _:
                return None
    actions = {
        "state_delta": delta,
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
            "content": _make_content({"role": content.role, "parts": [_make_part({"text": text})]}),
            "actions": _make_actions(actions),
            "node_info": _make_node({"path": path}),
        }
    )
