"""The JSON values in a file or a request body, however they are laid out."""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO

from .codec import MAX_NESTING
from .dialects import parse_json
from .errors import InvalidInput, LimitExceeded

# Files that were joined together have byte order marks between their values.
_GAP = re.compile(r"[ \t\r\n\ufeff]*")
# This only finds where a value ends, so it keeps no objects and converts no numbers.
_scan = json.JSONDecoder(object_pairs_hook=len, parse_int=len).raw_decode


def read_documents(stream: BinaryIO, *, wrapping: int = 0) -> Iterator[tuple[int, Any]]:
    """Each top-level JSON value, with the number of the line that it starts on.

    Reads one value, JSONL, or several pretty-printed values, in memory proportional to the largest.
    Values are as `parse_json` gives them, with the same `wrapping`. Broken input raises
    `InvalidInput` with the line and the cause.
    """
    line = 1
    for data in stream:
        text = _as_text(data, line)
        try:
            found = [] if data.isspace() else [(line, parse_json(data, wrapping=wrapping))]
        except InvalidInput:
            found = None
        if found is None:
            line = yield from _read_across_lines(stream, text, line, wrapping)
        else:
            yield from found
            line += 1


def _read_across_lines(
    stream: BinaryIO, text: str, line: int, wrapping: int
) -> Generator[tuple[int, Any], None, int]:
    """Read values until one ends with the text read so far. Returns the next line's number."""
    start = 0
    while True:
        gap = _GAP.match(text, start)
        assert gap
        line, start = line + gap[0].count("\n"), gap.end()
        if start == len(text):
            return line
        try:
            _, end = _scan(text, start)
            value = parse_json(text[start:end], wrapping=wrapping)
        except json.JSONDecodeError as error:
            # The text ends with a whole line and no token spans two, so only a fault at its very
            # end can mean that more is needed. Doubling the text keeps the rescans linear.
            more = stream.readlines(len(text) - start) if error.pos == len(text) else []
            if not more:
                raise _syntax_error(error, start, line) from error
            text = text[start:] + _as_text(b"".join(more), line + text.count("\n", start))
            start = 0
        except RecursionError as error:
            cause = f"Values may be nested at most {MAX_NESTING} deep."
            raise LimitExceeded(f"Line {line}: {cause}") from error
        except InvalidInput as error:
            raise type(error)(f"Line {line}: {error}") from error
        else:
            yield line, value
            line, start = line + text.count("\n", start, end), end


def _as_text(data: bytes, line: int) -> str:
    # ASCII text in UTF-16 is valid UTF-8 too, but with a NUL next to each character.
    if line == 1 and b"\0" in data[:4]:
        raise InvalidInput("Line 1: The text is UTF-16, UTF-32 or binary data. Save it as UTF-8.")
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError as error:
        line += data.count(b"\n", 0, error.start)
        raise InvalidInput(
            f"Line {line}: The text is not UTF-8 (byte {data[error.start]:#04x}). Save it as UTF-8."
        ) from error


def _syntax_error(error: json.JSONDecodeError, start: int, line: int) -> InvalidInput:
    """Name the fault in the value that begins at offset `start`, which is on `line`."""
    text, at = error.doc, error.pos
    fault_line = line + text.count("\n", start, min(at, len(text) - 1))
    cut_off = f"Line {line}: The JSON that starts here is cut off"
    if at == len(text):
        return InvalidInput(f"{cut_off}: the input ends on line {fault_line}.")
    if error.colno == 1 and text[start] == text[at] == "{":
        return InvalidInput(f"{cut_off}: another object starts on line {fault_line}.")
    cause = re.sub(r"( starting)? at$", "", error.msg)
    if cause == "Invalid control character" and text[at] in "\r\n":
        cause = "The line ends inside a string"
    elif text[at] in "]}" and text[start:at].rstrip().endswith(","):
        cause = f"A comma comes right before this {text[at]!r}"
    elif cause.startswith("Expecting"):
        cause += f", found {text[at : at + 20].splitlines()[0] or text[at]!r}"
    return InvalidInput(
        f"Line {fault_line}: The JSON is not valid at column {error.colno}: {cause}."
    )
