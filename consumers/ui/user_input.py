"""What a browser may write: the user's own words and tool results, and nothing beside them."""

from ...schema import Content, Event, InlineData, InvalidInput, Part, ToolResult
from ...schema.key import check_id
from .access import Forbidden

_ROLES = (None, "user")
_ROLES_OF_RESULTS = (*_ROLES, "tool", "function")
# The log times the event itself, and it is stored in turnlog's own dialect.
_REPLACED = ("timestamp", "dialect", "author", "content")


def user_event(given: Event) -> Event:
    """A new event, made only of what is allowed. Raises `Forbidden` if more was asked for."""
    if given.id:
        check_id("event", given.id)
    content = Content(role="user", parts=tuple(map(_user_part, given.parts)))
    event = Event(id=given.id, author="user", content=content)
    for name in Event.__struct_fields__:
        if name not in _REPLACED and getattr(given, name) != getattr(event, name):
            raise Forbidden(f"A token cannot set an event's `{name}`.")
    if not (given.content and given.parts):
        raise InvalidInput("The message is empty.")
    roles = _ROLES_OF_RESULTS if len(given.tool_results()) == len(given.parts) else _ROLES
    if given.author not in ("", "user") or given.content.role not in roles:
        raise Forbidden("A token writes only as the author and role `user`.")
    if given.content.extra or given.parts != event.parts:
        raise Forbidden("A token can send only plain text, inline data and tool results.")
    return event


def _user_part(given: Part) -> Part:
    if result := given.function_response:
        plain = ToolResult(name=result.name, call_id=result.call_id, response=result.response)
        return Part(function_response=plain)
    if inline := given.inline_data:
        return Part(inline_data=InlineData(mime_type=inline.mime_type, data=inline.data))
    return Part(text=given.text or "")
