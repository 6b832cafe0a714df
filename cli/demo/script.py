"""What the demo's users and agents say. No model is called, and nothing here touches the log."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio

from ...producers import Context
from ...schema import Content, Event, EventActions, Part, ToolCall, ToolResult
from ...schema.event import new_id

APP = "demo"

_WORD_SECONDS = 0.035
_STEP_SECONDS = 0.35


@dataclass(frozen=True)
class Agent:
    name: str
    run: Callable[[Context], AsyncIterator[Event]]
    sub_agents: Sequence["Agent"] = ()


@dataclass(frozen=True)
class Scene:
    """One session: a user, the agent that answers, and the user's messages."""

    user: str
    topic: str
    agent: Agent
    messages: Sequence[str]
    state: dict[str, Any] = field(default_factory=dict)


async def _forecast(context: Context) -> AsyncIterator[Event]:
    if "forecast" in context.state:
        async for event in _say(context, "Yes: rain is likely from four, so take one along."):
            yield event
        return
    call = ToolCall(name="get_forecast", args={"city": "Lisbon"}, call_id=new_id())
    yield await _call(context, call)
    forecast = {"high_c": 19, "rain_from": "16:00"}
    yield await _result(context, call, forecast, {"forecast": forecast, "user:city": "Lisbon"})
    async for event in _say(context, "Lisbon reaches 19 °C today, with showers late in the day."):
        yield event


async def _release(context: Context) -> AsyncIterator[Event]:
    call_id, branch = new_id(), context.state.get("branch", "main")
    call = ToolCall(name="run_tests", args={"branch": branch}, call_id=call_id)
    yield await _call(context, call)
    for line in ("collected 48 tests", "cart: 20 passed", "checkout: 28 passed"):
        await anyio.sleep(_STEP_SECONDS)
        await context.emit_progress(call_id, "stdout", f"{line}\n")
    yield await _result(context, call, {"passed": 48, "failed": 0}, {"tests": "green"})
    async for event in _say(context, "All 48 tests pass. The branch is ready to ship."):
        yield event


async def _route(context: Context) -> AsyncIterator[Event]:
    async for event in _say(context, "That is one for billing. I am passing you on."):
        yield event
    actions = EventActions(state_delta={"topic": "billing"}, transfer_to_agent="billing")
    yield Event.new(context.invocation_id, actions=actions)


async def _refund(context: Context) -> AsyncIterator[Event]:
    call = ToolCall(name="refund", args={"order": 1042, "euros": 18.5}, call_id=new_id())
    yield await _call(context, call)
    refunds = context.state.get("user:refunds", 0) + 1
    yield await _result(context, call, {"status": "refunded"}, {"user:refunds": refunds})
    async for event in _say(context, "I have refunded the second charge of €18.50."):
        yield event


async def _greet(context: Context) -> AsyncIterator[Event]:
    heard = [event for event in await context.conversation() if event.author == "user"]
    text = f"I am only a script, but I got your message, number {len(heard)} of this session."
    async for event in _say(context, text):
        yield event


async def _say(context: Context, text: str) -> AsyncIterator[Event]:
    """Stream the text word by word, and close with all of it."""
    answer = Event.new(context.invocation_id)
    for word in re.findall(r"\S+\s*", text):
        await anyio.sleep(_WORD_SECONDS)
        yield answer.replace(content=_content("model", Part(text=word)), partial=True)
    yield answer.with_content(_content("model", Part(text=text)))


async def _call(context: Context, call: ToolCall) -> Event:
    await anyio.sleep(_STEP_SECONDS)
    return Event.new(context.invocation_id, content=_content("model", Part(function_call=call)))


async def _result(context: Context, call: ToolCall, response: Any, delta: dict[str, Any]) -> Event:
    await anyio.sleep(_STEP_SECONDS)
    result = ToolResult(name=call.name, response=response, call_id=call.call_id)
    return Event.new(
        context.invocation_id,
        content=_content("user", Part(function_response=result)),
        actions=EventActions(state_delta=delta),
    )


def _content(role: str, part: Part) -> Content:
    return Content(role=role, parts=(part,))


HOST = Agent("host", _greet)
"""Answers in the sessions that are no scene."""

SCENES = (
    Scene(
        user="ann",
        topic="weather",
        agent=Agent("forecaster", _forecast),
        messages=("What is the weather in Lisbon?", "Do I need an umbrella?"),
    ),
    Scene(
        user="bo",
        topic="release",
        agent=Agent("builder", _release),
        messages=("Can we ship the new checkout?",),
        state={"branch": "new-checkout"},
    ),
    Scene(
        user="cy",
        topic="support",
        agent=Agent("front_desk", _route, sub_agents=[Agent("billing", _refund)]),
        messages=("I was charged twice for order 1042.",),
    ),
)
