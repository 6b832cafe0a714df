"""Reads adk-rust's JSON."""

from typing import Any

from msgspec.structs import replace

from ..content import Content, FileData, InlineData, Part, Resource, ToolCall, ToolResult
from ..event import Compaction, Event, EventActions, ToolConfirmation, Usage
from .objects import Field, ObjectReader, plain_fields
from .reading import TOKEN_COUNTS
from .values import Json, binary, map_of, number, one_of, time, tuple_of, wrong

FINISH_REASONS = {
    "Stop": "STOP",
    "MaxTokens": "MAX_TOKENS",
    "Safety": "SAFETY",
    "Recitation": "RECITATION",
    "Other": "OTHER",
}


def _call_part(signature: str | None = None, **call: Any) -> Part:
    return Part(function_call=ToolCall(**call), signature=signature)


def _result_part(result: ToolResult, call_id: str | None = None, extra: Json | None = None) -> Part:
    return Part(function_response=replace(result, call_id=call_id), extra=extra)


_CALL_ID = {"id": Field("call_id", str)}
_RESULT = ObjectReader(ToolResult, plain_fields(name=str, response=object))
_RESOURCE = ObjectReader(Resource, plain_fields(uri=str, mime_type=str, text=str, data=binary))

# Parts have no tag. Each shape is known by one key, and the first that is there wins.
_PART_SHAPES = {
    "thinking": ObjectReader(Part, plain_fields(thinking=str, signature=str)),
    "text": ObjectReader(Part, plain_fields(text=str)),
    "data": ObjectReader(
        lambda **blob: Part(inline_data=InlineData(**blob)),
        plain_fields(mime_type=str, data=binary),
    ),
    "file_uri": ObjectReader(
        lambda **file: Part(file_data=FileData(**file)), plain_fields(mime_type=str, file_uri=str)
    ),
    "name": ObjectReader(
        _call_part,
        plain_fields(name=str, args=object)
        | _CALL_ID
        | {"thought_signature": Field("signature", str)},
    ),
    "functionResponse": ObjectReader(
        _result_part, {"functionResponse": Field("result", _RESULT.read)} | _CALL_ID
    ),
    "server_tool_call": ObjectReader(Part, plain_fields(server_tool_call=object)),
    "server_tool_response": ObjectReader(Part, plain_fields(server_tool_response=object)),
    "resource": ObjectReader(Part, plain_fields(resource=_RESOURCE.read)),
}
_COMPANIONS = {"data": "mime_type", "file_uri": "mime_type", "name": "args"}


def _part(data: Any) -> Part:
    if type(data) is not dict:
        raise wrong(dict, data)
    for key, reader in _PART_SHAPES.items():
        if data.get(key) is not None and _COMPANIONS.get(key, key) in data:
            return reader.read(data)
    return Part(extra=data or None)


def _finish_reason(value: Any) -> str:
    if type(value) is not str:
        raise wrong(str, value)
    return FINISH_REASONS.get(value, value)


_CONTENT = ObjectReader(Content, plain_fields(role=str, parts=tuple_of(_part)))
_USAGE = ObjectReader(Usage, plain_fields(cost=number, **dict.fromkeys(TOKEN_COUNTS, int)))
_CONFIRMATION = ObjectReader(
    ToolConfirmation,
    {
        "toolName": Field("tool_name", str),
        "functionCallId": Field("call_id", str),
        "args": Field("args", object),
    },
)
_COMPACTION = plain_fields(
    start_timestamp=time, end_timestamp=time, compacted_content=_CONTENT.read
)
_ACTIONS = ObjectReader(
    EventActions,
    plain_fields(
        state_delta=dict,
        artifact_delta=map_of(int),
        skip_summarization=bool,
        transfer_to_agent=str,
        escalate=bool,
        tool_confirmation=_CONFIRMATION.read,
        tool_confirmation_decision=one_of("approve", "deny"),
        compaction=ObjectReader(Compaction, _COMPACTION, required=tuple(_COMPACTION)).read,
        route=tuple_of(str),
    ),
)
RUST = ObjectReader(
    Event,
    plain_fields(
        content=_CONTENT.read,
        usage_metadata=_USAGE.read,
        finish_reason=_finish_reason,
        actions=_ACTIONS.read,
        timestamp=time,
        long_running_tool_ids=tuple_of(str),
        **dict.fromkeys(("id", "invocation_id", "branch", "author", "llm_request"), str),
        **dict.fromkeys(("error_code", "error_message", "interaction_id"), str),
        **dict.fromkeys(("partial", "turn_complete", "interrupted"), bool),
    )
    # Its `provider_metadata` is another field, which belongs to the response and stays in `extra`.
    | {"event_metadata": Field("provider_metadata", map_of(str))},
)
