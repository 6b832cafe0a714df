"""History as the AI SDK's messages: what its client would have made of each turn's chunks."""

from collections.abc import Iterable, Iterator

from ....schema import Event, Record
from .ai_sdk_chunks import ChunkWriter
from .reading import FIRST_ANSWER_ID, attachment, read_all
from .updates import Asked, Update
from .watching import Json

_TOOL_STATES = {
    "tool-output-available": "output-available",
    "tool-output-error": "output-error",
    "tool-output-denied": "output-denied",
}


def ui_messages(records: Iterable[Record]) -> list[Json]:
    turns: list[tuple[Asked | None, list[Update]]] = [(None, [])]
    for update in read_all(records):
        if isinstance(update, Asked):
            turns.append((update, []))
        else:
            turns[-1][1].append(update)
    messages: list[Json] = []
    for asked, updates in turns:
        if asked:
            parts = list(_user_parts(asked.event)) or [{"type": "text", "text": ""}]
            messages.append({"id": asked.event.id, "role": "user", "parts": parts})
        if parts := _assistant_parts(ChunkWriter().write(updates)):
            answer_id = asked.answer_id if asked else FIRST_ANSWER_ID
            messages.append({"id": answer_id, "role": "assistant", "parts": parts})
    return messages


def _user_parts(event: Event) -> Iterator[Json]:
    for part in event.parts:
        if file := attachment(part):
            yield {"type": "file", "mediaType": file.media_type, "url": file.url}
        elif part.text:
            yield {"type": "text", "text": part.text}


def _assistant_parts(chunks: Iterable[Json]) -> list[Json]:
    parts: list[Json] = []
    by_id: dict[str, Json] = {}
    for chunk in chunks:
        match chunk:
            case {"type": "start-step"}:
                parts.append({"type": "step-start"})
            case {"type": "file"}:
                parts.append(chunk)
            case {"type": "text-start" | "reasoning-start" as kind, "id": part_id, **rest}:
                by_id[part_id] = {"type": kind.removesuffix("-start"), "state": "done", **rest}
                parts.append(by_id[part_id])
            case {"delta": text, "id": part_id}:
                by_id[part_id]["text"] = text
            case {"type": "tool-input-available", "toolCallId": call_id}:
                by_id[call_id] = _tool_part(chunk)
                parts.append(by_id[call_id])
            case {"type": "tool-approval-request", "approvalId": approval_id, "reason": reason}:
                part = by_id[approval_id] = by_id[chunk["toolCallId"]]
                part["state"] = "approval-requested"
                part["approval"] = {"id": approval_id, "requestReason": reason}
            case {"type": "tool-approval-response", "approvalId": approval_id}:
                by_id[approval_id]["state"] = "approval-responded"
                by_id[approval_id]["approval"]["approved"] = chunk["approved"]
            case {"type": kind, "toolCallId": call_id, **outcome}:
                for earlier in ("output", "errorText"):
                    by_id[call_id].pop(earlier, None)
                by_id[call_id] |= {"state": _TOOL_STATES[kind], **outcome}
    return parts


def _tool_part(chunk: Json) -> Json:
    return {
        "type": f"tool-{chunk['toolName']}",
        "state": "input-available",
        "callProviderMetadata": chunk["providerMetadata"],
        **{name: chunk[name] for name in ("toolCallId", "input", "providerExecuted")},
    }
