"""google-adk agents on workers."""

import asyncio
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from google.adk.agents import BaseAgent, RunConfig, SequentialAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.artifacts import InMemoryArtifactService
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool, LongRunningFunctionTool
from google.adk.workflow import Workflow
from google.genai.types import Part

from support.adk import Redacting, agent, calls, hang, viewed
from support.commands import Shell
from support.events import KEY, result
from support.waiting import eventually
from turnlog.producers import Worker
from turnlog.producers.adk import AdkDriver, TurnlogPlugin
from turnlog.schema import Event, InvalidInput, LeaseLost, SessionKey
from turnlog.schema.closing import UNKNOWN_OUTCOME

EXAMPLE = Path(__file__).parents[2] / "examples/adk_agent/agent.py"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
async def working(deployment, log):
    await log.create(KEY)

    @asynccontextmanager
    async def working(target):
        def role(log, task_status):
            return Worker(log, target, grace=0).run(task_status=task_status)

        async with deployment.running(role):
            yield

    return working


async def run(log, message, key=KEY):
    return await log.wait(key, (await log.submit(key, message)).id)


async def events(log):
    return (await log.get(KEY)).events


def results(events):
    return [each.response for event in events for each in event.tool_results()]


def resumable(root):
    return App(
        name="any", root_agent=root, resumability_config=ResumabilityConfig(is_resumable=True)
    )


TARGETS = {
    "agent": lambda root: root,
    "app with the plugin": lambda root: App(name="a", root_agent=root, plugins=[TurnlogPlugin()]),
    "workflow": lambda root: Workflow(name="flow", edges=[("START", root)]),
    "resumable sequence": lambda root: resumable(SequentialAgent(name="all", sub_agents=[root])),
}


@pytest.mark.parametrize("kind", TARGETS)
async def test_a_run_streams_once_under_its_invocation_id_with_its_delta(log, working, kind):
    async with working(TARGETS[kind](agent(["Hel", "lo"]))):
        ended = await run(log, Event.message("user", "Hi", state_delta={"n": 1}))
    session = await log.get(KEY)
    assert (ended.status, session.state) == ("done", {"n": 1})
    assert {each.invocation_id for each in session.events} == {ended.invocation_id}
    seen = [each for each in await viewed(log) if each[1]]
    assert seen == [("event", "Hi"), ("chunk", "Hel"), ("chunk", "lo"), ("event", "Hello")]


async def test_a_run_config_can_switch_streaming_off(log, working):
    async with working(AdkDriver(agent(["Hel", "lo"]), run_config=RunConfig())):
        await run(log, "Hi")
    assert await viewed(log) == [("event", "Hi"), ("event", "Hello")]


async def test_a_runner_keeps_its_plugins_and_services_and_serves_any_app(log, working):
    async def save(tool_context):
        return {"version": await tool_context.save_artifact("note", Part(text="x"))}

    root = agent(*[calls("save"), ["A ", "secret"]] * 2, tools=[save])
    artifacts, own_sessions = InMemoryArtifactService(), InMemorySessionService()
    app = App(name="mine", root_agent=root, plugins=[Redacting()])
    runner = Runner(app=app, session_service=own_sessions, artifact_service=artifacts)
    await log.create(odd := SessionKey("no identifier!", "ann", "s1"))
    async with working(runner):
        for key in (KEY, odd):
            assert (await run(log, "Hi", key)).status == "done"
            ids = {"app_name": key.app, "user_id": key.user, "session_id": key.session}
            assert await artifacts.list_artifact_keys(**ids) == ["note"]
            assert [text for _, text in await viewed(log, key)][-3:] == ["A ", "***", "A ***"]
    assert (runner.app_name, runner.session_service) == ("mine", own_sessions)


@pytest.mark.parametrize("wrap", [lambda root: root, resumable], ids=["plain", "resumable"])
@pytest.mark.parametrize("waiting_for", ["confirmation", "result"])
async def test_a_function_response_resumes_the_invocation(log, working, wrap, waiting_for):
    paid = []

    def pay():
        paid.append(1)

    confirming = waiting_for == "confirmation"
    tool = (
        FunctionTool(pay, require_confirmation=True) if confirming else LongRunningFunctionTool(pay)
    )
    async with working(wrap(agent(calls("pay"), ["Paid"], tools=[tool]))):
        first = await run(log, "Pay")
        assert paid == ([] if confirming else [1])
        call = (await log.get(KEY)).open_calls()[-1].call
        answer = result(call.name, call.call_id, response={"confirmed": True}, author="user")
        assert (await run(log, answer)).status == "done"
    session = await log.get(KEY)
    assert (paid, session.open_calls(), session.conversation()[-1].text) == ([1], [], "Paid")
    assert {each.invocation_id for each in session.events} == {first.invocation_id}


class Broken(BaseAgent):
    async def _run_async_impl(self, ctx):
        raise RuntimeError("quota")
        yield


@pytest.mark.parametrize(
    "root",
    [
        lambda: agent([RuntimeError("quota")]),
        lambda: Broken(name="broken"),
        lambda: Workflow(name="flow", edges=[("START", agent([RuntimeError("quota")]))]),
    ],
    ids=["model", "custom agent", "workflow"],
)
async def test_an_exception_fails_the_run_with_one_error_event(log, working, root):
    async with working(root()):
        ended = await run(log, "Hi")
    errors = [(e.error_code, e.error_message) for e in await events(log) if e.error_code]
    assert (ended.status, errors) == ("failed", [("RuntimeError", "quota")])


async def test_a_result_for_no_call_fails_its_run_alone(log, working):
    async with working(agent(["Fine"])):
        failed = await run(log, result("pay", "unknown", author="user"))
        assert (failed.status, (await run(log, "Hi")).status) == ("failed", "done")
    assert "Function call not found" in (await events(log))[0].error_message


@pytest.mark.parametrize("kind", TARGETS)
async def test_a_cancelled_call_is_closed_once_as_unknown(log, working, kind):
    async def pay():
        started.set()
        await hang()

    started = asyncio.Event()
    async with working(TARGETS[kind](agent(calls("pay"), ["Next"], tools=[pay]))):
        first = await log.submit(KEY, "Pay")
        await started.wait()
        await log.cancel(KEY)
        assert (await log.wait(KEY, first.id)).status == "cancelled"
        assert (await run(log, "And?")).status == "done"
    stored = await events(log)
    assert results(stored) == [UNKNOWN_OUTCOME]
    assert [each.text for each in stored if each.text] == ["Pay", "And?", "Next"]
    assert not any(each.error_code for each in stored)


async def test_a_cancelled_answer_is_kept_once(log, working):
    async with working(TARGETS["app with the plugin"](agent(["Hel", "lo", hang]))):
        first = await log.submit(KEY, "Hi")
        async with log.follow(KEY) as records:
            async for record in records:
                if record.event and record.event.text == "lo":
                    break
        await log.cancel(KEY)
        await log.wait(KEY, first.id)
    assert [(e.text, e.interrupted) for e in await events(log)] == [("Hi", False), ("Hello", True)]


async def test_a_run_that_was_ended_for_its_worker_writes_nothing_more(log):
    await log.create(KEY)
    await log.submit(KEY, "Hi")
    runs = (await log.connections.client()).runs
    started = (await runs.start_next(KEY, "paused")).run
    driver = AdkDriver(agent([lambda: runs.finish(KEY, started.id, "interrupted"), "Late"]))
    with pytest.raises(LeaseLost):
        await driver.drive(log, await log.get(KEY), started)
    assert [each.text for each in await events(log)] == ["Hi"]


async def test_an_answer_outlasts_an_outage_longer_than_an_appends_timeout(log, deployment):
    async def work(_, *, task_status):
        async with deployment.connect(timeout=0.2) as impatient:
            target = agent([deployment.redis.kill, down.set, "Paid for"])
            await Worker(impatient, target, grace=0).run(task_status=task_status)

    down = asyncio.Event()
    await log.create(KEY)
    async with deployment.running(work):
        first = await log.submit(KEY, "Hi")
        await down.wait()
        await asyncio.sleep(1)  # The length of the outage.
        deployment.redis.start()
        assert (await log.wait(KEY, first.id)).status == "done"
    assert [each.text for each in await events(log)] == ["Hi", "Paid for"]


async def test_a_run_that_begins_in_an_outage_waits_to_load_its_session(log, deployment):
    session = await log.create(KEY)
    await log.submit(KEY, "Hi")
    started = (await (await log.connections.client()).runs.start_next(KEY, "worker")).run
    deployment.redis.kill()
    asyncio.get_running_loop().call_later(0.5, deployment.redis.start)
    await AdkDriver(agent(["Hello"])).drive(log, session, started)
    assert [each.text for each in await events(log)] == ["Hi", "Hello"]


def test_anything_else_is_refused_by_name():
    with pytest.raises(InvalidInput, match="not RunConfig"):
        AdkDriver(RunConfig())


async def test_the_example_goes_on_after_its_worker_is_killed_in_a_call(log, deployment, tmp_path):
    await log.create(KEY)
    with Shell(tmp_path, deployment.env) as shell:
        command = ("worker", f"{EXAMPLE}:root_agent")
        slow = shell.start(*command, env={"SHIPPING_SECONDS": "600"})
        killed = await log.submit(KEY, "Ship A17")

        async def is_calling():
            return (await log.get(KEY)).open_calls()

        await eventually(is_calling, timeout=90)
        await slow.stop(signal.SIGKILL)
        shell.start(*command)
        assert (await log.wait(KEY, killed.id)).status == "interrupted"
        assert [(await run(log, text)).status for text in ("Well?", "Ship B2")] == ["done"] * 2
    session = await log.get(KEY)
    assert results(session.events) == [UNKNOWN_OUTCOME, {"shipped": "B2"}]
    said = [each.text for each in session.events if each.author == "shipper" and each.text]
    assert said == ["I cannot tell if that shipped.", "B2 is on its way."]
    assert session.state == {"shipped": ["B2"]}
