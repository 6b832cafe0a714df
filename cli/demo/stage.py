"""Plays a scene into the log, turn by turn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...schema import Event, SessionKey
from ...schema.event import new_id
from ...sessions import Log, Session
from .script import Agent, Scene


@dataclass
class _Context:
    log: Log
    key: SessionKey
    author: str
    invocation_id: str
    state: Mapping[str, Any]

    async def emit_progress(self, call_id: str, stream: str, chunk: str) -> None:
        progress = Event.tool_progress(self.invocation_id, self.author, call_id, stream, chunk)
        await self.log.stream(self.key, progress)


async def play(log: Log, key: SessionKey, scene: Scene) -> int:
    """Create the session and hold the conversation. Returns the seq of its last event."""
    session = await log.create(key, state=scene.state)
    for message in scene.messages:
        invocation_id = new_id()
        await session.append(Event.message("user", message, invocation_id=invocation_id))
        await _take_turn(log, session, scene.agent, invocation_id)
    return session.seq


async def _take_turn(log: Log, session: Session, agent: Agent, invocation_id: str) -> None:
    context = _Context(log, session.key, agent.name, invocation_id, session.state)
    async for unsigned in agent.run(context):
        event = unsigned.replace(author=agent.name)
        if event.partial:
            await log.stream(session.key, event)
            continue
        await session.append(event)
        for other in agent.sub_agents:
            if other.name == event.actions.transfer_to_agent:
                await _take_turn(log, session, other, invocation_id)
