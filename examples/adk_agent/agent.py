"""A google-adk agent that ships orders. Nothing in it knows of turnlog.

    turnlog worker examples/adk_agent/agent.py:root_agent
    adk run examples/adk_agent --session_service_uri turnlog://

Say "Ship A17". The model is scripted, so it needs no key: put a real model's name in its place.
"""

import asyncio
import os
from collections.abc import AsyncGenerator

from google.adk.agents import Agent
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.tools import ToolContext
from google.genai.types import Content, Part


async def ship(order: str, tool_context: ToolContext) -> dict[str, str]:
    """Hand an order to the carrier."""
    await asyncio.sleep(float(os.environ.get("SHIPPING_SECONDS", "0.1")))
    tool_context.state["shipped"] = [*tool_context.state.get("shipped", []), order]
    return {"shipped": order}


class ScriptedModel(BaseLlm):
    """Calls `ship` when asked to, and otherwise tells how the last shipment went."""

    model: str = "scripted"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        parts = [part for content in llm_request.contents for part in content.parts or []]
        verb, _, order = (parts[-1].text or "").partition(" ")
        if verb.lower() == "ship":
            yield _response(Part.from_function_call(name="ship", args={"order": order}))
            return
        answer = "Nothing has shipped yet."
        for result in (part.function_response.response for part in parts if part.function_response):
            shipped = (result or {}).get("shipped")
            answer = f"{shipped} is on its way." if shipped else "I cannot tell if that shipped."
        for word in answer.split() if stream else ():
            yield _response(Part(text=f"{word} "), partial=True)
        yield _response(Part(text=answer))


def _response(part: Part, *, partial: bool = False) -> LlmResponse:
    return LlmResponse(content=Content(role="model", parts=[part]), partial=partial)


root_agent = Agent(name="shipper", model=ScriptedModel(), instruction="Ship orders.", tools=[ship])
