"""Events, records, codecs, state rules and errors. Nothing here does I/O."""

from .content import Code, CodeResult, Content, FileData, InlineData, Part, ToolCall, ToolResult
from .errors import (
    BusFull,
    Conflict,
    InvalidInput,
    LeaseLost,
    LimitExceeded,
    Misconfigured,
    OutcomeUnknown,
    SessionExists,
    SessionNotFound,
    TurnlogError,
    Unavailable,
)
from .event import Compaction, Dialect, Event, EventActions, LlmResponse, Usage
from .key import SessionKey
from .record import Record
from .timestamp import Timestamp

__all__ = [
    "BusFull",
    "Code",
    "CodeResult",
    "Compaction",
    "Conflict",
    "Content",
    "Dialect",
    "Event",
    "EventActions",
    "FileData",
    "InlineData",
    "InvalidInput",
    "LeaseLost",
    "LimitExceeded",
    "LlmResponse",
    "Misconfigured",
    "OutcomeUnknown",
    "Part",
    "Record",
    "SessionExists",
    "SessionKey",
    "SessionNotFound",
    "Timestamp",
    "ToolCall",
    "ToolResult",
    "TurnlogError",
    "Unavailable",
    "Usage",
]
