"""Events, timestamps, keys, cursors, and the rule by which Python values become JSON."""

import dataclasses
import enum
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.strategies import json_values, seeded
from turnlog.schema import (
    CodeResult,
    Content,
    Event,
    InvalidInput,
    LimitExceeded,
    Part,
    Record,
    SessionKey,
    Timestamp,
    ToolCall,
)
from turnlog.schema.codec import Normalizer
from turnlog.schema.record import Cursor
from turnlog.schema.state import without_temp, writes_of

normalize = Normalizer(Event, "event")
nanoseconds = st.integers(-(10**19), 10**20)


def as_state(value):
    return normalize(Event.message("a", "", state_delta={"k": value})).actions.state_delta["k"]


@dataclasses.dataclass
class Point:
    x: object


class Order(pydantic.BaseModel):
    item: object


class Size(enum.Enum):
    LARGE = "large"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a\0b", "a\0b"),
        ("caf\udce9", "caf\ufffd"),
        (2**70, 2**70),
        ([float("nan"), float("inf")], [None, None]),
        (b"\xfb\xff", "+/8="),
        (datetime(2026, 6, 9, 10, tzinfo=UTC), "2026-06-09T10:00:00Z"),
        (Decimal("1.10"), "1.10"),
        ({7}, [7]),
        ((1, 2), [1, 2]),
        (Size.LARGE, "large"),
        ({1: "a", None: "b", "\udce9": "c"}, {"1": "a", "null": "b", "\ufffd": "c"}),
        ({True: 1, (1, "a"): 2}, {"true": 1, '[1,"a"]': 2}),
        ({("\udce9",): 1}, {'["\ufffd"]': 1}),
        (Point("\udce9"), {"x": "\ufffd"}),
        (Order(item=b"a"), {"item": "YQ=="}),
    ],
)
def test_python_values_become_json_by_one_rule(value, expected):
    assert as_state(value) == expected


@seeded
@given(json_values)
def test_any_json_value_comes_back_exactly(value):
    assert repr(as_state(value)) == repr(value)


def test_a_value_with_no_json_form_is_refused_by_its_type():
    with pytest.raises(InvalidInput, match="function"):
        as_state(lambda: 1)


def test_a_field_of_the_wrong_type_is_named():
    with pytest.raises(InvalidInput, match="author"):
        normalize(Event(author=7))


def test_limits_are_named():
    with pytest.raises(LimitExceeded, match="32 MiB"):
        as_state("x" * 2**25)
    value = []
    for _ in range(200):
        value = [value]
    with pytest.raises(LimitExceeded, match="200"):
        as_state(value)


def test_each_state_key_has_one_owner():
    delta = without_temp({"n": None, "user:n": 1, "app:n": 2, "temp:n": 3})
    assert list(writes_of(delta, {"a.png": 4})) == [
        ("session", "n", None),
        ("user", "user:n", 1),
        ("app", "app:n", 2),
        ("artifact", "a.png", 4),
    ]


def test_a_part_says_its_kind():
    parts = Part(text=""), Part(thinking="a"), Part(text="a", function_call=ToolCall()), Part()
    assert [part.kind for part in parts] == ["text", "thinking", "function_call", "other"]


def test_a_trailing_code_result_is_no_final_response():
    ran, said = Part(code_execution_result=CodeResult()), Part(text="4")
    assert not Event(content=Content(parts=(said, ran))).is_final_response()
    assert Event(content=Content(parts=(ran, said))).is_final_response()


@pytest.mark.parametrize(
    "value",
    [
        "2026-06-09T10:13:20.5Z",
        "2026-06-09t12:13:20.5000000009+02:00",
        "2026-06-09T11:43:20.5+0130",
        1781000000.5,
        1781000000500,
        datetime(2026, 6, 9, 9, 13, 20, 500_000, timezone(timedelta(hours=-1))),
    ],
)
def test_every_form_of_a_time_gives_one_timestamp(value):
    assert Timestamp.of(value).text == "2026-06-09T10:13:20.500000000Z"


@pytest.mark.parametrize(
    "value",
    ["2026-06-09T10:13:20", "2026-13-09T10:13:20Z", datetime(2026, 6, 9), float("nan"), 1e30, True],
)
def test_what_is_no_time_is_refused(value):
    with pytest.raises(InvalidInput, match="not a time"):
        Timestamp.of(value)


@seeded
@given(nanoseconds, nanoseconds)
def test_timestamps_keep_nanoseconds_and_sort_as_time_does(a, b):
    first, second = Timestamp.from_ns(a), Timestamp.from_ns(b)
    assert Timestamp.of(first.text).ns == a
    assert (first < second, first == second) == (a < b, a == b)


@pytest.mark.parametrize("id", ["a/b c%", "{x}", "é" * 256, "..."])
def test_any_text_is_an_id(id):
    assert SessionKey(id, id, id).check() is None


@pytest.mark.parametrize("id", ["", "é" * 257, "a\0", ".", "..", "\udce9", 7])
def test_a_bad_id_is_refused_by_its_role(id):
    with pytest.raises(InvalidInput, match="user id"):
        SessionKey("app", id, "s").check()


@pytest.mark.parametrize("chunk", ["", "1781000000500-3"])
def test_a_cursor_names_its_records_place(chunk):
    key = SessionKey("a", "u", "s")
    record = Record(kind="event", key=key, seq=2, incarnation=1, position=9, epoch=4, chunk=chunk)
    assert Cursor.parse(record.cursor) == record.place == Cursor(1, 2, 9, 4, chunk)


@pytest.mark.parametrize("text", ["", "1.2.3", "1.2.3.4\n", "1.2.3.-4", "١.2.3.4", None])
def test_what_is_no_cursor_is_refused(text):
    with pytest.raises(InvalidInput, match="not a cursor"):
        Cursor.parse(text)


@pytest.mark.parametrize("wrap", [str, Timestamp])
def test_a_time_that_only_looks_like_a_stored_one_is_read_or_refused(wrap):
    spaced = normalize(Event(timestamp=wrap("2026-06-09 10:13:20.123456789Z")))
    assert spaced.timestamp.text == "2026-06-09T10:13:20.123456789Z"
    for text in ("2026-13-09T10:13:20.123456789Z", "x" * 29 + "Z"):
        with pytest.raises(InvalidInput, match="is not a time"):
            normalize(Event(timestamp=wrap(text)))
