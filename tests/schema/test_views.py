import pytest
from google.adk.events import Event as AdkEvent
from google.adk.events._rewind_events import get_active_events
from hypothesis import given
from hypothesis import strategies as st

from support import corpus
from support.strategies import seeded
from turnlog.schema import (
    CallTracker,
    Compaction,
    Content,
    Event,
    EventActions,
    InvalidInput,
    Part,
    Timestamp,
    ToolCall,
    ToolResult,
    active_events,
    adk_event,
    artifact_versions,
    conversation,
    decode_event,
    earlier_parts,
    open_calls,
)


def holding(id, *parts, **fields):
    return Event(id=id, content=Content(parts=parts), **fields)


def say(text, at=0, **fields):
    return holding(text, Part(text=text), timestamp=Timestamp.of(at), **fields)


def call(call_id, name="tool", args=None, **fields):
    part = Part(function_call=ToolCall(name=name, call_id=call_id, args=args))
    return holding(f"call {call_id}", part, **fields)


def result(call_id, name="tool", **fields):
    part = Part(function_response=ToolResult(name=name, call_id=call_id))
    return holding(f"result {call_id}", part, **fields)


def summary(text, start, end):
    compaction = Compaction(
        start_timestamp=Timestamp.of(start),
        end_timestamp=Timestamp.of(end),
        compacted_content=Content(role="model", parts=(Part(text=text),)),
    )
    return Event(
        id=text, timestamp=Timestamp.of(end + 0.5), actions=EventActions(compaction=compaction)
    )


def rewind(before, **fields):
    return Event(id="rewind", actions=EventActions(rewind_before_invocation_id=before), **fields)


def ids(events):
    return [event.id for event in events]


PARALLEL = [say("user"), call("A"), call("B"), result("B"), result("A"), say("answer")]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (0, []),
        (1, ["answer"]),
        (2, ["call A", "result A", "answer"]),
        (3, ["call A", "call B", "result B", "result A", "answer"]),
        (99, ids(PARALLEL)),
    ],
)
def test_a_window_brings_the_calls_of_its_results(last, expected):
    assert ids(conversation(PARALLEL, last=last)) == expected


def test_a_tail_loses_the_results_whose_calls_it_lacks():
    assert ids(conversation(PARALLEL[-3:])) == ["answer"]
    assert ids(conversation(PARALLEL[-4:], last=3)) == ["call B", "result B", "answer"]


def test_only_the_result_is_cut_from_an_event_that_says_more():
    mixed = holding("mixed", *result("A").parts, Part(text="note"))
    assert [event.parts for event in conversation([mixed])] == [(Part(text="note"),)]


def test_a_negative_window_is_refused():
    with pytest.raises(InvalidInput, match="last"):
        conversation([], last=-1)


def test_chunks_and_events_without_content_are_not_conversation():
    assert ids(conversation([say("He", partial=True), say("Hello"), Event(id="state")])) == [
        "Hello"
    ]


def test_a_branch_sees_itself_and_its_ancestors():
    events = [say(name, branch=name) for name in ("", "a", "a.b", "a.bc", "a.b.c", "x")]
    assert ids(conversation(events, branch="a.bc")) == ["", "a", "a.bc"]
    assert conversation(events) == events


def test_a_summary_is_not_given_what_asks_to_be_skipped():
    events = [say("a"), say("b", actions=EventActions(skip_summarization=True))]
    assert ids(conversation(events, for_summary=True)) == ["a"]
    assert ids(conversation(events)) == ["a", "b"]


@pytest.mark.parametrize(
    ("summaries", "expected"),
    [
        ([summary("S", 2, 3)], ["1", "S", "4", "5"]),
        ([summary("S", 1, 2), summary("T", 1, 4)], ["T", "5"]),
        ([summary("S", 1, 3), summary("T", 3, 4)], ["S", "T", "5"]),
        ([summary("S", 1, 2), summary("T", 1, 2)], ["T", "3", "4", "5"]),
    ],
)
def test_summaries_stand_for_what_they_cover(summaries, expected):
    events = [say(str(n), at=n) for n in range(1, 6)] + summaries
    assert [event.text for event in conversation(events)] == expected


def test_a_summary_never_hides_a_later_event_with_a_slow_clock():
    assert ids(conversation([say("a", 1), summary("S", 1, 5), say("b", 2)])) == ["S", "b"]


def test_a_late_result_brings_its_call_back_from_a_summary():
    events = [say("a", 1), call("A", timestamp=Timestamp.of(2)), summary("S", 1, 2), result("A")]
    assert ids(conversation(events)) == ["S", "call A", "result A"]


def test_a_rewind_hides_its_invocation_and_later_summaries():
    first, second = say("a", 1, invocation_id="1"), say("b", 2, invocation_id="2")
    events = [first, second, summary("S", 1, 2), rewind("2"), say("c", 3)]
    assert ids(conversation(events)) == ["a", "c"]


def test_a_rewind_to_before_a_tail_hides_all_of_the_tail_up_to_it():
    assert ids(active_events([say("b", invocation_id="2"), rewind("1"), say("c")])) == ["c"]


@seeded
@given(st.lists(st.none() | st.integers(0, 20), max_size=12))
def test_rewinds_hide_what_they_hide_in_google_adk(steps):
    events = [say("0", invocation_id="0")]
    for n, step in enumerate(steps, 1):
        target = None if step is None else events[step % n].invocation_id
        made = rewind(target) if target else say("text")
        events.append(made.replace(id=str(n), invocation_id=str(n if target else n // 2 * 2)))
    theirs = get_active_events([AdkEvent.model_validate(adk_event(event)) for event in events])
    assert ids(active_events(events)) == ids(theirs)


@seeded
@given(st.permutations([*range(4), *range(4), None, None]), st.integers(0, 9), st.integers(0, 9))
def test_no_window_of_any_tail_parts_a_call_from_its_result(order, start, last):
    events = [
        say("text") if n is None else result(str(n)) if n in order[:i] else call(str(n))
        for i, n in enumerate(order)
    ]
    window = conversation(events[start:], last=last)
    calls = [c.call_id for event in window for c in event.tool_calls()]
    results = [r.call_id for event in window for r in event.tool_results()]
    assert sorted(calls) == sorted(results)
    assert len(window) >= min(last, len(conversation(events[start:])))


def test_artifacts_list_their_versions():
    deltas = [{"a": 0}, {"a": 1, "b": 0}, {"a": 1}]
    events = [Event(actions=EventActions(artifact_delta=delta)) for delta in deltas]
    chunk = Event(partial=True, actions=EventActions(artifact_delta={"c": 0}))
    assert artifact_versions([*events, chunk]) == {"a": [0, 1], "b": [0]}


def test_calls_without_ids_pair_by_name_in_order(rust_corpus):
    tracker = CallTracker()
    tracker.add(decode_event(rust_corpus[26]))
    exchanges = tracker.add(decode_event(rust_corpus[27]))
    assert [(e.call.args, e.result.response) for e in exchanges] == [
        ({"port": "Kochi"}, {"c": 29.5}),
        ({"port": "부산"}, "맑음"),
        ({}, 1781000028),
    ]
    assert tracker.open_calls() == []


def test_an_abandoned_call_does_not_take_a_later_calls_result():
    events = [call(None, args="old"), call(None, args="new"), result(None)]
    assert [exchange.call.args for exchange in open_calls(events)] == ["old"]


def test_a_result_with_another_id_answers_nothing():
    assert len(open_calls([call("A"), result("B")])) == 1


@pytest.mark.parametrize(("call_id", "label"), [("c1", "c1"), (None, "tool")])
def test_progress_finds_its_call_by_id_or_else_by_name(call_id, label):
    tracker = CallTracker()
    tracker.add(call(call_id))
    progress = Event.tool_progress("i", "a", label, "stdout", "50%")
    assert tracker.progress_of(progress).call.call_id == call_id
    assert tracker.progress_of(Event.tool_progress("i", "a", "other", "stdout", "")) is None


def test_streamed_and_rewound_calls_are_not_open():
    assert open_calls([call("A", partial=True), call("B", invocation_id="1"), rewind("1")]) == []


def test_the_first_answer_of_an_adk_long_running_tool_leaves_it_open():
    agent = {"author": "agent", "invocation_id": "1", "dialect": "adk"}
    events = [call("A", long_running_tool_ids=("A",), **agent), result("A", **agent)]
    [exchange] = open_calls(events)
    assert exchange.long_running
    assert exchange.result is not None
    assert open_calls([*events, result("A", author="user", dialect="adk")]) == []


def test_any_result_in_turnlogs_dialect_closes_a_long_running_call():
    assert open_calls([call("A", long_running_tool_ids=("A",)), result("A")]) == []


def test_a_call_stays_open_while_google_adk_asks_for_approval():
    path = corpus.corpus_path("adk/py2_tool_confirmation__transfer_200_declined.json")
    events = [decode_event(data) for data in corpus.adk_events(path)]
    asked = next(i for i, event in enumerate(events) if event.actions.requested_tool_confirmations)
    waiting = {e.call.call_id: e.long_running for e in open_calls(events[: asked + 1])}
    assert all(waiting[call_id] for call_id in events[asked].actions.requested_tool_confirmations)
    assert open_calls(events) == []


def test_recorded_conversations_keep_all_their_content():
    for path in corpus.adk_files():
        events = [decode_event(data) for data in corpus.adk_events(path)]
        assert conversation(events) == [e for e in events if e.parts and not e.partial], path.name


@pytest.mark.parametrize(
    ("first", "closing", "expected"),
    [
        (9, 12, (Part(thinking="表を確認する。"), Part(text="次の満潮は午後3時"))),
        (13, 15, ()),
        (16, 17, (Part(text="المدّ مرتفع الليلة"),)),
        (3, 6, ()),
    ],
)
def test_earlier_parts_are_what_the_closing_event_lacks(rust_corpus, first, closing, expected):
    *chunks, last = map(decode_event, rust_corpus[first - 1 : closing])
    assert earlier_parts(chunks, last) == expected
