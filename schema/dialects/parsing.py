"""JSON text from outside, as values that every reader can load."""

import json
import math
from typing import Any

import msgspec

from ..codec import MAX_NESTING, check_nesting
from ..errors import InvalidInput, LimitExceeded

_decode = msgspec.json.Decoder().decode


def parse_json(data: bytes | str, *, wrapping: int = 0) -> Any:
    """Parse JSON, or raise `InvalidInput`. A syntax error's cause is a `json.JSONDecodeError`.

    NaN and infinities become null, a lone surrogate U+FFFD, and a byte order mark is skipped.
    `wrapping` is the number of outer levels that do not count towards the limit on nesting.
    """
    data = as_bytes(data)
    try:
        try:
            value = _decode(data)
        except ValueError:
            value = _parse_as_python_writes(data)
    except RecursionError as error:
        raise LimitExceeded(f"Values may be nested at most {MAX_NESTING} deep.") from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The JSON is not valid UTF-8 at byte {error.start:,}.") from error
    except ValueError as error:
        raise InvalidInput(f"The JSON is not valid: {error}.") from error
    if may_be_too_deep(data):
        check_nesting(value, wrapping=wrapping)
    return value


def as_bytes(data: bytes | bytearray | memoryview | str) -> bytes:
    return data.encode("utf-8", "surrogatepass") if isinstance(data, str) else bytes(data)


def may_be_too_deep(data: bytes) -> bool:
    return len(data) > 2 * MAX_NESTING and data.count(b"{") + data.count(b"[") > MAX_NESTING


def _parse_as_python_writes(data: bytes) -> Any:
    value = json.loads(data, parse_constant=lambda _: None, parse_float=_finite)
    text = json.dumps(value, ensure_ascii=False)
    return _decode(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None
