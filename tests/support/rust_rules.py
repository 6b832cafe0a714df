"""What adk-rust 2.0 demands of an event's JSON. Stricter than it in refusing unknown keys."""

import re


def _is(*kinds):
    return lambda value: type(value) in kinds


def _int(bits):
    return lambda value: type(value) is int and -(2 ** (bits - 1)) <= value < 2 ** (bits - 1)


def _or_null(rule):
    return lambda value: value is None or rule(value)


def _list(rule):
    return lambda value: type(value) is list and all(map(rule, value))


def _map(rule):
    return lambda value: type(value) is dict and all(map(rule, value.values()))


def _either(*rules):
    return lambda value: any(rule(value) for rule in rules)


def _enum(*names):
    return lambda value: value in names


def _object(required, **optional):
    rules = required | optional
    return lambda value: (
        type(value) is dict
        and required.keys() <= value.keys() <= rules.keys()
        and all(rules[key](item) for key, item in value.items())
    )


def _any(_):
    return True


def _time(value):
    pattern = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.(\d{3}){1,3})?Z"
    return type(value) is str and bool(re.fullmatch(pattern, value))


_text, _flag, _count = _is(str), _is(bool), _int(32)
_bytes = _list(lambda byte: type(byte) is int and 0 <= byte <= 255)
_inline = _object({"mime_type": _text, "data": _bytes}, uri=_text, annotations=_any)
_file = _object({"mime_type": _text, "file_uri": _text}, annotations=_any)
_result = _object(
    {"name": _text, "response": _any}, inline_data=_list(_inline), file_data=_list(_file)
)
_resource = _either(
    _object({"uri": _text, "text": _text}, mime_type=_text),
    _object({"uri": _text, "data": _bytes}, mime_type=_text),
)
_part = _either(
    _object({"thinking": _text}, signature=_text),
    _object({"text": _text}),
    _inline,
    _file,
    _object({"name": _text, "args": _any}, id=_text, thought_signature=_text),
    _object({"functionResponse": _result}, id=_text, annotations=_any),
    _object({"server_tool_call": _any}),
    _object({"server_tool_response": _any}),
    _object({"resource": _resource}),
)
_content = _object({"role": _text, "parts": _list(_part)})
_usage = _object(
    dict.fromkeys(["prompt_token_count", "candidates_token_count", "total_token_count"], _count),
    cache_read_input_token_count=_count,
    cache_creation_input_token_count=_count,
    thinking_token_count=_count,
    audio_input_token_count=_count,
    audio_output_token_count=_count,
    cost=_is(float),
    is_byok=_flag,
    provider_usage=_any,
)
_actions = _object(
    {
        "state_delta": _map(_any),
        "artifact_delta": _map(_int(64)),
        "skip_summarization": _flag,
        "escalate": _flag,
    },
    transfer_to_agent=_or_null(_text),
    tool_confirmation=_object({"toolName": _text, "args": _any}, functionCallId=_text),
    tool_confirmation_decision=_enum("approve", "deny"),
    compaction=_object(
        {"start_timestamp": _time, "end_timestamp": _time, "compacted_content": _content}
    ),
    route=_list(_text),
)
is_valid_in_rust = _object(
    {
        "timestamp": _time,
        "actions": _actions,
        **dict.fromkeys(["id", "invocation_id", "author", "branch"], _text),
        **dict.fromkeys(["partial", "turn_complete", "interrupted"], _flag),
    },
    content=_or_null(_content),
    finish_reason=_or_null(_enum("Stop", "MaxTokens", "Safety", "Recitation", "Other")),
    error_code=_or_null(_text),
    error_message=_or_null(_text),
    usage_metadata=_or_null(_usage),
    citation_metadata=_object({"citationSources": _list(_is(dict))}),
    interaction_id=_text,
    long_running_tool_ids=_list(_text),
    provider_metadata=_any,
    event_metadata=_map(_text),
    llm_request=_text,
)
