"""Reading the JSON values of a file, as people and programs save them."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.schema import InvalidInput, LimitExceeded
from turnlog.schema.dialects import parse_json
from turnlog.schema.documents import read_documents

BOM = b"\xef\xbb\xbf"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a"\\{}[]\n\r\u2028\x85é😀'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("ab{"), inner),
    max_leaves=10,
)


def read(data, **options):
    return list(read_documents(io.BytesIO(data), **options))


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(VALUES, st.sampled_from([None, 0, 2]), st.sampled_from(["\n", " ", "\n \n"]))
    ),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_any_layout_gives_the_same_values_with_their_lines(documents, bom, newline, trimmed):
    text, expected = bom, []
    for value, indent, gap in documents:
        expected.append((text.count("\n") + 1, value))
        text += json.dumps(value, indent=indent, ensure_ascii=False) + gap
    text = text.rstrip() if trimmed else text
    assert read(text.replace("\n", newline).encode()) == expected


def test_files_that_were_joined_are_read_whole():
    assert read(BOM + b'{"a":1}' + BOM + b'{"a":2}\n' + BOM + b"[\n3]") == [
        (1, {"a": 1}),
        (1, {"a": 2}),
        (2, [3]),
    ]


@pytest.mark.parametrize("layout", [b"[%b]", b"[\n%b\n]"])
@pytest.mark.parametrize(
    "value", [b"NaN", b"-Infinity", b"1e999", b'"\\ud800"', b'"\xed\xa0\x80"', b"%d" % 2**70]
)
def test_odd_values_are_read_as_parse_json_reads_them(layout, value):
    assert read(layout % value) == [(1, parse_json(layout % value))]


@pytest.mark.parametrize("opening", [b"[", b"[\n"])
def test_nesting_has_the_limit_of_parse_json(opening):
    assert len(read(opening * 200 + b"]" * 200)) == 1
    assert len(read(opening * 201 + b"]" * 201, wrapping=1)) == 1
    for depth in (201, 100_000):
        with pytest.raises(LimitExceeded, match=r"Line 2: .* at most 200 deep"):
            read(b"1\n" + opening * depth + b"]" * depth)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{}\n\n{"a": oops}\n{}\n', "Line 3: .* column 7: Expecting value"),
        (b'{}\n{"a": 1\n{}\n', "Line 2: .* cut off"),
        (b'{}\n{"a":\n{}\n{}\n', "Line 2: .* cut off"),
        (b'{}\r\n{"a": "b\r\n{}\r\n', "Line 2: .* ends inside a string"),
        (b'{}\n{"a": "b', "Line 2: .* Unterminated string"),
        (b'{\n}\n{\n "a": [\n  1\n', "Line 3: .* cut off: the input ends on line 5"),
        (b'{\n}\n{\n "a": 1,\n "b": 2\n "c": 3\n}', "Line 6: .* column 2: Expecting ','"),
        (b"[\n{},\n{}\n{}\n]", "Line 4: .* Expecting ','"),
        (b"[\n1,\n]", "Line 3: .* comma"),
        (b"```json\n{}\n```", "Line 1: .* found '```json'"),
        (b"{}\n{},\n", "Line 2: .* column 3"),
        (b"{}\n" + b"1" * 5000, "Line 2: "),
        (b'[\n1,\n2,\n"caf\xe9"]', "Line 4: .* not UTF-8"),
        *[
            ('{"a": 1}\n'.encode(encoding), "Line 1: .*UTF-16")
            for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ],
    ],
    ids=lambda value: repr(value)[:40],
)
def test_broken_input_is_named_by_its_line_and_cause(data, message):
    with pytest.raises(InvalidInput, match=message):
        read(data)


@pytest.mark.parametrize("document", [b'{"a": 1}\n', b'{\n  "a": [\n    1\n  ]\n}\n'])
def test_reading_stays_close_behind_the_stream(document):
    stream = io.BytesIO(document * 1000)
    ahead = [
        stream.tell() - count * len(document) for count, _ in enumerate(read_documents(stream), 1)
    ]
    assert len(ahead) == 1000
    assert max(ahead) <= 2 * len(document)


def test_a_broken_line_is_reported_without_reading_the_rest():
    stream = io.BytesIO(b'{"a": [\n' + b'{"a": 1}\n' * 1000)
    with pytest.raises(InvalidInput, match="Line 1"):
        list(read_documents(stream))
    assert stream.tell() < 100
