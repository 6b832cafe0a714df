"""What is said of each part and action of an event. `Screen` makes the text safe to print."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec

from ...schema import Event, Exchange, Part, Record, Run, Timestamp, ToolCall, ToolResult
from ...schema.codec import encode
from ..terminal import counted, one_line

VALUE_LIMIT = 240
"""Characters shown of a tool's arguments, its result, or a value in state."""

_REMINDER_LIMIT = 60

Tone = Literal["text", "aside", "call", "result", "change", "notice", "error"]


class Remark(NamedTuple):
    tone: Tone
    text: str
    lead: str = ""
    """Goes before each line of the text."""


def local_time(time: Timestamp) -> str:
    moment = time.to_datetime()
    with suppress(OverflowError, ValueError, OSError):  # The calendar's ends have no local time.
        moment = moment.astimezone()
    return moment.isoformat(" ")[:19]


def assignment(key: str, value: object) -> str:
    return f"{one_line(key)} = {_value(value)}"


def call_text(call: ToolCall, limit: int = VALUE_LIMIT) -> str:
    if isinstance(call.args, dict):
        args = ", ".join(f"{name}={_value(value)}" for name, value in call.args.items())
    else:
        args = "" if call.args is None else _value(call.args)
    return f"{one_line(call.name)}({one_line(args, limit)})"


def of_run(run: Run) -> Remark:
    status = run.status
    if run.status == "running":
        status = f"asked to stop on {run.worker}" if run.stop else f"running on {run.worker}"
    text = f"run {run.id}: {status}" + (f". {run.error}" if run.error else "")
    usual = run.status in ("queued", "running", "done") and not run.stop
    tone = "aside" if usual else "error" if run.status == "failed" else "notice"
    return Remark(tone, one_line(text, VALUE_LIMIT))


def speech(kind: str, text: str) -> Remark:
    return Remark("aside", text, "thinking │ ") if kind == "thinking" else Remark("text", text)


def progress(chunk: Event, exchange: Exchange | None) -> Remark:
    tool = exchange.call.name if exchange else chunk.tool_progress_call_id() or "tool"
    stream = chunk.tool_progress_stream()
    source = tool if stream == "stdout" else f"{tool} {stream}"
    return Remark("aside", chunk.text, f"  {one_line(source, _REMINDER_LIMIT)} │ ")


def of_result(result: ToolResult, exchange: Exchange | None, *, follows_call: bool) -> Remark:
    """A result, with the arguments of its call unless that call alone comes just before."""
    name = one_line(result.name or (exchange.call.name if exchange else "tool"))
    if exchange and not follows_call:
        name = call_text(exchange.call, _REMINDER_LIMIT)
    pending = " (so far)" if exchange and not exchange.closed else ""
    failed = isinstance(result.response, dict) and result.response.get("error")
    return Remark("error" if failed else "result", f"← {name}{pending}: {_value(result.response)}")


def of_part(part: Part) -> Iterator[Remark]:
    """All that a part holds but text, thinking and a result, which depend on what came before."""
    if part.function_call:
        yield Remark("call", f"→ {call_text(part.function_call)}")
    if code := part.executable_code:
        yield Remark("call", code.code or "", "code │ ")
    if run := part.code_execution_result:
        yield Remark("result", run.output or run.outcome or "", "output │ ")
        if run.output and run.outcome not in (None, "OUTCOME_OK"):
            yield Remark("error", f"✗ {one_line(run.outcome)}")
    if media := part.inline_data:
        yield _label(media.mime_type or "data", counted(len(media.data or b""), "byte"))
    if file := part.file_data:
        yield _label(file.mime_type or "file", file.file_uri)
    if resource := part.resource:
        yield _label(resource.mime_type or "resource", resource.uri)
    if part.server_tool_call is not None:
        yield Remark("call", f"→ server tool: {_value(part.server_tool_call)}")
    if part.server_tool_response is not None:
        yield Remark("result", f"← server tool: {_value(part.server_tool_response)}")
    if part.kind == "other" and part.extra:
        yield _label(*part.extra)


def of_life(record: Record) -> Remark:
    """A session's creation or deletion."""
    if origin := record.forked_from:
        return Remark("aside", f"session forked from {one_line(origin.session)} at {origin.seq}")
    return Remark("aside", f"session {record.kind}")


def of_effects(event: Event) -> Iterator[Remark]:
    """What an event does, beside what it says."""
    actions = event.actions
    # The nodes of a google-adk workflow hand on an output, and often say nothing.
    output = (event.extra or {}).get("output")
    if output is not None and output != event.text:
        yield Remark("result", f"output: {_value(output)}")
    for key, value in actions.state_delta.items():
        if key not in actions.removed_keys:
            yield Remark("change", f"set {assignment(key, value)}")
    for name in (*actions.removed_keys, *actions.removed_artifacts):
        yield Remark("change", f"removed {one_line(name)}")
    for name, version in actions.artifact_delta.items():
        yield Remark("change", f"saved {one_line(name)}, version {version}")
    for notice in _notices(event):
        yield Remark("notice", one_line(notice, VALUE_LIMIT))
    if event.error_code or event.error_message:
        yield Remark(
            "error", "✗ " + ": ".join(filter(None, (event.error_code, event.error_message)))
        )


def _notices(event: Event) -> Iterator[str]:
    actions = event.actions
    if asked := actions.tool_confirmation:
        yield f"? asks to approve {call_text(ToolCall(name=asked.tool_name, args=asked.args))}"
    for request in (actions.requested_tool_confirmations or {}).values():
        yield f"? asks for approval: {request.hint}"
    if decision := actions.tool_confirmation_decision:
        yield "approves the call" if decision == "approve" else "denies the call"
    if actions.transfer_to_agent:
        yield f"⇒ transfers to {actions.transfer_to_agent}"
    if actions.route is not None:
        yield f"⇒ takes the route {_value(actions.route)}"
    if actions.escalate:
        yield "↑ escalates"
    if actions.compaction:
        summary = "".join(part.text or "" for part in actions.compaction.compacted_content.parts)
        yield f"sums up earlier events: {summary}"
    if actions.rewind_before_invocation_id:
        yield f"rewinds to before the invocation {actions.rewind_before_invocation_id}"
    if event.interrupted:
        yield "was interrupted"
    if event.finish_reason not in (None, "STOP", event.error_code):
        yield f"stopped early: {event.finish_reason}"


def _label(*words: str | None) -> Remark:
    return Remark("aside", f"[{one_line(', '.join(filter(None, words)), VALUE_LIMIT)}]")


def _value(value: object) -> str:
    return one_line(msgspec.json.format(encode(value), indent=0).decode(), VALUE_LIMIT)
