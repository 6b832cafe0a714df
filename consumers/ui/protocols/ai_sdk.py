"""The routes of the AI SDK's UI message stream, and what they take from a request."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any, Literal

import msgspec
from starlette.responses import Response

from ....schema import InvalidInput, Part, SessionNotFound
from ..call import Call
from ..responses import HEADERS, json_response
from ..routing import SESSION, Routes
from ..streaming import EVENT_STREAM, Batches
from .ai_sdk_chunks import ChunkWriter
from .ai_sdk_messages import ui_messages
from .reading import decision
from .requests import check_thread_id, linked_part, user_message
from .thread import Thread
from .watching import Json, Watch, WatchStream, frames

_CHAT = SESSION + "/ai-sdk"

routes = Routes()


class UiApproval(msgspec.Struct):
    id: str
    approved: bool | None = None


class UiPart(msgspec.Struct, rename="camel"):
    type: str
    text: str = ""
    media_type: str = ""
    url: str = ""
    tool_call_id: str = ""
    state: str = ""
    output: Any = None
    error_text: str = ""
    approval: UiApproval | None = None


class UiMessage(msgspec.Struct):
    id: str
    role: str
    parts: list[UiPart]


class ChatRequest(msgspec.Struct, rename="camel"):
    """What `DefaultChatTransport` sends."""

    id: str
    messages: list[UiMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


@routes.add("POST", _CHAT, needs="write", body=ChatRequest, answer=EVENT_STREAM)
async def send_ai_sdk(call: Call) -> Response:
    """Start a run for an AI SDK chat's new message, tool outputs or approvals."""
    given = await call.read_json(ChatRequest)
    check_thread_id(call, "id", given.id)
    if not given.messages:
        raise InvalidInput("The request has no message.")
    # The client goes on with the message that it names, or else with its last.
    target = {each.id: each for each in given.messages}.get(given.message_id or "")
    target = target or given.messages[-1]
    results = dict(_results(part for each in given.messages for part in each.parts))
    if target.role != "user":
        return await _go_on(await Thread.load(call), target, results)
    message = user_message(target.id, list(_parts(target)))
    regenerate = given.trigger == "regenerate-message"
    thread = await (await Thread.load_or_create(call)).ready_for(message, regenerate=regenerate)
    if not await thread.has(message):
        # A stream is one message, so what follows from the results is left to the history.
        watch = await thread.watch((await thread.send(results, message))[-1:])
    elif regenerate and not thread.open_runs:
        raise InvalidInput("The message is too old to run again, or was cancelled. Send a new one.")
    else:
        watch = await thread.repeat_message(message)
    return _stream(thread, watch, ChunkWriter())


@routes.add("GET", _CHAT + "/{chat}/stream", needs="read", answer=EVENT_STREAM)
async def resume_ai_sdk(call: Call) -> Response:
    """Send the last turn's answer from its start, until it ends. 204 if there is none.

    An answer that has ended is sent too: the client may have lost its connection before that.
    """
    check_thread_id(call, "id", call.ids["chat"])
    thread = await _existing(call)
    if not (thread and (thread.records or thread.open_runs)):
        return Response(status_code=204, headers=HEADERS)
    watch = await thread.resume()
    return _stream(thread, watch, ChunkWriter(answered=thread.answered()))


@routes.add("GET", _CHAT + "/messages", needs="read", answer=list[Json])
async def list_ai_sdk_messages(call: Call) -> Response:
    """List the session's recent messages as the AI SDK's `UIMessage`s, to begin a chat with."""
    thread = await _existing(call)
    return json_response(ui_messages(thread.history()) if thread else [])


async def _existing(call: Call) -> Thread | None:
    """A chat's page loads before its first message has made the session."""
    try:
        return await Thread.load(call)
    except SessionNotFound:
        return None


async def _go_on(thread: Thread, target: UiMessage, results: dict[str, Any]) -> Response:
    runs = await thread.send(results, None)
    if not runs:
        # The client has seen nothing of a run that these results began, or a step would follow.
        steps = [index for index, part in enumerate(target.parts) if part.type == "step-start"]
        if last_step := dict(_results(target.parts[max(steps, default=0) :])):
            runs = await thread.sent_with_result(list(last_step)[-1])
    if not runs:
        raise InvalidInput(
            "The request has no new message, and no result for a call that waits. "
            "To go on with an answer that was cut off, call resumeStream()."
        )
    has_calls = {part.tool_call_id for part in target.parts}
    writer = ChunkWriter(has_calls=has_calls, has_results=set(results))
    return _stream(thread, await thread.watch(runs), writer)


def _stream(thread: Thread, watch: Watch, writer: ChunkWriter) -> Response:
    opening = [_parsable(frames(writer.begin(watch.answer_id, thread.state)))]

    async def translate(batches: Batches) -> AsyncGenerator[bytes]:
        yield opening.pop()
        async for updates in watch.updates(batches):
            yield _parsable(frames(writer.write(updates)))
        yield b"data: [DONE]\n\n"

    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    return WatchStream(thread.call, watch, translate, writer.end, headers)


def _parsable(data: bytes) -> bytes:
    """The client fails on keys that could change a prototype, and would at each resume again."""
    if b'"constructor":{' in data:
        data = data.replace(b'"prototype":', b'"prototype ":')
    return data.replace(b'"__proto__":', b'"__proto__ ":')


def _parts(message: UiMessage) -> Iterator[Part]:
    for part in message.parts:
        if part.type == "file":
            yield linked_part(part.media_type, part.url)
        elif part.type == "text" and part.text:
            yield Part(text=part.text)


def _results(parts: Iterable[UiPart]) -> Iterator[tuple[str, Any]]:
    for part in parts:
        if part.state == "approval-responded" and part.approval:
            yield part.approval.id, decision(part.approval.approved is True)
        elif part.state == "output-available":
            yield part.tool_call_id, part.output
        elif part.state == "output-error":
            yield part.tool_call_id, {"error": part.error_text}
