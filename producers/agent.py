"""What an agent is, and what it is given for a turn."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Any, Protocol

from ..schema import Event, SessionKey
from .past import Past


class Agent(Protocol):
    """Anything with a name that yields events. It may also have `sub_agents` to transfer to."""

    @property
    def name(self) -> str: ...

    def run(self, context: "Context", /) -> AsyncIterator[Event]: ...


class Context:
    """One agent's view of its turn. It shows each event as soon as the agent has yielded it."""

    def __init__(
        self, past: Past, message: Event, author: str, emit: Callable[[Event], Awaitable[None]]
    ) -> None:
        self.key: SessionKey = past.session.key
        self.invocation_id = message.invocation_id
        self.branch = message.branch
        self.message = message
        """What the user said to begin the turn."""
        self.state: Mapping[str, Any] = MappingProxyType(past.session.state)
        """With the turn's `temp:` keys. To change it, yield an event with a `state_delta`."""
        self._past = past
        self._author = author
        self._emit = emit

    async def conversation(
        self, *, last: int | None = None, for_summary: bool = False
    ) -> list[Event]:
        """The events to give a model. With `last`, only the end of the session is loaded."""
        return await self._past.conversation(self.branch, last, for_summary)

    async def emit_progress(self, call_id: str, stream: str, chunk: str) -> None:
        """Send viewers a piece of a running tool's output, on a stream such as `"stdout"`."""
        await self._emit(
            Event.tool_progress(self.invocation_id, self._author, call_id, stream, chunk)
        )
