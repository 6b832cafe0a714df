import asyncio
import gc
from contextlib import suppress

import pytest
from google.adk.agents import BaseAgent
from google.adk.sessions import InMemorySessionService
from google.adk.sessions._buffered_session_service import (
    BufferedSessionService,
    BufferedSessionServiceConfig,
)
from google.adk.tools import AgentTool

from support.adk import IDS, Redacting, agent, calls, event, hang, runner_of, text_of, turn, viewed
from support.events import KEY
from support.waiting import eventually
from turnlog.producers.adk import TurnlogPlugin

HELLO = [("event", "Hi"), ("chunk", "Hel"), ("chunk", "lo"), ("event", "Hello")]


async def test_viewers_get_each_chunk_once_and_history_gets_none(service, log):
    plugins = [TurnlogPlugin(), TurnlogPlugin(name="from the command line")]
    await turn(runner_of(agent(["Hel", "lo"]), service, plugins=plugins), "Hi")
    assert [each.text for each in (await log.get(KEY)).events] == ["Hi", "Hello"]
    assert await viewed(log) == HELLO


@pytest.mark.filterwarnings("ignore::UserWarning")
async def test_chunks_do_not_overtake_events_that_are_buffered(service, log):
    config = BufferedSessionServiceConfig(max_write_delay=60)
    async with BufferedSessionService(service, config=config) as buffered:
        runner = runner_of(agent(["Hel", "lo"], ["Hel", "lo"]), buffered, plugins=[TurnlogPlugin()])
        await turn(runner, "Hi")
        await turn(runner, "Hi")
    assert await viewed(log) == HELLO * 2


async def test_another_session_service_is_left_alone():
    runner = runner_of(agent(["a", "b"]), InMemorySessionService(), plugins=[TurnlogPlugin()])
    assert list(map(text_of, await turn(runner, "Hi"))) == ["a", "b", "ab"]


async def test_an_agent_tools_own_session_reaches_no_viewer(service, log):
    tool = AgentTool(agent(["in", "ner"], name="inner"))
    root = agent(calls("inner", request="?"), ["ou", "ter"], tools=[tool])
    await turn(runner_of(root, service, plugins=[TurnlogPlugin()]), "Hi")
    assert [text for kind, text in await viewed(log) if kind == "chunk"] == ["ou", "ter"]
    assert [each.key for each in await log.list()] == [KEY]


async def test_a_chunks_temp_keys_stay_in_the_process(service, log):
    class Drafting(BaseAgent):
        async def _run_async_impl(self, ctx):
            yield event("a", {"temp:draft": "MARK", "n": 1}, partial=True)

    await turn(runner_of(Drafting(name="drafting"), service, plugins=[TurnlogPlugin()]), "Hi")
    async with log.follow(KEY) as records:
        async for record in records:
            if record.kind == "chunk":
                assert record.event.actions.state_delta == {"n": 1}
                break


@pytest.mark.parametrize(
    ("place", "chunks"), [(0, ["A ", "*** ", "word"]), (1, ["A ", "word"])], ids=["first", "last"]
)
async def test_no_order_of_plugins_lets_text_past_a_redaction(service, log, place, chunks):
    plugins = [redacting := Redacting()]
    plugins.insert(place, TurnlogPlugin())
    yielded = await turn(
        runner_of(agent(["A ", "secret ", "word"]), service, plugins=plugins), "Hi"
    )
    assert list(map(text_of, yielded)) == ["A ", "*** ", "word", "A *** word"]
    assert redacting.chunks == 3
    assert [text for _, text in await viewed(log)] == ["Hi", *chunks, "A *** word"]


async def cut_off(service, how, plugins):
    """A turn that says "A secret " in three pieces, and gets no further."""
    signal = asyncio.Event()
    ending = {
        "error": [RuntimeError("quota")],
        "abort": [signal.set, hang],
        "cancel": [lambda: task.cancel(), hang],
    }[how]

    async def streamed():
        async with service.log.follow(KEY) as records:
            async for record in records:
                if record.event and record.event.text == "ret ":
                    return

    runner = runner_of(agent(["A ", "sec", "ret ", streamed, *ending]), service, plugins=plugins)
    task = asyncio.create_task(turn(runner, "Hi", abort_signal=signal))
    with suppress(RuntimeError, asyncio.CancelledError):
        await task
    return (await service.get_session(**IDS)).events


@pytest.mark.parametrize("how", ["error", "abort", "cancel"])
async def test_an_answer_that_is_cut_off_is_kept_once_and_redacted(service, how):
    plugin = TurnlogPlugin()
    events = await cut_off(service, how, [plugin, Redacting()])
    assert [text_of(each) for each in events if each.interrupted] == ["A *** "]
    assert sum(bool(each.error_code) for each in events) == 1

    def is_forgotten():
        gc.collect()
        return not plugin._turns

    await eventually(is_forgotten)


async def test_an_answer_that_may_have_holes_is_not_kept(service):
    events = await cut_off(service, "error", [Redacting(), TurnlogPlugin()])
    assert [text for text in map(text_of, events) if text] == ["Hi"]
