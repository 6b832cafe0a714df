"""The runner: it gives an agent its turns, in the caller's process or on a worker."""

import asyncio
from collections.abc import AsyncGenerator

import anyio

from ..schema import Content, Event, InvalidInput, Run, SessionKey
from ..schema.draft import user_event
from ..schema.event import new_id
from ..sessions import Log, Session
from .agent import Agent
from .failures import outlasting_outages
from .team import Team
from .turn import Turn

CLEANUP_SECONDS = 2.0
"""How long a cancelled agent may take to stop before its turn is closed without it."""


class Runner:
    """Runs an agent in this process. It can serve many sessions at once, on any event loop."""

    def __init__(self, log: Log, agent: Agent) -> None:
        self._log = log
        self._team = Team(agent)

    async def run(
        self, key: SessionKey, message: str | Content | Event
    ) -> AsyncGenerator[Event, None]:
        """Append the user's message, and yield the turn's chunks and its events, once appended.

        An agent's exception is yielded as an error event, and then raised. A turn that is
        cancelled or closed early keeps the text streamed so far, and closes its calls in flight.
        """
        shown: asyncio.Queue[Event | None] = asyncio.Queue()

        async def show(event: Event) -> None:
            shown.put_nowait(event)
            await shown.join()

        opening = user_event(message, f"e-{new_id()}")
        session = await self._log.get(key, num_recent_events=0)
        await session.append(opening)
        turn = Turn(self._log, session, opening, show=show, attempt=lambda step: step())
        # In a task of its own, so that a tool's progress comes out while the tool runs.
        playing = asyncio.create_task(turn.play(self._team))
        playing.add_done_callback(lambda _: shown.put_nowait(None))
        try:
            while event := await shown.get():
                yield event
                shown.task_done()
            playing.result()
        finally:
            if playing.cancel() or playing.cancelled():
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([playing], timeout=CLEANUP_SECONDS)
                    await turn.close()


class AgentDriver:
    """Runs an agent for a worker."""

    def __init__(self, agent: Agent) -> None:
        self._team = Team(agent)
        self.name = agent.name

    async def drive(self, log: Log, session: Session, run: Run) -> None:
        if run.message is None:
            raise InvalidInput(f"The run {run.id!r} has no message.")
        turn = Turn(log, session, run.message, show=_let_others_run, attempt=outlasting_outages)
        await turn.play(self._team)


async def _let_others_run(_: Event) -> None:
    """An agent that streams without ever waiting would hold up its own chunks, and other runs."""
    await asyncio.sleep(0)
