"""One turn: all that the agents yield in answer to a message, each put in the log."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from ..bus.appends import Guard
from ..schema import (
    Conflict,
    Event,
    LeaseLost,
    OutcomeUnknown,
    SessionNotFound,
    Timestamp,
    TurnlogError,
)
from ..schema.closing import LooseEnds
from ..schema.draft import draft_events
from ..schema.event import new_id
from ..sessions import Log, Session
from ..sessions.contention import Contention
from .agent import Agent, Context
from .failures import AgentError, Attempt, describe, exits_as_errors, logger
from .past import Past
from .team import Team

MAX_TRANSFERS = 25

Show = Callable[[Event], Awaitable[None]]
"""Takes each event and chunk once it is in the log. The agent goes on when it returns."""


class Turn:
    def __init__(
        self, log: Log, session: Session, message: Event, *, show: Show, attempt: Attempt
    ) -> None:
        self._log = log
        self._session = session
        self._past = Past(log, session, attempt)
        self._message = message
        self._show = show
        self._attempt = attempt
        self._author = ""
        self._ends = LooseEnds()
        self._unsure: list[Event] = []
        """An event whose append was cancelled or timed out. Appending it again is safe."""
        self._first_seq = session.seq + 1
        self._calling: set[str] = set()
        """The ids of the turn's events that call a tool."""
        self._over = False

    async def play(self, team: Team) -> None:
        """Answer the message. An exception is raised after an error event was appended for it."""
        self._author = team.root.name
        try:
            with exits_as_errors():
                await self._pass_around(team)
        except LeaseLost:
            raise
        except Exception as error:
            code, text = describe(error)
            failure = self._signed(Event(error_code=code, error_message=text or None))
            for event in await self.close(failure):
                await self._show(event)
            raise
        finally:
            self._over = True

    async def close(self, *last: Event) -> list[Event]:
        """Append what closes the calls in flight and keeps cut-off text. Returns what it wrote."""
        self._over = True
        events = [*self._unsure, *self._ends.closing_events(), *last]
        try:
            try:
                await self._attempt(partial(self._session.append_many, events))
            except Conflict:
                events = await self._close_calls_only()
        except (LeaseLost, SessionNotFound):
            return []
        except TurnlogError as error:
            logger.warning("Could not close the turn in %s: %s", self._session.key, error)
            return []
        self._unsure, self._ends = [], LooseEnds()
        return events

    async def _close_calls_only(self) -> list[Event]:
        """Another writer has the floor. Still, no model takes a call that has no result."""
        key, client = self._session.key, await self._log.connections.client()
        contention = Contention(self._log.settings.timeout)
        while True:
            now = await self._log.get(key, num_recent_events=0)
            if now.place.incarnation != self._session.place.incarnation:
                return []
            # Only the log knows if an unsure event was written, or another has answered a call.
            ends = LooseEnds()
            async for record in self._log.records(key, first_seq=self._first_seq):
                if (event := record.event) and (event.id in self._calling or event.tool_results()):
                    ends.add(event)
            try:
                if results := ends.closing_events():
                    guard = Guard(seq=now.seq, insists=contention.insists)
                    await client.appender.append(key, draft_events(results), guard)
                return results
            except Conflict as conflict:
                await contention.lost(conflict)

    async def _pass_around(self, team: Team) -> None:
        agent = await team.answering(self._message, self._past)
        for _ in range(MAX_TRANSFERS + 1):
            successor = await self._let_speak(agent)
            for event in self._ends.closing_events():
                if event.interrupted:  # Streamed to its end, but never yielded whole.
                    await self._put(event.replace(interrupted=False))
            if not successor:
                return
            agent = team.named(successor)
        raise AgentError(f"The agents transferred more than {MAX_TRANSFERS} times in one turn.")

    async def _let_speak(self, agent: Agent) -> str | None:
        """Returns the name that the agent transfers to, if any."""
        self._author = agent.name
        async with AsyncExitStack() as stack:
            events = agent.run(Context(self._past, self._message, agent.name, self._put))
            if isinstance(events, AsyncGenerator):
                stack.push_async_callback(events.aclose)
            async for event in events:
                if not isinstance(event, Event):
                    kind = type(event).__name__
                    raise AgentError(f"The agent {agent.name!r} yielded a {kind}, not an Event.")
                await self._put(event)
                actions = event.actions
                if not event.partial and (actions.transfer_to_agent or actions.escalate):
                    return actions.transfer_to_agent
        return None

    async def _put(self, unsigned: Event) -> None:
        if self._over:
            raise AgentError("The turn is over, so its agent can add nothing to it.")
        event = self._signed(unsigned)
        if event.partial:
            await self._log.stream(self._session.key, event)
        else:
            if event.tool_calls():
                self._calling.add(event.id)
            try:
                event = (await self._attempt(partial(self._session.append, event))).event
            except (asyncio.CancelledError, OutcomeUnknown):
                self._unsure.append(event)
                self._ends.add(event)
                raise
        self._ends.add(event)
        await self._show(event)

    def _signed(self, event: Event) -> Event:
        return event.replace(
            id=event.id or new_id(),
            timestamp=event.timestamp or Timestamp.now(),
            author=event.author or self._author,
            invocation_id=event.invocation_id or self._message.invocation_id,
            branch=event.branch or self._message.branch,
        )
