"""How records read as a conversation."""

import os
import random
import re
import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.corpus import adk_events, adk_files, rust_lines
from turnlog.cli.transcript import Screen, Transcript
from turnlog.schema import (
    Content,
    Event,
    EventActions,
    FileData,
    InlineData,
    Part,
    Record,
    SessionKey,
    ToolCall,
    ToolResult,
    decode_event,
)
from turnlog.schema.codec import encode

KEY = SessionKey("shop", "ann", "s1")


def record(event, key=KEY, seq=1, **fields):
    kind = "chunk" if event.partial else "event"
    return Record(kind=kind, key=key, seq=seq, event=event, **fields)


def said(*parts, author="bot", **fields):
    return Event(author=author, content=Content(parts=parts), **fields)


def chunk(text, author="bot"):
    return Event.message(author, text, partial=True)


def call(call_id, **args):
    return Part(function_call=ToolCall(name="weather", args=args, call_id=call_id))


def result(call_id, response):
    return Part(function_response=ToolResult(name="weather", response=response, call_id=call_id))


def render(*items, labelled=False):
    transcript = Transcript(Screen(labelled=labelled))
    for item in items:
        transcript.add(item if isinstance(item, Record) else record(item))
    return transcript.screen.take()


def lines(*items):
    """What is said, without headings and margins."""
    return [line[7:] for line in render(*items).split("\n") if line.startswith(" ")]


def test_results_out_of_order_name_the_call_that_they_answer():
    calls = said(call("a", city="Oslo"), call("b", city="Rome"))
    assert lines(calls, said(result("b", 30)), said(result("a", 3))) == [
        '→ weather(city="Oslo")',
        '→ weather(city="Rome")',
        '← weather(city="Rome"): 30',
        '← weather(city="Oslo"): 3',
    ]


def test_tool_progress_is_named_after_its_tool_and_joined_into_lines():
    progress = [Event.tool_progress("i", "bot", "a", "stderr", t) for t in ("1 of", " 2\n2 of 2")]
    assert lines(said(call("a")), *progress, said(result("a", "done"))) == [
        "→ weather()",
        "  weather stderr │ 1 of 2",
        "  weather stderr │ 2 of 2",
        '← weather: "done"',
    ]


def test_thinking_media_actions_and_errors_each_get_a_line():
    event = said(
        Part(thinking="Hmm."),
        Part(inline_data=InlineData(mime_type="image/png", data=bytes(5000))),
        Part(file_data=FileData(mime_type="text/csv", file_uri="gs://b/a.csv")),
        actions=EventActions(
            state_delta={"n": None},
            artifact_delta={"a.csv": 2},
            transfer_to_agent="billing",
            escalate=True,
        ),
        error_code="429",
        error_message="Slow down",
    )
    assert lines(event) == [
        "thinking │ Hmm.",
        "[image/png, 5,000 bytes]",
        "[text/csv, gs://b/a.csv]",
        "set n = null",
        "saved a.csv, version 2",
        "⇒ transfers to billing",
        "↑ escalates",
        "✗ 429: Slow down",
    ]


def test_a_large_value_is_cut_and_text_is_not():
    text, value = lines(Event.message("bot", "a" * 9000, state_delta={"k": "b" * 9000}))
    assert text == "a" * 9000
    assert len(value) < 300 and value.endswith("…")


def test_one_answer_shows_as_it_streams_and_is_not_repeated():
    assert lines(chunk("Hel"), chunk("lo")) == ["Hello"]
    assert lines(chunk("Hel"), chunk("lo"), Event.message("bot", "Hello, Ann")) == ["Hello, Ann"]


def test_an_adk_rust_answer_is_whole_once_with_or_without_its_chunks():
    closing = record(Event.message("bot", "Ann"), earlier=(Part(text="Hello, "),))
    assert lines(closing) == ["Hello, Ann"]
    assert lines(chunk("Hel"), chunk("lo, "), closing) == ["Hello, Ann"]


def test_a_viewer_that_joins_in_mid_answer_gets_the_whole_at_its_end():
    assert lines(chunk("Ann"), Event.message("bot", "Hello, Ann"))[-1] == "Hello, Ann"


def test_an_abandoned_answer_does_not_make_the_next_one_repeat():
    events = chunk("Lost"), Event.message("user", "Hi?"), chunk("Yes"), Event.message("bot", "Yes")
    assert lines(*events) == ["Lost", "Hi?", "Yes"]


def test_the_unfinished_line_of_a_silent_stream_is_shown():
    transcript = Transcript(Screen(labelled=True))
    transcript.add(record(chunk("Let me")))
    transcript.release(silent_for=60)
    assert transcript.screen.take() == ""
    transcript.release(silent_for=0)
    assert transcript.screen.take().endswith("│ Let me\n")


@pytest.mark.parametrize("columns", [None, 120])
@pytest.mark.parametrize("seed", range(10))
def test_interleaved_sessions_each_read_as_their_own_text(seed, columns, monkeypatch):
    rng = random.Random(seed)
    texts, queues = {}, []
    for name in "abc":
        key = SessionKey("shop", "ann", name)
        text = texts[name] = " ".join(f"{name}{n}" + rng.choice(["", "", "\n"]) for n in range(99))
        cuts = [0, *sorted(rng.sample(range(1, len(text)), 150)), len(text)]
        events = [chunk(text[start:end]) for start, end in pairwise(cuts)]
        queues.append([record(each, key) for each in (*events, Event.message("bot", text))])
    turns = [queue for queue in queues for _ in queue]
    rng.shuffle(turns)
    transcript = Transcript(terminal(monkeypatch, columns, labelled=True))
    for queue in turns:
        transcript.add(queue.pop(0))

    rows = transcript.screen.take().splitlines()
    for name, text in texts.items():
        own = [row.partition("│")[2] for row in rows if row.startswith(f"shop/ann/{name}")]
        assert " ".join(own).split() == text.split()
    assert columns is None or max(map(len, rows)) <= columns


def terminal(monkeypatch, columns, *, labelled):
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout.isatty", lambda: columns is not None)
        patch.setattr("shutil.get_terminal_size", lambda: os.terminal_size((columns, 24)))
        return Screen(labelled=labelled)


def test_a_narrow_terminal_names_sessions_in_headings(monkeypatch):
    transcript = Transcript(terminal(monkeypatch, 80, labelled=True))
    for seq, name in ((1, "a"), (2, "a"), (1, "b")):
        transcript.add(record(Event.message("bot", "Hi"), SessionKey("shop", "ann", name), seq))
    assert transcript.screen.take().splitlines() == [
        "shop/ann/a  bot",
        "    1  Hi",
        "    2  Hi",
        "shop/ann/b  bot",
        "    1  Hi",
    ]


def test_a_terminal_gets_lines_broken_between_words(monkeypatch):
    words = [f"word{n} " for n in range(100)]
    for events in ([Event.message("bot", "".join(words))], map(chunk, words)):
        transcript = Transcript(terminal(monkeypatch, 60, labelled=False))
        for event in events:
            transcript.add(record(event))
        text = transcript.screen.take()
        assert re.findall(r"word\S*", text) == "".join(words).split()
        assert 50 < max(map(len, text.splitlines())) <= 60


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("a\x1b[2J]\x07\r\n\x08\x9b\x7f\u202e\u2028", min_size=1), st.booleans())
def test_no_field_passes_a_control_character_through(text, labelled):
    key = SessionKey(text, text, text)
    actions = EventActions(
        state_delta={text: text}, artifact_delta={text: 1}, transfer_to_agent=text, route=text
    )
    event = said(
        Part(text=text, thinking=text),
        Part(function_call=ToolCall(name=text, args={text: text}, call_id=text)),
        Part(function_response=ToolResult(name=text, response=text)),
        Part(file_data=FileData(mime_type=text, file_uri=text)),
        author=text,
        actions=actions,
        error_message=text,
        finish_reason=text,
    )
    events = chunk(text, text), Event.tool_progress(text, text, text, text, text), event
    shown = render(*(record(each, key) for each in events), labelled=labelled)
    assert [c for c in shown if unicodedata.category(c) in ("Cc", "Cf", "Zl") and c != "\n"] == []


def test_every_recorded_event_shows_its_text_and_its_tools():
    sessions = [map(encode, adk_events(path)) for path in adk_files()] + [rust_lines()]
    for session in sessions:
        events = [event for event in map(decode_event, session) if not event.partial]
        shown = render(*events)
        for event in events:
            assert all(word in shown for word in event.text.split() if word.isprintable())
            assert all(f"→ {each.name}(" in shown for each in event.tool_calls())
            assert all(f"← {each.name}" in shown for each in event.tool_results())
