"""Real runners give the same events and state on turnlog as on the in-memory service."""

import asyncio
import itertools
import re

import pytest
from google.adk.agents import ParallelAgent, SequentialAgent
from google.adk.apps import ResumabilityConfig
from google.adk.apps.app import EventsCompactionConfig
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool, FunctionTool
from google.adk.workflow import Workflow

from support.adk import IDS, Script, agent, answer_to, calls, runner_of, text_of, turn
from turnlog.producers.adk import TurnlogPlugin

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def add(item: str, tool_context):
    tool_context.state["cart"] = [*tool_context.state.get("cart", []), item]
    tool_context.state.update({"user:last": item, "app:sold": True, "temp:note": "new"})
    return {"added": item}


async def streaming(start):
    root = agent(["Hel", "lo"], ["By", "e"], output_key="said")
    runner = start(root)
    yielded = await turn(runner, "Hi", state_delta={"n": 1}) + await turn(runner, "Bye")
    assert list(map(text_of, yielded)) == ["Hel", "lo", "Hello", "By", "e", "Bye"]
    return yielded, root.model.requests


async def tools(start):
    inner = agent(["Inner"], name="inner")
    steps = [calls("add", item="lamp"), calls("inner", request="?"), ["Done"]]
    root = agent(*steps, tools=[add, AgentTool(inner)])
    yielded = await turn(start(root), "A lamp")
    assert yielded[3].get_function_responses()[0].response == {"result": "Inner"}
    return yielded, root.model.requests


async def parallel_agents(start):
    # Both branches are under way at once, but in one order, whatever an append takes.
    began, ended = asyncio.Event(), asyncio.Event()
    left = agent([began.wait, "L"], name="left", output_key="temp:left")
    left.after_agent_callback = lambda callback_context: ended.set()
    right = agent(["R", began.set, ended.wait, "r"], name="right", output_key="right")
    last = agent(["Both"], name="last", instruction="{temp:left} {right}")
    both = ParallelAgent(name="both", sub_agents=[left, right])
    yielded = await turn(start(SequentialAgent(name="steps", sub_agents=[both, last])), "Go")
    assert list(map(text_of, yielded)) == ["R", "L", "L", "r", "Rr", "Both", "Both"]
    return yielded, last.model.requests


async def transfer(start):
    billing = agent(["Paid"], ["Still here"], name="billing")
    runner = start(agent(calls("transfer_to_agent", agent_name="billing"), sub_agents=[billing]))
    yielded = await turn(runner, "My bill") + await turn(runner, "Thanks")
    assert (yielded[-1].author, text_of(yielded[-1])) == ("billing", "Still here")
    return yielded, billing.model.requests


async def confirmation(start, **options):
    root = agent(calls("add", item="vase"), ["Added"])
    root.tools = [FunctionTool(add, require_confirmation=True)]
    runner = start(root, **options)
    asked = await turn(runner, "A vase")
    [request] = [each.get_function_calls()[0] for each in asked if each.long_running_tool_ids]
    resumed = await turn(runner, answer_to(request, {"confirmed": True}))
    assert resumed[0].actions.state_delta["cart"] == ["vase"]
    return asked + resumed, root.model.requests


async def resumable_confirmation(start):
    return await confirmation(start, resumability_config=ResumabilityConfig(is_resumable=True))


async def compaction(start):
    summarizer = LlmEventSummarizer(Script(steps=[["Summary"]]))
    config = EventsCompactionConfig(summarizer=summarizer, compaction_interval=2, overlap_size=0)
    root = agent(["A"], ["B"], ["C"])
    runner = start(root, events_compaction_config=config)
    yielded = [each for text in "abc" for each in await turn(runner, text)]
    assert "Summary" in str(root.model.requests[-1])
    return yielded, root.model.requests


async def rewind(start):
    steps = [calls("add", item="lamp"), ["One"], calls("add", item="vase"), ["Two"], ["Three"]]
    root = agent(*steps, tools=[add])
    runner = start(root)
    yielded = await turn(runner, "First") + await turn(runner, "Second")
    ids = {"user_id": IDS["user_id"], "session_id": IDS["session_id"]}
    await runner.rewind_async(**ids, rewind_before_invocation_id=yielded[-1].invocation_id)
    yielded += await turn(runner, "Third")
    assert (await runner.session_service.get_session(**IDS)).state["cart"] == ["lamp"]
    assert "Second" not in str(root.model.requests[-1])
    return yielded, root.model.requests


async def workflow(start):
    def shout(node_input: str):
        return node_input.upper()

    writer = agent(["dra", "ft"], name="writer")
    yielded = await turn(start(Workflow(name="flow", edges=[("START", writer, shout)])), "Go")
    assert yielded[-1].output == "DRAFT"
    return yielded, writer.model.requests


def comparable(value):
    """Its repr, with each random id and time replaced by the order of its first appearance."""
    numbers, count = {}, itertools.count()

    def number(match):
        return numbers.get(match[0]) or numbers.setdefault(match[0], f"#{next(count)}")

    return re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}|\b\d{10}\.\d+", number, repr(value)).split(", ")


@pytest.mark.parametrize(
    "scene",
    [
        streaming,
        tools,
        parallel_agents,
        transfer,
        confirmation,
        resumable_confirmation,
        compaction,
        rewind,
        workflow,
    ],
)
async def test_a_runner_behaves_as_on_the_in_memory_service(service, scene):
    async def play(store, plugins):
        seen = await scene(lambda root, **app: runner_of(root, store, plugins=plugins, **app))
        session = await store.get_session(**IDS)
        return comparable([seen, session.events, sorted(session.state.items())])

    assert await play(service, [TurnlogPlugin()]) == await play(InMemorySessionService(), [])
