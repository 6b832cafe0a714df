"""Undoing a turn: by editing its message, regenerating its answer, or a rewind."""

import asyncio

import pytest

from support.agents import Scripted
from support.events import KEY, result
from support.gateway import API_KEY
from support.waiting import eventually


async def assert_shown_as_after_a_reload(page, open_page, *texts):
    assert (page.error, [each[-1] for each in page.transcript]) == (None, list(texts))
    reloaded = await (await open_page()).do("load")
    assert (reloaded.transcript, reloaded.state) == (page.transcript, page.state)


async def test_with_the_key_an_edit_undoes_its_turn_and_those_after(agent, open_page):
    page = await open_page(token=API_KEY)
    for text, message_id in (("say One", "m1"), ("set n 2; say Two", "m2"), ("say Three", "m3")):
        await page.say(text, message_id)
    for word in ("Again", "Two"):
        await page.do("edit", f"say {word}", "m2")
        await assert_shown_as_after_a_reload(page, open_page, "say One", "One", f"say {word}", word)
        assert page.state == {}


@pytest.mark.parametrize("protocol", ["ai-sdk"])
async def test_with_the_key_an_answer_is_regenerated_each_time(agent, open_page, log):
    page = await open_page(token=API_KEY)
    await page.say("say Hi")
    for _ in range(2):
        await page.do("regenerate")
        await assert_shown_as_after_a_reload(page, open_page, "say Hi", "Hi")
    assert [each.text for each in (await log.get(KEY)).events].count("Hi") == 3


async def test_a_token_edits_only_what_its_server_has_rewound(agent, page, open_page, log):
    await page.say("say Hi", "m1")
    await page.do("edit", "say Bye", "m1")
    assert "rewind the session first" in page.error
    await log.rewind(KEY, before=(await log.run(KEY, "m1")).invocation_id, expect=2)
    await page.do("edit", "say Bye", "m1")
    await assert_shown_as_after_a_reload(page, open_page, "say Bye", "Bye")


async def rewind_last_run(log):
    await log.rewind(KEY, before=(await log.get(KEY)).events[-1].invocation_id)


async def test_a_result_that_was_rewound_is_not_resumed_and_can_be_given_anew(
    agent, page, open_page, log
):
    await page.say("ask colour")
    for colour in ("red", "blue"):
        await page.do("answer", "colour", colour)
        assert page.transcript[1:] == [
            ("call", "colour", {}, colour),
            ("text", "agent", f"Got {colour}"),
        ]
        await rewind_last_run(log)
        page = await (await open_page()).do("load")
        assert (page.transcript[1:], page.error) == ([("call", "colour", {}, None)], None)


async def test_resuming_skips_a_rewound_turn_that_lies_inside_the_last(
    deployment, page, open_page, log, tmp_path
):
    agent = Scripted(tmp_path)
    async with agent.working(deployment):
        await page.say("ask colour")
        await page.say("say Undone; fail broken")
    await rewind_last_run(log)
    assert (await (await open_page()).do("load")).error is None
    await log.submit(KEY, result("colour", "colour", response="red").content)
    early = await open_page()
    loading = asyncio.create_task(early.do("load"))

    async def has_begun():
        return (await early.do("look")).frames

    await eventually(has_begun)
    async with agent.working(deployment):
        await loading
    for shown in (early, await (await open_page()).do("load")):
        assert (shown.text, shown.error) == ("Got red", None)
