"""Short ways to write the events and keys that most tests need."""

from turnlog.schema import Content, Event, EventActions, Part, SessionKey, ToolCall, ToolResult

KEY = SessionKey("shop", "ann", "s1")


def say(text, invocation="", **delta):
    return Event.message("agent", text, state_delta=delta, invocation_id=invocation)


def ask(text, invocation=""):
    return Event.message("user", text, invocation_id=invocation)


def chunk(text, invocation="", **delta):
    return say(text, invocation, **delta).replace(partial=True)


def setting(delta, invocation=""):
    return Event.new(invocation, author="agent", actions=EventActions(state_delta=delta))


def call(name, call_id, invocation="", **fields):
    part = Part(function_call=ToolCall(name=name, args={}, call_id=call_id))
    content = Content(role="model", parts=(part,))
    return Event.new(invocation, author="agent", content=content, **fields)


def result(name, call_id, invocation="", response=None, author="agent"):
    part = Part(function_response=ToolResult(name=name, response=response or {}, call_id=call_id))
    return Event.new(invocation, author=author, content=Content(role="user", parts=(part,)))
