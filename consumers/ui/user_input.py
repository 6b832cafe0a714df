"""What a browser may write: the user's own words, and the results of calls that wait for it."""

from collections.abc import Sequence

from ...schema import (
    Content,
    Event,
    Exchange,
    InlineData,
    InvalidInput,
    Part,
    Run,
    SessionKey,
    ToolResult,
    open_calls,
)
from ...schema.draft import REPEAT_WINDOW
from ...schema.key import check_id
from ...sessions import Log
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


async def check_results(
    log: Log, key: SessionKey, events: Sequence[Event], *, allow_resent: bool = False
) -> int | None:
    """Raise `Forbidden` unless each tool result answers a call that is open.

    Gives the seq at which that was so, or None if there was nothing to check.
    """
    if not any(event.tool_results() for event in events):
        return None
    # In this order, a queued result that becomes an event meanwhile is still seen.
    runs, session = await log.open_runs(key), await log.get(key)
    queued = [run.message for run in runs if run.message]
    waiting = [
        (each.call.call_id, each.call.name)
        for each in open_calls([*session.events, *queued])
        if not _is_a_workers(each, runs)
    ]
    recent = session.events[-REPEAT_WINDOW:] if allow_resent else ()
    stored = {each.id: each.replace(timestamp=None) for each in recent}
    new = [event for event in events if stored.get(event.id) != event]
    results = [result for event in new for result in event.tool_results()]
    for result in results:
        if (result.call_id, result.name) not in waiting:
            raise Forbidden(
                f"No call of {result.name!r:.60} with the id {result.call_id!r:.60} is waiting "
                "for a result."
            )
        waiting.remove((result.call_id, result.name))
    return session.seq if results else None


def _is_a_workers(exchange: Exchange, open_runs: Sequence[Run]) -> bool:
    """An ordinary call of a run that is under way is answered by its tool, not by the user."""
    invocations = (run.invocation_id for run in open_runs)
    return not exchange.long_running and exchange.event.invocation_id in invocations
