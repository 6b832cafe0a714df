"""Readers of single JSON values. Each returns what it read, or raises `Mismatch`."""

import base64
import binascii
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import InvalidInput
from ..event import Route
from ..timestamp import Timestamp

Json = dict[str, Any]
Read = Callable[[Any], Any]

_NOUNS: dict[type, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "an object",
    list: "a list",
}
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Mismatch(Exception):
    """A value does not fit its field. The path to it is collected on the way out."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""

    def inside(self, step: str | int) -> "Mismatch":
        self.path = (f"[{step}]" if isinstance(step, int) else f".{step:.60}") + self.path
        return self

    def __str__(self) -> str:
        return f"The event's field {self.path[1:]!r} {self.problem}."


def wrong(expected: type | str, value: object) -> Mismatch:
    noun = expected if isinstance(expected, str) else _NOUNS[expected]
    return Mismatch(f"must be {noun}, not {describe(value)}")


def describe(value: object) -> str:
    if isinstance(value, dict | list):
        return _NOUNS[type(value)]
    return "null" if value is None else f"{value!r:.60}"


def reader_of(kind: type | Read) -> Read:
    """A reader as it is, or the one that accepts exactly a JSON type. `object` accepts all."""
    if not isinstance(kind, type):
        return kind
    if kind is int:
        return whole_number

    def read(value: object) -> object:
        if type(value) is not kind and kind is not object:
            raise wrong(kind, value)
        return value

    return read


def read_list(value: Any, read_item: Read) -> list[Any]:
    if type(value) is not list:
        raise wrong(list, value)
    items: list[Any] = []
    try:
        for item in value:
            items.append(read_item(item))
    except Mismatch as mismatch:
        raise mismatch.inside(len(items)) from None
    return items


def tuple_of(kind: type | Read) -> Callable[[Any], tuple[Any, ...]]:
    read_item = reader_of(kind)
    return lambda value: tuple(read_list(value, read_item))


def map_of(kind: type | Read) -> Callable[[Any], Json]:
    read_item = reader_of(kind)

    def read(value: Any) -> Json:
        if type(value) is not dict:
            raise wrong(dict, value)
        items: Json = {}
        for key, item in value.items():
            try:
                items[key] = read_item(item)
            except Mismatch as mismatch:
                raise mismatch.inside(key) from None
        return items

    return read


def one_of(*choices: str) -> Read:
    def read(value: object) -> object:
        if value not in choices:
            raise wrong(" or ".join(map(repr, choices)), value)
        return value

    return read


def whole_number(value: Any) -> int:
    """Also 162.0, as which protobuf's JSON and data frames write 162."""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return int(value)
    raise wrong(int, value)


def number(value: Any) -> float:
    if type(value) in (int, float):
        with suppress(OverflowError):
            return float(value)
    raise wrong(float, value)


def time(value: Any) -> Timestamp:
    try:
        return Timestamp.of(value)
    except InvalidInput:
        raise wrong("Unix seconds, or a date and time with its zone", value) from None


def route(value: Any) -> Route:
    steps = value if type(value) is list else [value]
    if not all(type(step) in (str, int, bool) for step in steps):
        raise wrong("text, a whole number, true or false, or a list of those", value)
    return tuple(steps) if steps is value else steps[0]


def binary(value: Any) -> bytes:
    """Base64 in either alphabet, padded or not, or a list of bytes."""
    try:
        if type(value) is list:
            return bytes(value)
        if type(value) is str:
            digits = value.encode("ascii").rstrip(b"=").translate(_FROM_URL_SAFE)
            return binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except (ValueError, TypeError):
        pass
    raise wrong("base64 text or a list of bytes", value)


def url_safe_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode()


def present(**values: object) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)
