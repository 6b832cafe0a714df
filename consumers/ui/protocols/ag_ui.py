"""The routes of AG-UI 1.0, and what they take from a request."""

from collections.abc import AsyncGenerator, Container, Iterator
from typing import Any, Literal

import msgspec
from starlette.responses import Response

from ....schema import Event, InvalidInput, LimitExceeded, Part
from ....schema.event import new_id
from ..call import Call
from ..routing import SESSION, Routes
from ..streaming import EVENT_STREAM, Batches
from .ag_ui_events import EventWriter, snapshots
from .reading import decision
from .requests import check_thread_id, inline_part, linked_part, user_message
from .thread import Thread
from .watching import Watch, WatchStream, frames

_MAX_NEW_MESSAGES = 20

routes = Routes()


class AgUiSource(msgspec.Struct, rename="camel"):
    type: str
    value: str
    mime_type: str = ""


class AgUiPart(msgspec.Struct):
    text: str = ""
    source: AgUiSource | None = None


class AgUiMessage(msgspec.Struct, rename="camel"):
    id: str
    role: str
    content: str | list[AgUiPart] | dict[str, Any] | None = None
    tool_call_id: str = ""
    error: str | None = None


class AgUiVerdict(msgspec.Struct):
    approved: bool
    payload: Any = None


class AgUiResume(msgspec.Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: AgUiVerdict | None = None


class RunAgentInput(msgspec.Struct, rename="camel"):
    """AG-UI's request. Its `state`, `tools`, `context` and `forwardedProps` are not read."""

    thread_id: str
    run_id: str
    messages: list[AgUiMessage]
    resume: list[AgUiResume] = []


@routes.add("POST", SESSION + "/ag-ui", needs="write", body=RunAgentInput, answer=EVENT_STREAM)
async def run_ag_ui(call: Call) -> Response:
    """Start a run for what is new in an AG-UI request. With nothing new, resume the last turn."""
    given = await call.read_json(RunAgentInput)
    check_thread_id(call, "threadId", given.thread_id)
    results = dict(_results(given))
    thread = await Thread.load_or_create(call)
    if given.messages and given.messages[-1].role == "user":
        thread = await thread.ready_for(_user_message(given.messages[-1]))
    if runs := await thread.send(results, await _new_message(thread, given.messages)):
        watch = await thread.watch(runs)
        return _stream(thread, watch, given.run_id, resumes=False, has_results=set(results))
    if given.messages:
        # A request that this one repeats may have started its run since the thread was loaded.
        thread = await Thread.load(call)
    return _stream(thread, await thread.resume(), given.run_id, resumes=True)


@routes.add("GET", SESSION + "/ag-ui", needs="read", answer=EVENT_STREAM)
async def resume_ag_ui(call: Call) -> Response:
    """Send the session's messages and state in AG-UI, and its last turn until that ends."""
    thread = await Thread.load(call)
    return _stream(thread, await thread.resume(), new_id(), resumes=True)


def _stream(
    thread: Thread, watch: Watch, run_id: str, *, resumes: bool, has_results: Container[str] = ()
) -> Response:
    call = thread.call
    writer = EventWriter(call.key.session, run_id, resumes=resumes, has_results=has_results)
    messages = snapshots(thread.history(up_to=watch.seq)) if resumes else []
    opening = [frames([*writer.begin(thread.state), *messages])]

    async def translate(batches: Batches) -> AsyncGenerator[bytes]:
        yield opening.pop()
        async for updates in watch.updates(batches):
            yield frames(writer.write(updates))
            if writer.take_need_for_snapshot():
                yield frames(snapshots((await Thread.load(call)).history(up_to=watch.seq)))

    return WatchStream(call, watch, translate, writer.end)


async def _new_message(thread: Thread, messages: list[AgUiMessage]) -> Event | None:
    """What the user has said at the end of the history, and the log has not heard."""
    new: list[Event] = []
    for message in reversed(messages):
        if message.role == "user":
            event = _user_message(message)
            if await thread.has(event):
                break
            if len(new) == _MAX_NEW_MESSAGES:
                raise LimitExceeded(f"A request may bring at most {len(new)} new messages.")
            new.append(event)
        elif message.role in ("assistant", "reasoning"):
            break
    parts = [part for event in reversed(new) for part in event.parts]
    return user_message(new[0].id, parts) if new else None


def _user_message(message: AgUiMessage) -> Event:
    return user_message(message.id, list(_parts(message)))


def _parts(message: AgUiMessage) -> Iterator[Part]:
    content = message.content
    if isinstance(content, str):
        content = [AgUiPart(text=content)]
    for part in content if isinstance(content, list) else ():
        if part.source:
            source = part.source
            read = inline_part if source.type == "data" else linked_part
            yield read(source.mime_type, source.value)
        elif part.text:
            yield Part(text=part.text)


def _results(given: RunAgentInput) -> Iterator[tuple[str, Any]]:
    for message in given.messages:
        if message.role == "tool":
            yield message.tool_call_id, _response(message)
    for entry in given.resume:
        verdict = entry.payload if entry.status == "resolved" else AgUiVerdict(approved=False)
        if verdict is None:
            raise InvalidInput('Resolve an interrupt with the payload {"approved": true or false}.')
        yield entry.interrupt_id, decision(verdict.approved, verdict.payload)


def _response(message: AgUiMessage) -> Any:
    if message.error:
        return {"error": message.error}
    content = message.content
    if isinstance(content, list):
        if any(part.source for part in content):
            raise InvalidInput("A tool's result can hold only text.")
        content = "".join(part.text for part in content)
    try:
        return msgspec.json.decode(content) if isinstance(content, str) else content
    except (ValueError, RecursionError):
        return content
