"""Reads turnlog's JSON and google-adk's, which share their structure.

Each reader also takes the other's spellings, so that a hand-written mix means what it says.
"""

from collections.abc import Callable
from functools import partial
from operator import ne, not_
from typing import Any

from ..content import (
    Code,
    CodeResult,
    Content,
    FileData,
    InlineData,
    Part,
    Resource,
    ToolCall,
    ToolResult,
)
from ..event import Compaction, ConfirmationRequest, Event, EventActions, ToolConfirmation, Usage
from . import adk_fields as adk
from .objects import Field, ObjectReader
from .values import Read, binary, camel_case, map_of, number, one_of, route, time, tuple_of

TOKEN_COUNTS = tuple(name for name in Usage.__struct_fields__ if name.endswith("_count"))

_ADK_NAMES = {
    "signature": "thought_signature",
    "call_id": "id",
    "thinking_token_count": "thoughts_token_count",
    "cache_read_input_token_count": "cached_content_token_count",
}
# What google-adk writes on every event. It is not stored, and is put back on writing.
_IMPLIED = {"nodeInfo": {"path": ""}, "requestedAuthConfigs": {}}
_NO_FIELDS = adk.Fields()


def _is_finer_than_nanoseconds(seconds: object) -> bool:
    return type(seconds) is float and abs(seconds) < 1e8 and time(seconds).seconds != seconds


def _object_reader(
    is_adk: bool,
    build: Callable[..., Any],
    adk_only: adk.Fields = _NO_FIELDS,
    required: tuple[str, ...] = (),
    /,
    **kinds: type | Read,
) -> ObjectReader:
    fields = {} if is_adk else {"extra": Field("extra", dict)}
    for key, (extra_key, shape) in adk_only.by_key.items():
        read = shape if shape in (str, int, bool, dict) else partial(adk.conform, shape)
        is_kept = partial(ne, _IMPLIED[extra_key]) if extra_key in _IMPLIED else None
        fields[key] = Field(None, read, extra_key, is_kept)
    for attribute, kind in kinds.items():
        field = Field(attribute, kind)
        if is_adk and attribute in adk_only.by_key:
            is_kept = _is_finer_than_nanoseconds if kind is time else not_
            field = Field(attribute, kind, camel_case(attribute), is_kept)
        for name in (attribute, _ADK_NAMES.get(attribute, attribute)):
            fields[name] = fields[camel_case(name)] = field
    return ObjectReader(build, fields, required=required)


def _adk_part(**values: Any) -> Part:
    extra = values.get("extra")
    if extra and extra.get("thought") and "text" in values and "thinking" not in values:
        del extra["thought"]
        values.update(thinking=values.pop("text"), extra=extra or None)
    return Part(**values)


def _content_reader(is_adk: bool) -> Read:
    reader = partial(_object_reader, is_adk)
    part = reader(
        _adk_part if is_adk else Part,
        adk.PART,
        text=str,
        thinking=str,
        signature=str,
        inline_data=reader(InlineData, adk.INLINE_DATA, mime_type=str, data=binary).read,
        file_data=reader(FileData, adk.FILE_DATA, mime_type=str, file_uri=str).read,
        function_call=reader(ToolCall, adk.CALL, name=str, args=object, call_id=str).read,
        function_response=reader(
            ToolResult, adk.RESULT, name=str, response=object, call_id=str
        ).read,
        executable_code=reader(Code, adk.CODE, code=str, language=str).read,
        code_execution_result=reader(CodeResult, adk.CODE_RESULT, outcome=str, output=str).read,
        resource=reader(Resource, uri=str, mime_type=str, text=str, data=binary).read,
        server_tool_call=object,
        server_tool_response=object,
    )
    return reader(Content, adk.CONTENT, role=str, parts=tuple_of(part.read)).read


def _actions_reader(is_adk: bool, content: Read) -> ObjectReader:
    reader = partial(_object_reader, is_adk)
    requests = map_of(reader(ConfirmationRequest, hint=str, confirmed=bool, payload=object).read)
    compaction = {"start_timestamp": time, "end_timestamp": time, "compacted_content": content}
    return reader(
        EventActions,
        adk.ACTIONS,
        state_delta=dict,
        artifact_delta=map_of(int),
        skip_summarization=bool,
        transfer_to_agent=str,
        escalate=bool,
        tool_confirmation=reader(ToolConfirmation, tool_name=str, call_id=str, args=object).read,
        tool_confirmation_decision=one_of("approve", "deny"),
        requested_tool_confirmations=lambda value: None if value == {} else requests(value),
        compaction=reader(Compaction, adk.COMPACTION, tuple(compaction), **compaction).read,
        route=route,
        rewind_before_invocation_id=str,
        removed_keys=tuple_of(str),
        removed_artifacts=tuple_of(str),
    )


def _event_reader(is_adk: bool) -> ObjectReader:
    reader = partial(_object_reader, is_adk)
    content = _content_reader(is_adk)
    counts = dict.fromkeys(TOKEN_COUNTS, int)
    return reader(
        Event,
        adk.EVENT,
        id=str,
        timestamp=time,
        invocation_id=str,
        branch=str,
        author=str,
        content=content,
        usage_metadata=reader(Usage, adk.USAGE, cost=number, **counts).read,
        finish_reason=str,
        partial=bool,
        turn_complete=bool,
        interrupted=bool,
        error_code=str,
        error_message=str,
        interaction_id=str,
        actions=_actions_reader(is_adk, content).read,
        long_running_tool_ids=tuple_of(str),
        llm_request=str,
        provider_metadata=map_of(str),
        **({} if is_adk else {"dialect": one_of("adk", "adk-rust")}),
    )


NATIVE = _event_reader(is_adk=False)
ADK = _event_reader(is_adk=True)
