"""The event: one step of an agent session."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Literal, Self

from msgspec import field
from msgspec.structs import replace

from .content import Content, Model, Part, ToolCall, ToolResult
from .state import Write, removals_of, writes_of
from .timestamp import Timestamp

Dialect = Literal["adk", "adk-rust"]
Route = bool | int | str | tuple[bool | int | str, ...]

_PROGRESS_STREAM = "adk.tool_progress.stream"
_PROGRESS_CALL_ID = "adk.tool_progress.call_id"


def new_id() -> str:
    """128 random bits, as text."""
    return os.urandom(16).hex()


class Usage(Model, frozen=True, kw_only=True):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    total_token_count: int | None = None
    thinking_token_count: int | None = None
    cache_read_input_token_count: int | None = None
    cache_creation_input_token_count: int | None = None
    audio_input_token_count: int | None = None
    audio_output_token_count: int | None = None
    cost: float | None = None
    extra: dict[str, Any] | None = None


class Compaction(Model, frozen=True, kw_only=True):
    """A summary that stands for the events between two times, both included."""

    start_timestamp: Timestamp
    end_timestamp: Timestamp
    compacted_content: Content
    extra: dict[str, Any] | None = None


class ToolConfirmation(Model, frozen=True, kw_only=True):
    """A call that waits for a person's decision, as adk-rust asks for one."""

    tool_name: str = ""
    call_id: str | None = None
    args: Any = None
    extra: dict[str, Any] | None = None


class ConfirmationRequest(Model, frozen=True, kw_only=True):
    """What google-adk asks a person about one call."""

    hint: str = ""
    confirmed: bool = False
    payload: Any = None
    extra: dict[str, Any] | None = None


class EventActions(Model, frozen=True, kw_only=True):
    """What an event does, beside what it says."""

    state_delta: dict[str, Any] = field(default_factory=dict)
    artifact_delta: dict[str, int] = field(default_factory=dict)
    skip_summarization: bool = False
    transfer_to_agent: str | None = None
    escalate: bool = False
    tool_confirmation: ToolConfirmation | None = None
    tool_confirmation_decision: Literal["approve", "deny"] | None = None
    requested_tool_confirmations: dict[str, ConfirmationRequest] | None = None
    """By call id."""
    compaction: Compaction | None = None
    route: Route | None = None
    rewind_before_invocation_id: str | None = None
    removed_keys: tuple[str, ...] = ()
    """Keys of the session's own that are gone after this event, whatever its delta says."""
    removed_artifacts: tuple[str, ...] = ()
    extra: dict[str, Any] | None = None

    def writes(self) -> Sequence[Write]:
        """What the event sets and removes, each key once."""
        writes = writes_of(self.state_delta, self.artifact_delta)
        if not (self.removed_keys or self.removed_artifacts):
            return writes
        removals = removals_of(self.removed_keys, self.removed_artifacts)
        return list({write[:2]: write for write in (*writes, *removals)}.values())


class LlmResponse(Model, frozen=True, kw_only=True):
    """The fields of an event that come from the model."""

    content: Content | None = None
    usage_metadata: Usage | None = None
    finish_reason: str | None = None
    """Spelled as google-adk does: `STOP`, `MAX_TOKENS`, `SAFETY` and so on."""
    partial: bool = False
    turn_complete: bool = False
    interrupted: bool = False
    error_code: str | None = None
    error_message: str | None = None
    interaction_id: str | None = None


class Event(LlmResponse, frozen=True, kw_only=True):
    """One step of a session. An empty `id` and a missing `timestamp` are filled in on append.

    An event with `partial` set is a chunk: viewers get it, history does not.
    """

    id: str = ""
    timestamp: Timestamp | None = None
    invocation_id: str = ""
    branch: str = ""
    author: str = ""
    actions: EventActions = field(default_factory=EventActions)
    long_running_tool_ids: tuple[str, ...] = ()
    llm_request: str | None = None
    provider_metadata: dict[str, str] = field(default_factory=dict)
    """adk-rust's `event_metadata`."""
    dialect: Dialect | None = None
    """The foreign dialect that the event was read from."""
    extra: dict[str, Any] | None = None

    @classmethod
    def new(cls, invocation_id: str, **fields: Any) -> Self:
        """An event with a new id, timed now."""
        return cls.with_id(new_id(), invocation_id, **fields)

    @classmethod
    def with_id(cls, id: str, invocation_id: str, **fields: Any) -> Self:
        """An event with a given id, which the chunks of one response share."""
        fields.setdefault("timestamp", Timestamp.now())
        return cls(id=id, invocation_id=invocation_id, **fields)

    @classmethod
    def message(
        cls,
        author: str,
        text: str,
        *,
        state_delta: dict[str, Any] | None = None,
        invocation_id: str = "",
        partial: bool = False,
    ) -> Self:
        """Text from `"user"` or from an agent."""
        return cls(
            id=new_id(),
            timestamp=Timestamp.now(),
            invocation_id=invocation_id,
            author=author,
            content=Content(role="user" if author == "user" else "model", parts=(Part(text=text),)),
            partial=partial,
            actions=EventActions(state_delta=state_delta or {}),
        )

    @classmethod
    def tool_progress(
        cls, invocation_id: str, author: str, call_id: str, stream: str, chunk: str
    ) -> Self:
        """A chunk of a running tool's output, on a stream such as `"stdout"`."""
        return cls.new(
            invocation_id,
            author=author,
            content=Content(role="tool", parts=(Part(text=chunk),)),
            partial=True,
            provider_metadata={_PROGRESS_STREAM: stream, _PROGRESS_CALL_ID: call_id},
        )

    def with_content(self, content: Content | None) -> Self:
        return replace(self, content=content)

    def replace(self, **fields: Any) -> Self:
        """A copy with some fields changed."""
        return replace(self, **fields)

    @property
    def llm_response(self) -> LlmResponse:
        return LlmResponse(**{name: getattr(self, name) for name in LlmResponse.__struct_fields__})

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.content.parts if self.content else ()

    @property
    def text(self) -> str:
        """All text parts, joined. Thinking is not text."""
        return "".join(part.text for part in self.parts if part.text)

    def tool_calls(self) -> list[ToolCall]:
        return [part.function_call for part in self.parts if part.function_call]

    def tool_results(self) -> list[ToolResult]:
        return [part.function_response for part in self.parts if part.function_response]

    def tool_progress_stream(self) -> str | None:
        """The name of the stream, if this is a chunk of tool output."""
        return self.provider_metadata.get(_PROGRESS_STREAM)

    def tool_progress_call_id(self) -> str | None:
        """The call that this chunk of tool output belongs to."""
        return self.provider_metadata.get(_PROGRESS_CALL_ID)

    def function_call_ids(self) -> list[str]:
        """The id of each call, or the tool's name where it has none."""
        return [call.name if call.call_id is None else call.call_id for call in self.tool_calls()]

    def is_final_response(self) -> bool:
        """Whether the agent has nothing more to do before the user answers."""
        if self.actions.skip_summarization or self.long_running_tool_ids:
            return True
        ends_in_code_result = bool(self.parts and self.parts[-1].code_execution_result)
        return not (self.partial or self.tool_calls() or self.tool_results() or ends_in_code_result)
