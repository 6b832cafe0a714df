import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.strategies import events, json_values, seeded
from turnlog.schema import (
    Event,
    InvalidInput,
    LimitExceeded,
    SessionKey,
    ToolCall,
    decode_event,
    encode_event,
)
from turnlog.schema.codec import Normalizer
from turnlog.schema.dialects import parse_json
from turnlog.schema.draft import draft_event

NOW = "2026-06-09T10:13:20Z"
RUST = {"timestamp": NOW, "partial": False, "turn_complete": False, "interrupted": False}
ADK = {"timestamp": 1781000000.5}
NATIVE = {"timestamp": NOW}
STATE = {"temp:draft": "MARK", "plan": "KEPT"}


def with_part(part):
    return {"content": {"parts": [{"text": "ok"}, part]}}


def nested(depth):
    return "[" * depth + "]" * depth


@seeded
@given(events, st.sampled_from([None, "adk", "adk-rust"]))
def test_turnlog_json_gives_the_same_event_however_it_is_laid_out(event, dialect):
    event = event.replace(dialect=dialect)
    data = encode_event(event)
    parsed = json.loads(data)
    for form in data, data.decode(), parsed, json.dumps(parsed, indent=2, sort_keys=True):
        assert decode_event(form) == event


def test_an_event_with_every_flag_set_is_not_taken_for_adk_rust():
    event = Event.new("i", partial=True, turn_complete=True, interrupted=True)
    assert decode_event(json.dumps(json.loads(encode_event(event)))) == event


def test_unknown_fields_in_turnlog_json_are_kept():
    data = json.loads(encode_event(Event.message("user", "Hi")))
    data["mood"] = 1
    data["actions"]["ring"] = 2
    data["content"]["parts"][0]["tone"] = 3
    event = decode_event(encode_event(decode_event(data)))
    assert (event.extra, event.actions.extra) == ({"mood": 1}, {"ring": 2})
    assert (event.parts[0].extra, event.dialect) == ({"tone": 3}, None)


@pytest.mark.parametrize("base", [{}, NATIVE, ADK, RUST])
@pytest.mark.parametrize("wrapper", ["function_call", "functionCall"])
@pytest.mark.parametrize("id_key", ["id", "call_id"])
def test_a_hand_written_call_is_understood_in_any_mix_of_spellings(base, wrapper, id_key):
    event = decode_event(base | with_part({wrapper: {"name": "f", "args": {}, id_key: "c"}}))
    assert event.tool_calls() == [ToolCall(name="f", args={}, call_id="c")]


@pytest.mark.parametrize("base", [NATIVE, ADK, RUST])
@pytest.mark.parametrize(
    ("fault", "field"),
    [
        ({"author": 7}, "author"),
        ({"partial": "no"}, "partial"),
        ({"timestamp": "2026-06-09 10:13"}, "timestamp"),
        ({"content": "Hi"}, "content"),
        ({"long_running_tool_ids": ["a", None]}, "long_running_tool_ids[1]"),
        ({"actions": {"state_delta": []}}, "actions.state_delta"),
        ({"actions": {"artifact_delta": {"a": True}}}, "actions.artifact_delta.a"),
        ({"actions": {"compaction": {}}}, "actions.compaction.start_timestamp"),
        ({"usage_metadata": {"total_token_count": "9"}}, "usage_metadata.total_token_count"),
        (with_part({"text": 1}), "content.parts[1].text"),
        (with_part("text"), "content.parts[1]"),
        (with_part({"inlineData": {"data": "*"}}), "content.parts[1].inlineData.data"),
        (with_part({"mime_type": "a/b", "data": [256]}) | RUST, "content.parts[1].data"),
        ({"nodeInfo": {"outputFor": [1]}} | ADK, "nodeInfo.outputFor[0]"),
    ],
)
def test_a_wrong_type_names_its_field(base, fault, field):
    with pytest.raises(InvalidInput, match=re.escape(repr(field))):
        decode_event(base | fault)


@pytest.mark.parametrize(
    "data",
    [b"", b"{", b"[]", b"null", b'"Hi"', b"{}", b'{"name": "x"}', b'{"author": "\xff"}', [], None],
)
def test_what_is_no_event_is_refused(data):
    with pytest.raises(InvalidInput):
        decode_event(data)


@pytest.mark.parametrize("base", [NATIVE, ADK, RUST])
def test_what_python_writes_is_mended_not_refused(base):
    delta = {"nul": "a\0b", "caf\udce9": "\udce9", "big": 2**70, "nan": [float("nan"), -1e999]}
    data = base | {"actions": {"state_delta": delta}}
    mended = {"nul": "a\0b", "caf\ufffd": "\ufffd", "big": 2**70, "nan": [None, None]}
    for form in data, json.dumps(data), json.dumps(data, ensure_ascii=False):
        assert decode_event(form).actions.state_delta == mended


@pytest.mark.parametrize("base", [NATIVE, ADK, RUST])
@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    "carrier",
    [
        STATE,
        {"state": STATE},
        {"stateDelta": STATE},
        {"turnlog.first_state": STATE},
        {"extra": {"state": STATE}},
        {"snapshots": [{"session": {"state": STATE}}]},
        {"actions": STATE},
        {"actions": {"state": STATE}},
        {"actions": {"stateDelta": STATE}},
    ],
)
def test_temp_keys_are_stored_from_no_field_that_may_be_state(base, partial, carrier):
    event = decode_event(base | {"partial": partial} | carrier)
    body = draft_event(event).body(SessionKey("a", "u", "s"))
    assert b"KEPT" in body
    assert b"MARK" not in body
    assert b"MARK" in encode_event(event), "the caller's event is left as it was"


def test_what_only_looks_like_a_temp_key_in_data_is_stored():
    data = with_part({"functionCall": {"name": "f", "args": STATE}})
    data |= {"output": STATE, "customMetadata": STATE, "actions": {"agentState": STATE}}
    assert encode_event(draft_event(decode_event(data)).event).count(b"MARK") == 4


def test_a_byte_order_mark_and_an_overflowing_number_are_no_fault():
    assert parse_json(b"\xef\xbb\xbf[1e999]") == parse_json("\ufeff[1e999]") == [None]


def test_a_syntax_error_gives_its_line():
    with pytest.raises(InvalidInput, match="line 2 column 7") as caught:
        parse_json(b'{\n "a": }')
    assert caught.value.__cause__.lineno == 2


@pytest.mark.parametrize("depth", [198, 5_000, 200_000])
def test_nesting_past_the_limit_is_refused(depth):
    template = encode_event(Event.message("a", "", state_delta={"k": "VALUE"})).decode()
    assert decode_event(template.replace('"VALUE"', nested(197))).author == "a"
    with pytest.raises(LimitExceeded, match="200"):
        decode_event(template.replace('"VALUE"', nested(depth)))


@seeded
@given(st.lists(st.text('[]{}"\\'), min_size=2, max_size=2), st.sampled_from(["utf-8", "utf-16"]))
def test_brackets_and_quotes_inside_text_are_no_nesting(texts, encoding):
    def around(depth):
        return json.dumps([texts[0], json.loads(nested(depth)), texts[1], []]).encode(encoding)

    assert parse_json(around(199))[0] == texts[0]
    with pytest.raises(LimitExceeded):
        parse_json(around(200))


def test_a_wrapping_does_not_count_towards_the_limit():
    assert parse_json(nested(202), wrapping=2) == json.loads(nested(202))
    with pytest.raises(LimitExceeded):
        parse_json(nested(203), wrapping=2)


def test_a_dict_that_contains_itself_is_refused():
    data = {"author": "a"}
    data["output"] = data
    with pytest.raises(LimitExceeded):
        decode_event(data)


def test_a_parsed_event_is_neither_changed_nor_shared():
    data = ADK | {"actions": {"stateDelta": {"k": [1]}}}
    event = decode_event(data)
    data["actions"]["stateDelta"]["k"].append(2)
    assert event.actions.state_delta == {"k": [1]}


@pytest.mark.parametrize("dialect", [None, "adk", "adk-rust"])
def test_encoding_mends_or_refuses_an_event_that_was_never_appended(dialect):
    assert decode_event(encode_event(Event.message("a", "caf\udce9"), dialect)).text == "caf\ufffd"
    with pytest.raises(InvalidInput, match="object"):
        encode_event(Event.message("a", "", state_delta={"k": object()}), dialect)


def test_an_unknown_dialect_is_refused():
    with pytest.raises(InvalidInput, match="adk-rust"):
        encode_event(Event(), "rust")


def places(value):
    items = (
        value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    )
    for key, item in items:
        yield value, key
        yield from places(item)


@seeded
@given(events, st.sampled_from([None, "adk", "adk-rust"]), json_values)
def test_any_value_in_any_place_gives_a_sound_event_or_invalid_input(event, dialect, value):
    data = json.loads(encode_event(event, dialect))
    for holder, key in list(places(data)):
        original, holder[key] = holder[key], value
        try:
            decoded = decode_event(data)
        except InvalidInput:
            pass
        else:
            assert Normalizer(Event, "event")(decoded) == decoded
        holder[key] = original


@seeded
@given(events, st.integers(0, 200), st.binary(max_size=3))
def test_damaged_bytes_raise_nothing_but_invalid_input(event, at, damage):
    data = encode_event(event)
    with suppress(InvalidInput):
        assert isinstance(decode_event(data[:at] + damage + data[at + 1 :]), Event)
