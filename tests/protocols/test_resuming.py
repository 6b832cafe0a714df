"""A client that loses its stream, or its page, ends with each message once."""

import asyncio

import pytest
from redis.asyncio import Redis

from support.agents import TARGET, Scripted
from support.commands import Shell
from support.deployment import caught_up
from support.events import KEY, ask, say
from support.gateway import API_KEY, Gateway, token_for
from support.node import origin_of
from support.playing import playing, saying
from support.waiting import eventually
from turnlog.consumers.ui.protocols import ag_ui_events, thread
from turnlog.schema import Event, EventActions, Part, Record


def numbers(count):
    return "".join(f"{n} " for n in range(1, count + 1))


async def test_resuming_after_every_frame_gives_the_text_once(agent, page, log):
    await page.do("configure", {"cutAfter": 1})
    await page.say("count 100; wait go; count 100; wait end")

    async def has_begun():
        return (await log.get(KEY)).seq

    await eventually(has_begun)
    cuts, shown = 1, set()
    while page.error:
        assert page.error == "network error"
        assert numbers(200).startswith(page.text)
        shown.add(page.text)
        # From here on, a stream begins with stored chunks and goes on with live ones.
        if (cuts := cuts + 1) == 100:
            agent.open("go")
        if page.text == numbers(200):
            agent.open("end")
        await page.do("configure", {"cutAfter": cuts})
        await page.do("resume")
    assert page.transcript[1:] == [("text", "agent", numbers(200))]
    assert len(shown) > 200
    assert (await log.get(KEY)).seq == 2


async def test_a_client_goes_on_at_another_gateway_when_its_own_is_killed(
    deployment, open_page, gateway, tmp_path
):
    agent = Scripted(tmp_path)
    with Shell(tmp_path, deployment.env | agent.worker_env | {"TURNLOG_API_KEY": API_KEY}) as shell:
        shell.start("worker", TARGET)
        doomed = shell.start("serve", "--port", 0, "--json")
        async with Gateway((await doomed.prints("}")).json["url"]) as first:
            page = await open_page(on=first)
        asking = asyncio.create_task(page.say("tool look; count 5; wait go; count 5"))
        await eventually(lambda: page.shows(numbers(5)), timeout=60)
        doomed.kill()
        assert (await asking).error

        await page.do("configure", {"origin": origin_of(gateway)})
        resuming = asyncio.create_task(page.do("resume"))

        async def has_caught_up():
            await page.do("look")
            return page.requests == 2 and page.frames and page.frames[-1].get("delta") == "5 "

        await eventually(has_caught_up)
        agent.open("go")
        await resuming
    assert page.transcript[1:] == [
        ("call", "look", {}, {"ok": True}),
        ("text", "agent", numbers(10)),
    ]
    assert (page.error, agent.uses("look")) == (None, 1)


async def test_a_new_page_gets_the_history_and_the_open_answer(agent, page, open_page):
    await page.say("tool look; set n 1; say First")
    asking = asyncio.create_task(page.say("say Hel; wait go; say lo"))
    await eventually(lambda: page.shows("Hel"))
    reloaded = await open_page()
    loading = asyncio.create_task(reloaded.do("load"))
    await eventually(lambda: reloaded.shows("Hel"))
    agent.open("go")
    await asyncio.gather(asking, loading)
    assert (reloaded.text, reloaded.state, reloaded.error) == ("FirstHello", {"n": "1"}, None)
    assert reloaded.transcript == page.transcript
    assert (await reloaded.say("say Third")).text == "FirstHelloThird"


async def test_a_new_page_shows_a_message_that_waits_for_a_worker(deployment, page, log):
    await log.create(KEY)
    await log.submit(KEY, "Hi")
    loading = asyncio.create_task(page.do("load"))

    async def shows_it():
        return (await page.do("look")).transcript == [("user", "Hi")] and page.frames

    await eventually(shows_it)
    async with playing(deployment, say("Hello")):
        await loading
    assert page.transcript == [("user", "Hi"), ("text", "agent", "Hello")]


async def test_thinking_is_not_doubled_by_resuming(deployment, page, log):
    steps = [saying("Well"), saying(Part(thinking="Hm"), partial=True), saying("Yes", partial=True)]
    async with playing(deployment, *steps):
        for cut in range(1, 15):
            await page.do("configure", {"cutAfter": cut})
            await (page.say("Hi", "m1") if cut == 1 else page.do("resume"))
        await log.wait(KEY, "m1")
    await page.do("configure", {})
    await page.do("resume")
    assert page.transcript[1:] == [
        ("text", "agent", "Well"),
        ("thinking", "Hm"),
        ("text", "agent", "Yes"),
    ]


async def test_a_failure_that_was_missed_arrives_on_resuming(agent, page, log):
    await page.do("configure", {"cutAfter": 1})
    await page.say("say Half; fail broken", "m1")
    await log.wait(KEY, "m1")
    await page.do("configure", {})
    await page.do("resume")
    assert (page.text, page.error) == ("Half", "ValueError")


async def test_a_stream_that_ends_with_its_token_says_so(agent, page, open_page):
    asking = asyncio.create_task(page.say("say Hel; wait go; say lo"))
    await eventually(lambda: page.shows("Hel"))

    async def outlives_its_token():
        # On a slow machine, the token may expire before the stream has begun.
        other = await open_page(token=token_for(KEY, write=True, seconds=1))
        return "cut off" in (await other.do("resume")).error

    await eventually(outlives_its_token)
    agent.open("go")
    assert (await asking).text == "Hello"


async def test_a_stream_whose_place_redis_lost_says_so_and_can_be_resumed(
    agent, page, deployment, log
):
    asking = asyncio.create_task(page.say("say Hel; wait go; say lo"))
    await eventually(lambda: page.shows("Hel"))
    await caught_up(log)
    async with Redis.from_url(deployment.bus) as redis:
        await redis.flushall()
    assert "cut off" in (await asking).error
    agent.open("go")
    await page.do("resume")
    assert (page.text, page.error) == ("Hello", None)


async def test_a_session_that_does_not_exist_yet_loads_as_empty(page):
    await page.do("load")
    assert (page.messages, page.error) == ([], None)


@pytest.mark.parametrize("limit", ["RECENT_EVENTS", "RECENT_BYTES"])
async def test_a_long_session_is_shown_from_its_end_and_rewound_turns_not_at_all(
    page, log, monkeypatch, limit
):
    monkeypatch.setattr(thread, limit, 2 if limit == "RECENT_EVENTS" else 650)
    await log.create(KEY)
    rewind = Event(author="user", actions=EventActions(rewind_before_invocation_id="i3"))
    turns = [[ask(f"Q{n}", f"i{n}"), say("a", f"i{n}"), say("b", f"i{n}")] for n in (0, 1, 2, 3)]
    await log.append_many(KEY, [*(event for turn in turns for event in turn), rewind])
    await page.do("load")
    assert page.transcript[-3:] == [("user", "Q2"), ("text", "agent", "a"), ("text", "agent", "b")]
    assert ("user", "Q0") not in page.transcript


def test_a_snapshot_keeps_the_newest_messages_that_the_client_can_take(monkeypatch):
    monkeypatch.setattr(ag_ui_events, "MAX_SNAPSHOT_BYTES", 2500)
    records = [Record(kind="event", key=KEY, seq=n, event=ask(str(n) * 1000)) for n in range(5)]
    messages = ag_ui_events.snapshots(records)[-1]["messages"]
    assert [each["content"][0] for each in messages] == ["3", "4"]
