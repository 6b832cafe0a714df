import json

import pytest
from google.adk.events import Event as AdkEvent
from hypothesis import given
from hypothesis import strategies as st

from support.adk_values import FREE_JSON, filled
from support.strategies import events, seeded
from turnlog.schema import (
    Content,
    Event,
    InvalidInput,
    Part,
    ToolCall,
    adk_event,
    decode_event,
    encode_event,
)

REMAINDER = "turnlog.remainder"


def stored(event):
    return decode_event(encode_event(event))


def loaded(event):
    """The event in google-adk, which must read the values and their JSON alike."""
    data = adk_event(event)
    from_values = AdkEvent.model_validate(data)
    from_json = AdkEvent.model_validate_json(json.dumps(data))
    filled_in = {"id", "timestamp"} - data.keys()
    assert from_json.model_dump(exclude=filled_in) == from_values.model_dump(exclude=filled_in)
    return from_values


def through_google_adk(event):
    return decode_event(loaded(event).model_dump_json(exclude_none=True))


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def in_seconds(data):
    return (
        data | {"timestamp": data["timestamp"] / 1000}
        if type(data.get("timestamp")) is int
        else data
    )


def test_recorded_events_load_in_google_adk_as_the_originals_do(adk_corpus):
    for data in adk_corpus:
        event = stored(decode_event(json.dumps(data)))
        assert event.dialect == "adk"
        original = AdkEvent.model_validate(in_seconds(data))
        filled_in = {name: getattr(original, name) for name in {"id", "timestamp"} - data.keys()}
        for copy in loaded(event), AdkEvent.model_validate_json(encode_event(event, "adk")):
            assert copy.model_copy(update=filled_in) == original


def test_recorded_events_lose_nothing(adk_corpus):
    for data in adk_corpus:
        event = decode_event(data)
        written = json.loads(encode_event(event, "adk"))
        assert decode_event(written) == decode_event(adk_event(event)) == event
        if "invocationId" in data and "inlineData" not in json.dumps(data):
            assert contains(written, in_seconds(data))


@pytest.mark.parametrize("blank", [False, True])
@pytest.mark.parametrize("by_alias", [False, True])
@pytest.mark.parametrize("exclude_none", [False, True])
def test_every_field_of_google_adk_comes_back_equal(blank, by_alias, exclude_none):
    original = filled(AdkEvent, blank=blank)
    if not by_alias:
        # google-adk cannot read its own snake_case form of a login scheme.
        original.actions.requested_auth_configs = {}
    event = stored(
        decode_event(original.model_dump_json(by_alias=by_alias, exclude_none=exclude_none))
    )
    assert loaded(event) == original
    assert REMAINDER not in adk_event(event)


def test_both_key_styles_give_the_same_event():
    original = filled(AdkEvent)
    original.actions.requested_auth_configs = {}
    snake, camel = (original.model_dump_json(by_alias=alias) for alias in (False, True))
    assert decode_event(snake) == decode_event(camel)
    assert loaded(decode_event(original.model_dump())) == original


def test_unset_fields_stay_unset():
    original = AdkEvent(
        author="a", content={"parts": [{"function_call": {}}, {"thought": True}, {}]}
    )
    assert loaded(stored(decode_event(original.model_dump_json()))) == original


@seeded
@given(st.floats(-1e9, 9e10))
def test_float_timestamps_come_back_exactly(seconds):
    compaction = {"startTimestamp": seconds, "endTimestamp": seconds, "compactedContent": {}}
    data = {"timestamp": seconds, "actions": {"compaction": compaction}}
    assert contains(adk_event(stored(decode_event(data))), data)


def test_milliseconds_of_adk_js_give_the_right_year():
    event = decode_event({"author": "a", "timestamp": 1781000028123})
    assert event.timestamp.text == "2026-06-09T10:13:48.123000000Z"
    assert adk_event(event)["timestamp"] == 1781000028.123


def test_a_missing_id_and_timestamp_stay_missing():
    event = decode_event({"invocationId": "i", "author": "a"})
    assert (event.id, event.timestamp) == ("", None)
    assert {"id", "timestamp"}.isdisjoint(adk_event(event))


def test_unknown_fields_are_kept_anywhere_and_google_adk_still_loads_the_event():
    known = filled(AdkEvent)
    data = known.model_dump(mode="json", by_alias=True, exclude_none=True)
    part = data["content"]["parts"][0]
    for holder in (
        data,
        data["actions"],
        data["actions"]["compaction"],
        data["actions"]["requestedToolConfirmations"]["a_key"],
        data["content"],
        data["usageMetadata"]["promptTokensDetails"][0],
        data["groundingMetadata"]["groundingChunks"][0]["web"],
        part,
        part["functionCall"],
        part["inlineData"],
    ):
        holder.update(from_future=FREE_JSON, extra=None, message=5)
    event = stored(decode_event(data))
    assert json.loads(encode_event(event, "adk")) == data
    assert loaded(event) == known
    assert decode_event(adk_event(event)) == event


def test_adk_rust_events_pass_through_google_adk_whole(rust_corpus):
    for line in rust_corpus:
        event = decode_event(line)
        back = through_google_adk(event)
        assert back.replace(id=event.id and back.id) == event


def test_google_adk_understands_adk_rust_events(rust_corpus):
    thought, text, call = loaded(decode_event(rust_corpus[1])).content.parts
    assert (thought.thought, thought.thought_signature) == (True, b"sig-\xff\xfe\x01")
    assert (text.text, call.function_call.id) == ("Starting the build.", "call_t1")
    result = loaded(decode_event(rust_corpus[27]))
    assert result.content.role == "user"
    assert result.get_function_responses()[1].response == {"result": "맑음"}
    assert loaded(decode_event(rust_corpus[43])).finish_reason.name == "MAX_TOKENS"


def test_a_plain_event_carries_no_remainder():
    assert loaded(Event.message("user", "Hi", state_delta={"n": None})).custom_metadata is None


def test_tool_progress_passes_through_google_adk():
    event = Event.tool_progress("i", "a", "c1", "stdout", "50%")
    assert through_google_adk(event) == event


def test_an_edit_made_in_google_adk_wins_over_the_remainder():
    call = Part(function_call=ToolCall(name="f", args="secret"))
    copy = loaded(Event.new("i", content=Content(parts=(call,)), llm_request="r"))
    copy.content.parts[0].function_call.args = {"value": "***"}
    back = decode_event(copy.model_dump_json())
    assert (back.tool_calls()[0].args, back.llm_request) == ({"value": "***"}, "r")


@seeded
@given(events)
def test_any_event_passes_through_google_adk_whole(event):
    assert through_google_adk(event).replace(dialect=None) == event


@seeded
@given(events, st.sampled_from(["adk", "adk-rust"]))
def test_google_adk_loads_an_event_whatever_its_extra_fields_hold(event, dialect):
    event = event.replace(dialect=dialect)
    assert loaded(event).author == event.author
    assert decode_event(adk_event(event)).parts == event.parts


@pytest.mark.parametrize("base", [{"author": "a"}, {"invocationId": "i", "timestamp": 1e9}])
@pytest.mark.parametrize(
    "shorthand",
    [
        {"state": {"n": 1, "temp:t": 2}},
        {"state": {"n": 1}, "actions": {"state_delta": {}, "escalate": True}},
        {"message": "Hi"},
        {"message": {"role": "model", "parts": [{"text": "Hi"}]}},
        {"route": ["left", 2]},
        {"node_path": "flow/step", "node_info": {"message_as_output": True}},
    ],
)
def test_shorthands_mean_what_they_do_in_google_adk(base, shorthand):
    data, filled_in = base | shorthand, {"id", "timestamp"}
    expected = AdkEvent.model_validate(data).model_dump(exclude=filled_in)
    assert loaded(stored(decode_event(data))).model_dump(exclude=filled_in) == expected


def test_a_shorthand_displaces_nothing():
    content, actions = {"parts": [{"text": "Hi"}]}, {"stateDelta": {"a": 1}}
    data = {"content": content, "message": "Bye", "actions": actions, "state": {"b": 2}}
    event = decode_event(data)
    assert (event.text, event.extra) == ("Hi", {"message": "Bye"})
    assert event.actions.state_delta == {"a": 1, "b": 2}


def test_a_whole_number_may_have_a_point():
    def counted(count):
        usage = {"totalTokenCount": count, "promptTokensDetails": [{"tokenCount": count}]}
        return encode_event(decode_event({"usageMetadata": usage}))

    assert counted(162.0) == counted(162)
    with pytest.raises(InvalidInput, match="whole number"):
        counted(162.5)
