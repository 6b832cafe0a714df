"""turnlog's own JSON, and the one rule by which any Python value becomes JSON."""

import dataclasses
from collections.abc import Mapping, Set
from itertools import accumulate
from typing import Any, Generic, TypeVar

import msgspec

from .collector import decode_undisturbed
from .errors import InvalidInput, LimitExceeded
from .timestamp import Timestamp

MAX_EVENT_BYTES = 32 * 1024 * 1024
MAX_NESTING = 200

T = TypeVar("T")

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
"""As signed bytes: a level in, or a level out."""
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))


def _to_builtin(value: object) -> object:
    if type(value) is Timestamp:
        return value.text
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or isinstance(value, bool | tuple):
        # These come here only as keys, which JSON wants as text.
        return encode(value).decode()
    for number in (int, float):
        if isinstance(value, number):
            return number(value)
    if isinstance(value, Mapping):
        return dict(value)
    if model_dump := getattr(value, "model_dump", None):
        return model_dump()
    raise InvalidInput(f"A value of type {type(value).__name__} cannot be stored as JSON.")


_encoder = msgspec.json.Encoder(enc_hook=_to_builtin)
encode, encode_lines = _encoder.encode, _encoder.encode_lines
encode_sorted = msgspec.json.Encoder(enc_hook=_to_builtin, order="deterministic").encode


def stored_decoder(kind: type[T]) -> "msgspec.json.Decoder[T]":
    """A decoder for JSON that turnlog wrote, whose timestamps need no parsing."""
    return msgspec.json.Decoder(kind, dec_hook=_stored_timestamp)


def _stored_timestamp(_: type, text: object) -> Timestamp:
    if type(text) is str and len(text) == 30 and text[29] == "Z":
        return Timestamp(text)
    return Timestamp.of(text)  # pyright: ignore[reportArgumentType]


def _checked_timestamp(_: type, value: Any) -> Timestamp:
    return Timestamp.of(value)


class Normalizer(Generic[T]):
    """Turns a caller's value into JSON that every reader can load, or refuses it."""

    def __init__(self, kind: type[T], noun: str) -> None:
        self._decode = msgspec.json.Decoder(kind, dec_hook=_checked_timestamp).decode
        self._noun = noun

    def __call__(self, value: T) -> T:
        """The value as readers will see it. It shares nothing with the caller's."""
        try:
            try:
                data = encode(value)
            except (UnicodeEncodeError, TypeError):
                data = encode(_mend(value))
            if len(data) > MAX_EVENT_BYTES:
                raise LimitExceeded(
                    f"The {self._noun} is {len(data):,} bytes as JSON; the limit is 32 MiB."
                )
            check_nesting(data)
            # Structs check no types when they are built, so this is where a wrong one shows.
            return decode_undisturbed(self._decode, data)
        except RecursionError as error:
            raise _too_deep() from error
        except InvalidInput:
            raise
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"The {self._noun} is not valid: {error}") from error


def check_nesting(json: bytes, *, wrapping: int = 0) -> None:
    """Raise `LimitExceeded` if valid JSON, less `wrapping` outer levels, is nested too deep."""
    if len(json) <= 2 * MAX_NESTING or json.count(b"{") + json.count(b"[") <= MAX_NESTING:
        return
    # Scanning the text takes a tenth of the time of walking the values.
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if max(accumulate(memoryview(outside_strings).cast("b")), default=0) > wrapping + MAX_NESTING:
        raise _too_deep()


def _too_deep() -> LimitExceeded:
    return LimitExceeded(f"Values may be nested at most {MAX_NESTING} deep.")


def _mend(value: Any) -> Any:
    """Replace the lone surrogates that the encoder refuses."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {_mend(key): _mend(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return tuple(_mend(item) for item in value)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **_mend(msgspec.structs.asdict(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _mend(dataclasses.asdict(value))
    if model_dump := getattr(value, "model_dump", None):
        return _mend(model_dump())
    return value
