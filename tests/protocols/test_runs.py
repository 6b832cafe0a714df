"""A message from a real client starts a run, and all that the run does reaches that client."""

import asyncio
from base64 import b64encode

import pytest

from support.events import KEY, ask, call, result, say, setting
from support.gateway import API_KEY, bearer, path_of, token_for
from support.playing import playing, saying
from support.waiting import eventually
from turnlog.schema import Event, EventActions, InlineData, Part, SessionKey, ToolCall

THINKING = Part(thinking="Hm")


async def test_text_tools_progress_and_state_arrive(agent, page, log):
    await log.create(KEY, state={"plan": "free"})
    await page.say("say Let me look; tool look; set city Porto; say Found it", "m1")
    assert page.transcript[1:] == [
        ("text", "agent", "Let me look"),
        ("call", "look", {}, {"ok": True}),
        ("text", "agent", "Found it"),
    ]
    [(name, progress)] = page.notices
    assert (name, progress["stream"], progress["text"]) == ("tool-progress", "stdout", "working\n")
    assert progress["toolCallId"] in str(page.messages)
    assert page.state == {"plan": "free", "city": "Porto"}
    assert (page.error, page.endings, page.requests) == (None, page.frames[-1:], 1)
    assert (await log.run(KEY, "m1")).status == "done"


async def test_chunks_a_call_odd_keys_two_authors_and_an_error(deployment, open_page):
    page = await open_page(token=API_KEY)
    look = Part(function_call=ToolCall(name="look", args={"at": 1}, call_id="c1"))
    async with playing(
        deployment,
        saying("Hel", partial=True),
        saying("lo", partial=True),
        saying("Hello", look, actions=EventActions(state_delta={"a/b~c": 1})),
        result("look", "c1", response={"n": 2}),
        saying("Bye", author="second"),
        Event(error_code="Overloaded", error_message="The model is busy."),
    ):
        await page.say("Hi")
    assert page.transcript == [
        ("user", "Hi"),
        ("text", "agent", "Hello"),
        ("call", "look", {"at": 1}, {"n": 2}),
        ("text", "second", "Bye"),
    ]
    assert page.state == {"a/b~c": 1}
    assert (page.error, page.endings) == ("The model is busy.", page.frames[-1:])
    if page.protocol == "ag-ui":
        patch = [{"op": "add", "path": "/a~1b~0c", "value": 1}]
        assert {"type": "STATE_DELTA", "delta": patch} in page.frames
        assert [each.get("name") for each in page.messages] == [None, "agent", None, "second"]


async def test_agents_that_think_and_speak_at_once_are_kept_apart(deployment, page):
    async with playing(
        deployment,
        saying(THINKING, partial=True),
        saying("On", partial=True),
        saying("Tw", author="other", partial=True),
        saying("e", partial=True),
        saying("Two", author="other"),
        saying(THINKING, "One"),
    ):
        await page.say("Hi")
    expected = [("thinking", "Hm"), ("text", "agent", "One"), ("text", "other", "Two")]
    assert (page.transcript[1:], page.error) == (expected, None)


async def test_adk_rust_s_last_piece_completes_its_text(deployment, page):
    piece = {"id": "r1", "dialect": "adk-rust"}
    async with playing(deployment, saying("Hel", partial=True, **piece), saying("lo", **piece)):
        await page.say("Hi")
    assert page.text == "Hello"


async def test_text_that_is_rewritten_after_it_was_streamed_is_replaced(deployment, page):
    async with playing(
        deployment,
        saying("First"),
        saying("Side ", author="other", partial=True),
        saying(THINKING, "The secret", partial=True),
        saying(THINKING, "The ***"),
        saying("Side by side", author="other"),
    ):
        await page.say("Hi")
    assert page.error is None
    assert sorted(page.transcript) == [
        ("text", "agent", "First"),
        ("text", "agent", "The ***"),
        ("text", "other", "Side by side"),
        ("thinking", "Hm"),
        ("user", "Hi"),
    ]


async def test_keys_that_javascript_guards_do_not_break_the_stream(deployment, page):
    fetched = {"__proto__": {"admin": True}, "constructor": {"prototype": 1}}
    async with playing(
        deployment,
        call("get", "c1"),
        result("get", "c1", response=fetched),
        say('"__proto__":', __proto__=1, n=2),
    ):
        await page.say("Hi")
    assert (page.text, page.state["n"], page.error) == ('"__proto__":', 2, None)
    assert [key.strip() for key in page.transcript[1][3]] == list(fetched)


async def test_removed_keys_transfers_and_artifacts_arrive(deployment, page, log):
    await log.create(KEY, state={"gone": 1, "kept": 2})
    actions = EventActions(
        removed_keys=("gone", "never set"), artifact_delta={"a.csv": 3}, transfer_to_agent="b"
    )
    async with playing(deployment, lambda: log.append(KEY, Event(author="a", actions=actions))):
        await page.say("Hi")
    assert page.state == {"kept": 2}
    assert page.notices == [
        ["artifacts", {"author": "a", "versions": {"a.csv": 3}}],
        ["transfer", {"author": "a", "to": "b"}],
    ]


async def test_an_error_that_the_agent_gets_over_does_not_end_the_run(deployment, page):
    async with playing(deployment, Event(error_code="Busy"), say("Here")):
        await page.say("Hi")
    assert (page.text, page.error) == ("Here", None)
    assert page.notices == [["error", {"author": "agent", "code": "Busy", "message": None}]]


async def test_a_failed_run_keeps_its_text_and_ends_in_one_error(agent, page):
    await page.say("say Half of; fail no more")
    assert (page.text, page.error) == ("Half of", "ValueError")
    assert page.endings == page.frames[-1:]


async def test_a_cancelled_run_ends_without_an_error(agent, page, log):
    asking = asyncio.create_task(page.say("say Wait; tool slow never", "m1"))
    await eventually(lambda: agent.uses("slow"))
    await log.cancel(KEY, "m1")
    await asking
    [ending] = page.endings
    assert "cancelled" in str(ending)
    assert page.error is None
    assert page.transcript[-1][3]["error"].startswith("outcome unknown")


async def test_a_queued_run_shows_only_its_own_answer_but_all_state(agent, open_page, log):
    first, second = await open_page(), await open_page()
    asking = [asyncio.create_task(first.say("say One; wait go; set n 1; say more"))]
    await eventually(lambda: first.shows("One"))
    asking.append(asyncio.create_task(second.say("say Two")))

    async def is_queued():
        return len(await log.open_runs(KEY)) == 2

    await eventually(is_queued)
    agent.open("go")
    await asyncio.gather(*asking)
    assert (first.text, second.text, second.state) == ("Onemore", "Two", {"n": "1"})


async def test_a_run_cancelled_in_the_queue_ends_its_stream(page, open_page, log):
    await log.create(KEY)
    asking = asyncio.create_task(page.say("Hi", "m1"))
    await eventually(lambda: log.open_runs(KEY))
    await log.cancel(KEY)
    await asking
    assert "cancelled" in str(page.endings)
    assert (await (await open_page()).say("Hi", "m1")).error is None


async def test_deleting_the_session_ends_the_stream_in_an_error(agent, page, log):
    asking = asyncio.create_task(page.say("say Hi; wait never"))
    await eventually(lambda: page.shows("Hi"))
    await log.delete(KEY)
    assert (await asking).error == "The session was deleted."


async def test_files_go_both_ways_in_a_session_of_any_id(deployment, open_page, log):
    key, data = SessionKey("a/b", "änn", "s 1/%?"), b"\x89PNG\xff\xfe"
    image = Part(inline_data=InlineData(mime_type="image/png", data=data))
    page = await open_page(key)
    async with playing(deployment, saying(image)):
        await page.say("Look", image=b64encode(data).decode())
    assert (await log.get(key)).events[0].parts == (image, Part(text="Look"))
    url = f"data:image/png;base64,{b64encode(data).decode()}"
    assert url in str(page.frames)
    reloaded = await (await open_page(key)).do("load")
    assert url in str(reloaded.messages[0])
    assert reloaded.error is None


async def test_a_credential_that_waits_in_the_queue_is_not_shown(gateway, log):
    await log.create(KEY)
    name = "adk_request_credential"
    await log.append_many(KEY, [ask("Hi"), call(name, "c1", long_running_tool_ids=("c1",))])
    await log.submit(KEY, result(name, "c1", response={"code": "hidden"}, author="user"))
    shown = (
        await gateway.get(path_of(KEY, "/ai-sdk/messages"), headers=bearer(token_for(KEY)))
    ).text
    assert (name in shown, "hidden" in shown) == (True, False)


@pytest.mark.parametrize("has_key", [False, True])
async def test_only_the_key_is_shown_app_state_and_credentials(deployment, open_page, log, has_key):
    await log.create(KEY, state={"app:first": "hidden-1", "plan": "free"})
    login = ToolCall(name="adk_request_credential", call_id="c1", args={"id": "hidden-3"})
    token = API_KEY if has_key else token_for(KEY, write=True)
    live, reloaded = await open_page(token=token), await open_page(token=token)
    async with playing(
        deployment,
        setting({"app:second": "hidden-2"}),
        saying(Part(function_call=login)),
        call("look", "c2"),
        result("look", "c2", response={"auth_type": "apiKey", "api_key": "hidden-4"}),
    ):
        await live.say("Hi")
        seen = [str(live.frames)]
        # The first turn is now history, which takes another way than the stream.
        await live.say("Again")
    await reloaded.do("load")
    seen.append(str([reloaded.frames, reloaded.messages]))
    for shown in seen:
        assert "free" in shown
        assert [f"hidden-{n}" in shown for n in (1, 2, 3, 4)] == [has_key] * 4
