"""The browser gives the results of calls that wait for it, and decides on approvals."""

import pytest
from google.adk.tools import FunctionTool, LongRunningFunctionTool

from support import adk
from support.events import KEY
from support.playing import working
from turnlog.producers.adk import AdkDriver


async def test_a_result_from_the_browser_lets_the_agent_go_on(agent, page, open_page, log):
    await page.say("tool look; ask colour; say Which one?")
    await page.do("answer", "colour", {"is": "red"})
    assert page.transcript[1:] == [
        ("call", "look", {}, {"ok": True}),
        ("call", "colour", {}, {"is": "red"}),
        ("text", "agent", "Which one?"),
        ("text", "agent", "Got {'is': 'red'}"),
    ]
    assert (page.requests, page.error) == (2, None)
    assert (await log.get(KEY)).open_calls() == []
    assert (await (await open_page()).do("load")).transcript == page.transcript


async def test_a_resent_result_does_not_answer_a_later_call_of_the_same_id(agent, page, log):
    await page.say("ask colour")
    await page.do("answer", "colour", "red")
    await page.say("ask colour")
    await page.say("say Still there?")
    assert len((await log.get(KEY)).open_calls()) == 1
    await page.do("answer", "colour", "blue")
    assert page.text == "Got redStill there?Got blue"


async def test_an_answer_cut_off_after_a_result_resumes_with_the_call_not_run_again(agent, page):
    await page.say("say Before; ask colour")
    await page.do("configure", {"cutAfter": 2})
    assert (await page.do("answer", "colour", "red")).error
    await page.do("configure", {})
    await page.do("resume")
    assert page.transcript[1:] == [
        ("text", "agent", "Before"),
        ("call", "colour", {}, "red"),
        ("text", "agent", "Got red"),
    ]
    assert page.error is None
    if page.protocol == "ai-sdk":
        assert page.toolCallsRun == ["colour"]


@pytest.mark.parametrize("approved", [True, False])
async def test_google_adk_s_tool_runs_only_if_a_reloaded_page_approves(
    deployment, page, open_page, approved
):
    paid = []

    def pay(euros: int):
        paid.append(euros)
        return {"paid": euros}

    tool = FunctionTool(pay, require_confirmation=True)
    root = adk.agent(adk.calls("pay", euros=5), ["Do", "ne"], tools=[tool])
    async with working(deployment, AdkDriver(root)):
        await page.say("Pay")
        assert (page.transcript[1:], paid) == ([("call", "pay", {"euros": 5}, None)], [])
        reloaded = await (await open_page()).do("load")
        await reloaded.do("decide", approved)
    assert (paid, reloaded.text, reloaded.error) == ([5] * approved, "Done", None)
    assert (reloaded.transcript[1][3] == {"paid": 5}) == approved
    assert (await (await open_page()).do("load")).transcript == reloaded.transcript


async def test_what_google_adk_s_slow_tool_says_on_starting_is_not_its_result(
    deployment, page, log
):
    def export():
        return {"status": "pending"}

    root = adk.agent(
        adk.calls("export"), ["On it"], ["Ready"], tools=[LongRunningFunctionTool(export)]
    )
    async with working(deployment, AdkDriver(root)):
        await page.say("Export")
        [(name, notice)] = page.notices
        assert (name, notice["status"]) == ("tool-status", {"status": "pending"})
        await page.do("resume")
        assert len((await log.get(KEY)).open_calls()) == 1
        await page.do("answer", "export", "a.csv")
    assert (page.text, page.error) == ("On itReady", None)
