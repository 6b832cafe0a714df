"""Stands in for a model, so that the examples need no key. Put your model's client in its place."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

from turnlog.schema import Content, Event, Part, ToolCall, ToolResult


async def stream(text: str) -> AsyncIterator[Event]:
    """Chunks for viewers, then the whole answer for history. All share one id."""
    answer = Event(id=uuid4().hex)
    for word in re.findall(r"\S+\s*", text):
        await asyncio.sleep(0.02)
        yield answer.replace(content=Content(role="model", parts=(Part(text=word),)), partial=True)
    yield answer.with_content(Content(role="model", parts=(Part(text=text),)))


def calling(name: str, call_id: str, **args: Any) -> Content:
    call = ToolCall(name=name, call_id=call_id, args=args)
    return Content(role="model", parts=(Part(function_call=call),))


def returning(name: str, call_id: str | None, **response: Any) -> Content:
    result = ToolResult(name=name, call_id=call_id, response=response)
    return Content(role="user", parts=(Part(function_response=result),))
