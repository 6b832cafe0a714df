"""What a chat front end is told, in no protocol's words. Every id is unique in its session."""

from dataclasses import dataclass
from typing import Any, Literal

from ....schema import Event

SpeechKind = Literal["thinking", "text"]


@dataclass(slots=True)
class Asked:
    """The user said something, and so began a turn."""

    event: Event
    answer_id: str
    """Names all that the agents do in this turn."""


@dataclass(slots=True)
class Speech:
    """One stretch of text or of thinking. As an update, it begins."""

    id: str
    kind: SpeechKind
    author: str
    is_first: bool
    """Otherwise it goes on from other speech of the same response."""


@dataclass(slots=True)
class Said:
    speech: Speech
    text: str


@dataclass(slots=True)
class SpeechEnded:
    speech: Speech


@dataclass(slots=True)
class Retracted:
    """What was streamed is not what the log kept. The true text follows as new speech."""

    speeches: list[Speech]


@dataclass(slots=True)
class Called:
    id: str
    name: str
    args: Any
    author: str
    message_id: str
    """That of the text which came with the call, or one that the event's calls share."""
    waits: bool
    """It is long-running, so the front end may give its result."""


@dataclass(slots=True)
class ApprovalAsked:
    id: str
    call_id: str
    hint: str


@dataclass(slots=True)
class Decided:
    approval: ApprovalAsked
    approved: bool


@dataclass(slots=True)
class Returned:
    call_id: str
    response: Any
    by_user: bool


@dataclass(slots=True)
class Attached:
    media_type: str
    url: str


@dataclass(slots=True)
class Notice:
    """Something of the moment that is no part of a message: progress, a transfer, an error."""

    name: str
    value: Any


@dataclass(slots=True)
class StateChanged:
    changed: dict[str, Any]
    removed: list[str]


@dataclass(slots=True)
class Ended:
    """The last update of a stream. With an `error`, it failed."""

    error: str = ""
    code: str = ""
    cancelled: bool = False
    finish_reason: str | None = None
    approvals: tuple[ApprovalAsked, ...] = ()
    """Those that are still to be decided."""


Update = (
    Asked
    | Speech
    | Said
    | SpeechEnded
    | Retracted
    | Called
    | ApprovalAsked
    | Decided
    | Returned
    | Attached
    | Notice
    | StateChanged
    | Ended
)
