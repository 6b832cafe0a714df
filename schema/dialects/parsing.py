"""JSON text from outside, as values that every reader can load."""

import json
import math
from typing import Any

import msgspec

from ..codec import MAX_NESTING, check_nesting
from ..collector import decode_undisturbed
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
            value = decode_undisturbed(_decode, data)
        except ValueError:
            value = _decode(data := _from_what_python_writes(data))
    except RecursionError as error:
        raise LimitExceeded(f"Values may be nested at most {MAX_NESTING} deep.") from error
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The JSON is not valid UTF-8 at byte {error.start:,}.") from error
    except ValueError as error:
        raise InvalidInput(f"The JSON is not valid: {error}.") from error
    check_nesting(data, wrapping=wrapping)
    return value


def as_bytes(data: bytes | bytearray | memoryview | str) -> bytes:
    return data.encode("utf-8", "surrogatepass") if isinstance(data, str) else bytes(data)


def _from_what_python_writes(data: bytes) -> bytes:
    value = json.loads(data, parse_constant=lambda _: None, parse_float=_finite)
    text = json.dumps(value, ensure_ascii=False)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None
