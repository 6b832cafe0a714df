"""Recorded, hostile and very long sessions in Chromium."""

import json
import random
import re

from playwright.async_api import expect

from support.corpus import adk_files, corpus_path
from support.deployment import caught_up
from support.events import KEY, ask, call, result, say
from turnlog.producers import import_files
from turnlog.schema import (
    CallTracker,
    Content,
    Event,
    Part,
    SessionKey,
    ToolCall,
    ToolResult,
    Usage,
    decode_event,
)
from turnlog.schema.codec import encode

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script> [a](javascript:alert(3)) \"'#?%/"
PIXEL = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="

# Opens a session from its address, and gives what its rows hold once the last one is there.
SHOWN = """async ([link, seq]) => {
  const until = async (check) => { while (!check()) await new Promise(requestAnimationFrame); };
  const before = document.querySelector(".session");
  location.hash = link;
  await until(() => document.querySelector(".session") !== before
    && document.querySelector(`[data-seq='${seq}']`) && document.querySelector(".panel > *"));
  return {
    texts: Object.fromEntries([...document.querySelectorAll(".event")].map(
      (row) => [row.dataset.seq, row.textContent])),
    problems: [...document.querySelectorAll(".problem, .banner")].map(
      (each) => each.textContent).join(""),
  };
}"""
# Builds every row of a session, and not only those of its tail. Gives the calls left open.
OPEN_CALLS = """async (json) => {
  const { eventRows } = await import("./console/rows.js");
  const cards = eventRows(JSON.parse(json), []).flatMap(
    (row) => [...row.build().querySelectorAll(".tool")]);
  return cards.filter((card) => card.querySelector("[data-tone=idle], [data-tone=warn]"))
    .map((card) => card.querySelector("b").textContent);
}"""
# For each result of each conversation, its call's arguments and whether that is then closed.
PAIRINGS = """async (json) => {
  const { CallTracker, membersOf } = await import("./console/calls.js");
  return JSON.parse(json).map((events) => {
    const tracker = new CallTracker();
    return events.flatMap((event, seq) => {
      const exchanges = tracker.add({ seq, event });
      return membersOf({ event }, "function_response").map((result) => exchanges.get(result))
        .map((exchange) => exchange ? [exchange.call.args, exchange.closed] : null);
    });
  });
}"""


async def test_every_corpus_session_renders_and_pairs_its_calls_as_python_does(console, log):
    results = await import_files(log, [*adk_files(), corpus_path("adk-rust/events.jsonl")])
    assert [result.error for result in results] == [None] * 35
    await console.open()
    for info in await log.list():
        records = [record async for record in log.records(info.key, first_seq=1)]
        shown = await console.page.evaluate(SHOWN, [console.link(info.key), info.seq])
        assert shown["problems"] == ""
        for record in records[-60:]:
            for part in record.whole_event().parts:
                assert (part.text or "")[:200] in shown["texts"][str(record.seq)], info.key

        tracker = CallTracker()
        for record in records:
            tracker.add(record.event)
        still_open = await console.page.evaluate(OPEN_CALLS, encode(records).decode())
        assert still_open == [each.call.name for each in tracker.open_calls()], info.key


def tangled_calls(chance):
    """Calls and results whose ids and names repeat or are missing. Arguments tell calls apart."""
    for number in range(12):
        is_call, parts = chance.random() < 0.5, []
        for index in range(chance.randint(1, 2)):
            fields = {"name": chance.choice("ab"), "call_id": chance.choice([None, "1", "2", "3"])}
            extra = {"willContinue": chance.random() < 0.1}
            parts.append(
                Part(function_call=ToolCall(args=f"{number}.{index}", **fields))
                if is_call
                else Part(function_response=ToolResult(extra=extra, **fields))
            )
        yield Event(
            author=chance.choice(["agent", "user"]),
            content=Content(parts=tuple(parts)),
            long_running_tool_ids=chance.choice([(), ("1", "a")]),
            dialect=chance.choice([None, "adk"]),
        )


async def test_tangled_calls_and_results_pair_as_they_do_in_python(console):
    conversations = [list(tangled_calls(random.Random(seed))) for seed in range(200)]
    await console.page.goto(console.url)
    found = await console.page.evaluate(PAIRINGS, encode(conversations).decode())
    for seed, events in enumerate(conversations):
        tracker = CallTracker()
        pairs = [each and [each.call.args, each.closed] for e in events for each in tracker.add(e)]
        assert found[seed] == pairs, seed


async def test_hostile_text_stays_text_wherever_it_is(console, log):
    key, page = SessionKey(HOSTILE, HOSTILE, HOSTILE), console.page
    attributes = {"onclick": HOSTILE, "href": "javascript:alert(4)", "__proto__": {"x": 1}}
    parts = [
        {"text": HOSTILE},
        {"thinking": HOSTILE},
        {"function_call": {"name": HOSTILE, "call_id": HOSTILE, "args": attributes}},
        {"function_response": {"name": HOSTILE, "call_id": "other", "response": attributes}},
        {"executable_code": {"code": HOSTILE, "language": HOSTILE}},
        {"file_data": {"file_uri": "javascript:alert(5)", "mime_type": "text/html"}},
        {"file_data": {"file_uri": "https://pictures.invalid/a.png", "mime_type": "image/png"}},
        {"inline_data": {"mime_type": "image/svg+xml", "data": "PHN2Zy8+"}},
        {"inline_data": {"mime_type": "image/gif", "data": PIXEL}},
    ]
    event = {
        **dict.fromkeys(["author", "branch", "invocation_id", "error_message"], HOSTILE),
        "content": {"parts": parts},
        "usage_metadata": {"total_token_count": 1},
        "actions": {
            "state_delta": {HOSTILE: attributes, "__proto__": 1, "constructor": HOSTILE},
            "artifact_delta": {HOSTILE: 1},
            "transfer_to_agent": HOSTILE,
        },
    }
    await log.create(key)
    await log.append(key, decode_event(json.dumps(event)))
    await log.append(key, Event.tool_progress("", HOSTILE, HOSTILE, "stdout", HOSTILE))
    await log.append(key, Event.message(HOSTILE, HOSTILE, partial=True))
    await log.submit(key, HOSTILE, run_id=HOSTILE)
    await caught_up(log)

    markup = page.locator(
        "body :is(script, [onerror], [onclick], a:not([href^='#/']), "
        "img:not([src='console/logo.svg'], [src^='data:image/gif']))"
    )
    await console.open()
    await expect(page.locator(".entries")).to_have_text(HOSTILE)
    await expect(page.locator("td").first).to_have_text(HOSTILE)
    await expect(markup).to_have_count(0)
    await page.locator("td a").click()
    for place in ("h1", ".event .body > .text", ".output", ".streaming", ".run .said"):
        await expect(page.locator(place)).to_have_text(HOSTILE)
    await expect(console.event(1)).to_contain_text("javascript:alert(5)")
    await expect(page.locator(".picture")).to_have_js_property("naturalWidth", 1)
    await expect(console.panel.locator("code")).to_have_text([HOSTILE, "__proto__", "constructor"])
    await expect(markup).to_have_count(0)
    await page.keyboard.press("j")
    for tab in ("Event", "Artifacts", "Tokens"):
        await console.show_tab(tab)
        await expect(console.panel).to_contain_text(HOSTILE)
        await expect(markup).to_have_count(0)

    # Were a script of the console to try, the browser would refuse.
    attempt = (
        "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    )
    assert await page.evaluate(attempt) == "TypeError"
    console.errors[:] = [each for each in console.errors if "TrustedHTML" not in each]


async def test_odd_numbers_and_names_do_not_change_what_a_panel_says(console, log, key):
    usage = Usage(total_token_count=2**60, cost=0.00002)
    await log.append(key, say("Hi", n=1).replace(author="a\u202eb", usage_metadata=usage))
    await console.open(key)
    # Left in the link's own text, that name would turn the seq after it around.
    await expect(console.panel.locator("a bdi")).to_have_text("a\u202eb")
    await console.show_tab("Tokens")
    await expect(console.panel.locator("dd")).to_have_text([re.compile("^1,152,"), "1", "0.00002"])


async def shown_seqs(console):
    seqs = await console.events.evaluate_all("rows => rows.map((row) => +row.dataset.seq)")
    assert seqs == list(range(seqs[0], seqs[-1] + 1))
    assert len(seqs) <= 240
    return seqs


async def test_a_session_of_20_000_events_opens_at_its_tail_and_the_page_stays_small(console, log):
    page, events = console.page, []
    for n in range(5000):
        events += [ask(f"Question {n}"), call("look", f"c{n}"), result("look", f"c{n}")]
        events.append(say(f"Answer {n}", n=n))
    await log.create(KEY)
    for start in (0, 10_000):
        await log.append_many(KEY, events[start : start + 10_000])
    await caught_up(log, timeout=60)

    await console.open(KEY)
    await expect(console.event(20_000)).to_be_in_viewport()
    reads = [url.rpartition("/")[2] for url in console.requests if "/events" in url]
    assert reads == ["events?first_seq=19941&limit=60"]
    assert "/stream?after=" in "".join(console.requests)

    # Scrolling back keeps the reader's place, and lets go of the far end.
    for _ in range(4):
        first = (await shown_seqs(console))[0]
        await console.conversation.evaluate("list => { list.scrollTop = 0 }")
        await expect(console.event(first - 60)).to_be_attached()
        await expect(console.event(first + 1)).to_be_in_viewport()
    assert (await shown_seqs(console))[-1] == 19_940
    await log.append(KEY, say("News"))
    await expect(console.conversation).to_contain_text("61 later events")
    await expect(console.event(first + 1)).to_be_in_viewport()
    await console.conversation.evaluate("list => { list.scrollTop = list.scrollHeight }")
    await expect(console.event(20_000)).to_be_attached()
    await expect(console.event(19_940)).to_be_in_viewport()

    await page.get_by_role("slider").fill("8000")
    await expect(console.event(8000)).to_be_in_viewport()
    await expect(console.panel.locator(".json")).to_have_text("1999")
    await console.button("Now").click()
    await expect(console.event(20_001)).to_be_in_viewport()

    await log.append_many(KEY, [say(f"Burst {n}") for n in range(998)] + [say("word " * 200_000)])
    await expect(console.event(21_000)).to_be_in_viewport()
    await expect(console.button("Show all 1,000,000 characters")).to_be_visible()
    assert (await shown_seqs(console))[-1] == 21_000
    assert await page.locator("*").count() < 5000
