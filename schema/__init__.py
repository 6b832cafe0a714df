"""Events, records, codecs, state rules and errors. Nothing here does I/O."""

from .calls import CallTracker, Exchange
from .content import (
    Code,
    CodeResult,
    Content,
    FileData,
    InlineData,
    Part,
    PartKind,
    Resource,
    ToolCall,
    ToolResult,
)
from .dialects import adk_event, decode_event, encode_event
from .errors import (
    BusFull,
    Conflict,
    InvalidInput,
    LeaseLost,
    LimitExceeded,
    Misconfigured,
    OutcomeUnknown,
    RunNotFound,
    SessionBusy,
    SessionExists,
    SessionNotFound,
    TurnlogError,
    Unavailable,
)
from .event import (
    Compaction,
    ConfirmationRequest,
    Dialect,
    Event,
    EventActions,
    LlmResponse,
    ToolConfirmation,
    Usage,
)
from .folding import Origin
from .key import SessionKey
from .record import ForkPoint, Record
from .run import Run
from .timestamp import Timestamp
from .views import active_events, artifact_versions, conversation, earlier_parts, open_calls

__all__ = [
    "BusFull",
    "CallTracker",
    "Code",
    "CodeResult",
    "Compaction",
    "ConfirmationRequest",
    "Conflict",
    "Content",
    "Dialect",
    "Event",
    "EventActions",
    "Exchange",
    "FileData",
    "ForkPoint",
    "InlineData",
    "InvalidInput",
    "LeaseLost",
    "LimitExceeded",
    "LlmResponse",
    "Misconfigured",
    "Origin",
    "OutcomeUnknown",
    "Part",
    "PartKind",
    "Record",
    "Resource",
    "Run",
    "RunNotFound",
    "SessionBusy",
    "SessionExists",
    "SessionKey",
    "SessionNotFound",
    "Timestamp",
    "ToolCall",
    "ToolConfirmation",
    "ToolResult",
    "TurnlogError",
    "Unavailable",
    "Usage",
    "active_events",
    "adk_event",
    "artifact_versions",
    "conversation",
    "decode_event",
    "earlier_parts",
    "encode_event",
    "open_calls",
]
