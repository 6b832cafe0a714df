"""Editing a message and regenerating an answer, which both undo a turn."""

import pytest

from support.events import KEY
from support.gateway import API_KEY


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
