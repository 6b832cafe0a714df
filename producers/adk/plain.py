"""A short cut for the commonest event, one text with its state delta: no JSON lies in between.

Each way gives None unless the event has nothing more, and then the same as the dialect's way.
"""

from collections.abc import Callable
from operator import itemgetter

from google.adk.events import Event, EventActions
from google.adk.events.event import NodeInfo
from google.genai import types
from msgspec.structs import replace
from pydantic import BaseModel

from ... import schema
from .building import maker

_ROLES = ("user", "model")
_BARE = schema.Event()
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
    if (text := content.parts[0].text) is None or content.role not in _ROLES:
        return None
    if event.extra:
        match event.extra, event.dialect:
            case {"nodeInfo": {"path": str(path), **node}, **others}, "adk" if not (node or others):
                pass
            case _:
                return None
    plain = replace(
        _BARE,
        id=event.id,
        timestamp=event.timestamp,
        invocation_id=event.invocation_id,
        author=event.author,
        content=schema.Content(role=content.role, parts=(schema.Part(text=text),)),
        actions=replace(_BARE.actions, state_delta=delta),
        dialect=event.dialect and "adk",
        extra=event.extra,
    )
    if event != plain:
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
