"""Events as JSON: turnlog's own, google-adk's and adk-rust's."""

from .adk_writing import adk_event
from .parsing import parse_json
from .translate import decode_adk_dump, decode_event, encode_event, read_event

__all__ = [
    "adk_event",
    "decode_adk_dump",
    "decode_event",
    "encode_event",
    "parse_json",
    "read_event",
]
