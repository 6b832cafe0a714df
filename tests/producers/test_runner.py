"""The runner, in the caller's process."""

import asyncio
import random
from contextlib import aclosing
from types import SimpleNamespace

import anyio
import pytest

from support.agents import Scripted
from support.events import KEY, ask, call, chunk, result, say, setting
from support.waiting import eventually
from turnlog.producers import AgentError, Runner
from turnlog.schema import (
    Conflict,
    Event,
    EventActions,
    InvalidInput,
    OutcomeUnknown,
    SessionNotFound,
)


@pytest.fixture
async def log(log):
    await log.create(KEY)
    return log


@pytest.fixture
def scripted(tmp_path):
    return Scripted(tmp_path)


def agent_of(run, name="agent", *sub_agents):
    return SimpleNamespace(name=name, run=run, sub_agents=sub_agents)


def acting(**actions):
    return Event(actions=EventActions(**actions))


async def turn(log, agent, message="Hi"):
    return [event async for event in Runner(log, agent).run(KEY, message)]


async def test_events_are_signed_and_stored_before_they_are_yielded(log):
    async def run(context):
        assert context.key == KEY
        yield chunk("Hel").replace(author="")
        yield say("Hello").replace(author="", id="")
        yield say("Mine", "other").replace(author="guest", branch="b")

    seen = []
    async for event in Runner(log, agent_of(run, "greeter")).run(
        KEY, ask("Hi").replace(branch="a")
    ):
        assert event.partial or (await log.get(KEY)).events[-1] == event
        seen.append((event.author, event.invocation_id, event.branch))
    message, *stored = (await log.get(KEY)).events
    assert (message.author, message.text, len(stored)) == ("user", "Hi", 2)
    assert seen == [("greeter", message.invocation_id, "a")] * 2 + [("guest", "other", "b")]


async def test_the_context_stays_current_and_side_writes_merge(log):
    async def run(context):
        assert "temp:draft" not in context.state
        yield setting({"temp:draft": print, "n": context.state.get("n", 0) + 1})
        await log.append(KEY, setting({"ui_tab": context.invocation_id}))
        yield say("Done")
        assert context.state["temp:draft"] is print
        assert context.state["ui_tab"] == context.invocation_id
        texts = [event.text for event in await context.conversation()]
        assert texts == ["Hi", "Done"] * context.state["n"]

    for _ in range(2):
        await turn(log, agent_of(run))
    state = (await log.get(KEY)).state
    assert (sorted(state), state["n"]) == (["n", "ui_tab"], 2)


@pytest.mark.parametrize("seed", range(5))
async def test_the_end_of_a_conversation_is_the_same_however_little_is_loaded(log, seed):
    pick, events, pending = random.Random(seed), [], []
    for n in range(300):
        invocation, kind = f"i{n // 5}", pick.random()
        if kind < 0.2:
            pending.append(f"c{n}")
            events.append(call("tool", f"c{n}", invocation))
        elif kind < 0.35 and pending:
            events.append(result("tool", pending.pop(pick.randrange(len(pending))), invocation))
        elif kind < 0.37:
            events.append(acting(rewind_before_invocation_id=f"i{max(0, n // 5 - 3)}"))
        else:
            events.append(say(str(n), invocation) if kind < 0.7 else setting({"n": n}, invocation))
    await log.append_many(KEY, events)

    async def run(context):
        whole = await log.get(KEY)
        for last in (0, 1, 3, 10, 20, 50, 1000, None):
            assert await context.conversation(last=last) == whole.conversation(last=last)
        yield say("Checked")

    assert len(await turn(log, agent_of(run))) == 1


async def test_progress_reaches_the_caller_while_the_tool_runs(log, scripted):
    async for event in Runner(log, scripted).run(KEY, "tool build go"):
        if event.tool_progress_stream():
            assert len((await log.get(KEY)).open_calls()) == 1
            scripted.open("go")
    assert event.tool_results()


def team():
    async def run(context):
        verb, _, name = context.message.text.partition(" ")
        earlier = await context.conversation(last=1)
        yield say("Here").replace(author="")
        if verb == "loop" or (verb == "to" and earlier == [context.message]):
            yield acting(transfer_to_agent=name)
            yield say("Never said")
        elif verb == "escalate":
            yield acting(escalate=True)
            yield say("Never said")
        elif verb == "ask":
            yield call("approve", name, long_running_tool_ids=(name,)).replace(author="")

    billing = agent_of(run, "billing", agent_of(run, "refunds"))
    return agent_of(run, "root", billing, agent_of(run, "shipping"))


async def speakers(log, message):
    return [event.author for event in await turn(log, team(), message) if event.text]


async def test_the_agent_transferred_to_keeps_the_conversation_until_it_escalates(log):
    assert await speakers(log, "to refunds") == ["root", "refunds"]
    await log.append_many(KEY, [setting({"n": n}) for n in range(100)])
    assert await speakers(log, "to shipping") == ["refunds", "shipping"]
    assert await speakers(log, "escalate") == ["shipping"]
    assert (await log.get(KEY)).events[-1].actions.escalate
    assert await speakers(log, "Hi") == ["root"]


async def test_a_rewind_takes_back_a_transfer(log):
    [first, *_] = await turn(log, team(), "to billing")
    await log.append(KEY, acting(rewind_before_invocation_id=first.invocation_id))
    assert await speakers(log, "Hi") == ["root"]


async def test_a_late_result_goes_to_the_agent_that_made_the_call(log):
    for message in ("to billing", "ask c1", "to shipping"):
        await turn(log, team(), message)
    await log.append_many(KEY, [setting({"n": n}) for n in range(100)])
    assert await speakers(log, result("approve", "c1").content) == ["billing"]
    assert (await log.get(KEY)).open_calls() == []


@pytest.mark.parametrize(
    ("message", "cause"), [("to nobody", "no agent 'nobody'"), ("loop billing", "25 times")]
)
async def test_a_transfer_that_leads_nowhere_ends_in_an_error_event(log, message, cause):
    with pytest.raises(AgentError, match=cause):
        await turn(log, team(), message)
    assert cause in (await log.get(KEY)).events[-1].error_message


@pytest.mark.parametrize(
    ("step", "raised", "cause"),
    [
        ("fail No luck", ValueError, "No luck"),
        ("junk", AgentError, "yielded a str"),
        ("exit", AgentError, "SystemExit"),
        ("cancel", AgentError, "CancelledError"),
    ],
)
async def test_a_failure_is_an_error_event_and_reaches_the_caller(
    log, scripted, step, raised, cause
):
    seen = []
    with pytest.raises(raised, match=cause):
        async for event in Runner(log, scripted).run(KEY, f"count 2; {step}"):
            seen.append(event)
    _, kept, failure = (await log.get(KEY)).events
    assert seen[-2:] == [kept, failure]
    assert (kept.text, kept.interrupted) == ("1 2 ", True)
    assert failure.error_code == raised.__name__ and cause in failure.error_message


async def test_text_that_is_only_streamed_is_kept(log):
    async def run(context):
        yield chunk("Hel")
        yield chunk("lo")

    await turn(log, agent_of(run))
    assert [(e.text, e.interrupted) for e in (await log.get(KEY)).events[1:]] == [("Hello", False)]


@pytest.mark.parametrize("how", ["closed", "dropped", "task cancelled", "scope cancelled"])
@pytest.mark.parametrize("script", ["count 1; wait never", "tool pay never"])
async def test_a_turn_that_is_cut_short_is_closed(log, scripted, script, how):
    async def read(then):
        async for event in Runner(log, scripted).run(KEY, script):
            if event.partial and then():
                break

    if how == "closed":
        async with aclosing(Runner(log, scripted).run(KEY, script)) as events:
            while not (await anext(events)).partial:
                pass
    elif how == "dropped":
        await read(lambda: True)
    elif how == "task cancelled":
        task = asyncio.create_task(read(lambda: not task.cancel()))
        await asyncio.wait([task])
        assert task.cancelled()
    else:
        with anyio.CancelScope() as scope:
            await read(scope.cancel)

    async def is_closed():
        last = (await log.get(KEY)).events[-1]
        if script.startswith("count"):
            return (last.text, last.interrupted) == ("1 ", True)
        return last.tool_results() and "unknown" in last.tool_results()[0].response["error"]

    assert await (eventually(is_closed) if how == "dropped" else is_closed())


async def test_a_cancellation_at_any_step_leaves_each_call_one_result(log, scripted):
    for steps in range(0, 400, 8):
        task = asyncio.create_task(turn(log, scripted, "tool a; tool b"))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    events = (await log.get(KEY)).events
    calls = [each.call_id for event in events for each in event.tool_calls()]
    assert calls == [each.call_id for event in events for each in event.tool_results()]


async def test_a_turn_that_is_overtaken_only_closes_its_call(log, scripted):
    with pytest.raises(Conflict, match="newer turn"):
        async for event in Runner(log, scripted).run(KEY, "tool pay; say Paid"):
            if event.tool_calls():
                await log.append(KEY, ask("Never mind", "newer"))
    *_, newer, closing = (await log.get(KEY)).events
    assert newer.text == "Never mind"
    assert "unknown" in closing.tool_results()[0].response["error"]


@pytest.mark.parametrize("written", [True, False])
@pytest.mark.parametrize("unsure", ["call", "result"])
async def test_an_overtaken_turn_closes_its_calls_as_the_log_has_them(
    log, monkeypatch, unsure, written
):
    async def overtaken(session, event):
        await log.append_many(KEY, [event] * written + [ask("Never mind", "newer")])
        raise OutcomeUnknown("No answer")

    async def run(context):
        for name, event in (("call", call("pay", "c1")), ("result", result("pay", "c1"))):
            if name == unsure:
                monkeypatch.setattr("turnlog.sessions.Session.append", overtaken)
            yield event

    with pytest.raises(OutcomeUnknown):
        await turn(log, agent_of(run))
    events = (await log.get(KEY)).events
    calls = [each.call_id for event in events for each in event.tool_calls()]
    assert calls == [each.call_id for event in events for each in event.tool_results()]
    assert len(calls) == (written or unsure == "result")


async def test_one_runner_serves_one_event_loop_after_another(log, deployment, scripted):
    runner = Runner(deployment.connect(), scripted)

    async def answer(text):
        return [event async for event in runner.run(KEY, f"say {text}")][-1].text

    for text in ("one", "two"):
        assert await asyncio.to_thread(asyncio.run, answer(text)) == text


async def test_bad_agents_and_unknown_sessions_are_refused(log, scripted):
    async def returns(context):
        return say("Hi")

    twins = agent_of(scripted.run, "a", agent_of(scripted.run, "a"))
    for agent in (7, Scripted, agent_of(returns), agent_of(scripted.run, "user"), twins):
        with pytest.raises(InvalidInput):
            Runner(log, agent)
    await log.delete(KEY)
    with pytest.raises(SessionNotFound):
        await turn(log, scripted)


async def test_a_call_whose_append_timed_out_is_closed(log, monkeypatch):
    async def store_and_time_out(session, event):
        await log.append(KEY, event)
        raise OutcomeUnknown("No answer")

    async def run(context):
        monkeypatch.setattr("turnlog.sessions.Session.append", store_and_time_out)
        yield call("pay", "c1")

    with pytest.raises(OutcomeUnknown):
        await turn(log, agent_of(run))
    session = await log.get(KEY)
    assert session.open_calls() == []
    assert [len(event.tool_calls()) for event in session.events] == [0, 1, 0, 0]
