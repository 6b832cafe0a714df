import json

import pytest
from hypothesis import example, given

from support import corpus
from support.rust_rules import is_valid_in_rust
from support.strategies import events, seeded
from turnlog.schema import Content, Event, Part, Resource, decode_event, encode_event


def stored(event):
    return decode_event(encode_event(event))


def in_rust(event):
    return json.loads(encode_event(event, "adk-rust"))


def exactly(value):
    """Unlike `==`, this tells 1 from 1.0 and from true."""
    return json.dumps(value, sort_keys=True)


def test_recorded_events_are_written_back_exactly(rust_corpus):
    for line in rust_corpus:
        event = stored(decode_event(line))
        assert event.dialect == "adk-rust"
        assert exactly(in_rust(event)) == exactly(json.loads(line))


def test_methods_answer_as_adk_rust_does(rust_corpus):
    for line, expected in zip(rust_corpus, corpus.rust_lines("expected.jsonl"), strict=True):
        event = decode_event(line)
        assert json.loads(expected) == {
            "id": event.id,
            "interaction_id": event.interaction_id,
            "function_call_ids": event.function_call_ids(),
            "is_final_response": event.is_final_response(),
            "tool_progress_stream": event.tool_progress_stream(),
            "tool_calls": [
                {"call_id": c.call_id, "name": c.name, "args": c.args} for c in event.tool_calls()
            ],
            "tool_results": [
                {"call_id": r.call_id, "name": r.name, "response": r.response}
                for r in event.tool_results()
            ],
        }


def test_event_metadata_is_the_events_provider_metadata(rust_corpus):
    assert decode_event(rust_corpus[50]).provider_metadata == {"region": "outer"}


def test_unknown_fields_are_written_back_in_every_object(rust_corpus):
    def mark(value):
        if isinstance(value, list):
            return [mark(item) for item in value]
        if isinstance(value, dict):
            maps = ("artifact_delta", "event_metadata")
            inner = {key: item if key in maps else mark(item) for key, item in value.items()}
            return inner | {"extra": {"from_future": None}}
        return value

    for line in rust_corpus:
        marked = mark(json.loads(line))
        assert in_rust(stored(decode_event(marked))) == marked


def test_a_part_of_an_unknown_kind_is_kept(rust_corpus):
    data = json.loads(rust_corpus[0])
    data["content"]["parts"] += [{"hologram": {"frames": 3}}, {"server_tool_call": None}]
    event = decode_event(data)
    assert [part.kind for part in event.parts] == ["text", "other", "other"]
    assert in_rust(event) == data


def test_a_leap_second_is_kept(rust_corpus):
    data = json.loads(rust_corpus[0]) | {"timestamp": "2016-12-31T23:59:60.500Z"}
    assert in_rust(stored(decode_event(data))) == data


def test_the_rules_accept_what_adk_rust_wrote_and_refuse_google_adk(rust_corpus, adk_corpus):
    assert all(is_valid_in_rust(json.loads(line)) for line in rust_corpus)
    assert not any(map(is_valid_in_rust, adk_corpus))


def test_recorded_google_adk_events_are_valid_and_say_the_same(adk_corpus):
    for data in adk_corpus:
        event = decode_event(data)
        written = in_rust(event)
        assert is_valid_in_rust(written), written
        back = decode_event(written)
        assert back.text == event.text
        assert back.tool_calls() == event.tool_calls()
        assert back.tool_results() == event.tool_results()
        assert back.actions.state_delta == event.actions.state_delta


def test_an_event_with_nothing_set_is_valid():
    assert is_valid_in_rust(in_rust(Event()))


@pytest.mark.parametrize(
    ("route", "written"), [("a", ["a"]), (True, ["true"]), ([1, "b"], ["1", "b"])]
)
def test_routes_become_lists_of_text(route, written):
    assert in_rust(decode_event({"actions": {"route": route}}))["actions"]["route"] == written


@seeded
@given(events)
@example(Event(content=Content(parts=(Part(resource=Resource(text="a", data=b"b")),))))
def test_any_event_is_valid_and_recognized(event):
    written = in_rust(event)
    assert is_valid_in_rust(written)
    assert decode_event(written).dialect == "adk-rust"
    assert in_rust(decode_event(written)) == written
