"""Carries out a worker's runs with a google-adk agent."""

import asyncio
import copy
from contextlib import aclosing
from functools import partial
from typing import Any

from google.adk.agents import BaseAgent, RunConfig
from google.adk.agents.run_config import StreamingMode  # pyright: ignore[reportPrivateImportUsage]
from google.adk.apps import App
from google.adk.events import Event as AdkEvent
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions import Session as AdkSession
from google.adk.workflow import BaseNode

from ...schema import Event, InvalidInput, Record, Run, SessionKey
from ...schema.draft import Draft
from ...schema.record import Cursor
from ...sessions import Log, Session
from ...sessions.client import Client
from ...sessions.merging import append_after, check_running
from ..failures import describe, exits_as_errors, outlasting_outages
from .events import ABORTED, from_adk, to_adk
from .service import TurnlogSessionService


class AdkDriver:
    """A `Driver` for a google-adk agent, workflow, `App` or `Runner`.

    A `Runner` keeps its plugins and all its services but the one for sessions. Answers are
    streamed, unless a `run_config` says otherwise.
    """

    appends_message = True

    def __init__(
        self, target: BaseNode | App | Runner, *, run_config: RunConfig | None = None
    ) -> None:
        self._runner = _runner_of(target)
        self.name = self._runner.agent.name
        self._run_config = run_config or RunConfig(streaming_mode=StreamingMode.SSE)

    async def drive(self, log: Log, session: Session, run: Run) -> None:
        key, message = session.key, to_adk(run.message or Event())
        runner = self._runner_for(RunSessionService(log, key, run.id), key, run)
        events = runner.run_async(
            user_id=key.user,
            session_id=key.session,
            new_message=message.content,
            state_delta=message.actions.state_delta or None,
            run_config=self._run_config.model_copy(),
        )
        invocation_id, reported = run.invocation_id, set()
        try:
            with exits_as_errors():
                async with aclosing(events):
                    async for event in events:
                        invocation_id = event.invocation_id or invocation_id
                        if event.partial:
                            await log.stream(key, from_adk(event))
                        elif event.error_code:
                            reported.add(event.error_message)
        except Exception as error:
            # google-adk appends an event for the failure of a node, but not for any other.
            code, text = describe(error)
            if text not in reported:
                # If the run has lost its lease or its session, these lines raise that instead.
                session = await log.get(key, num_recent_events=0)
                await session.tie_to_run(run.id)
                author = runner.agent.name
                await session.append(
                    Event.new(invocation_id, author=author, error_code=code, error_message=text)
                )
            raise

    async def close(self) -> None:
        """Close the agent's toolsets and plugins."""
        await self._runner.close()

    def _runner_for(self, service: TurnlogSessionService, key: SessionKey, run: Run) -> Runner:
        runner = copy.copy(self._runner)
        runner.app_name, runner.session_service = key.app, service
        # A deleted session must stay deleted.
        runner.auto_create_session = False
        new_context = runner._new_invocation_context

        # `run_async` takes an invocation id to mean "resume". This way a new invocation gets the
        # run's id, while an answer to an open call still resumes the invocation that made it.
        def named_context(session: AdkSession, **options: Any) -> Any:
            options["invocation_id"] = options.get("invocation_id") or run.invocation_id
            return new_context(session, **options)

        runner._new_invocation_context = named_context
        return runner


class RunSessionService(TurnlogSessionService):
    """The service of one run, which appends to its session only while the run goes on.

    Its loads and appends wait out an outage, as the run's lease does.
    """

    def __init__(self, log: Log, key: SessionKey, run_id: str) -> None:
        super().__init__(log=log)
        self._key = key
        self._run_id = run_id
        self._running_at: Cursor | None = None
        self._task = asyncio.current_task()

    async def get_session(self, **named: Any) -> AdkSession | None:
        return await outlasting_outages(partial(super().get_session, **named))

    async def append_events(self, session: AdkSession, events: list[AdkEvent]) -> list[AdkEvent]:
        if self._task and self._task.cancelling():
            # google-adk would now answer each open call with "aborted", though its tool may have
            # acted. The worker closes them truthfully, and the same way as after a crash.
            events = [event for event in events if event.error_code != ABORTED]
        return await super().append_events(session, events)

    async def _append_after(
        self, client: Client, key: SessionKey, seen: Cursor, drafts: list[Draft]
    ) -> tuple[list[Record], list[Record]]:
        if key != self._key:
            return await super()._append_after(client, key, seen, drafts)
        # A session that was loaded after the run had ended would meet no record of that.
        if seen != self._running_at:
            check_running(await outlasting_outages(partial(client.runs.get, key, self._run_id)))
        append = partial(append_after, client, key, seen, drafts, self._run_id)
        records, news = await outlasting_outages(append)
        self._running_at = news[-1].place if news else seen
        return records, news


def _runner_of(target: object) -> Runner:
    if isinstance(target, Runner):
        return target
    unused = InMemorySessionService()
    if isinstance(target, App):
        return Runner(app=target, session_service=unused)
    if isinstance(target, BaseAgent):
        return Runner(agent=target, app_name=target.name, session_service=unused)
    if isinstance(target, BaseNode):
        return Runner(node=target, session_service=unused)
    raise InvalidInput(
        f"Expected a google-adk agent, workflow, App or Runner, not {type(target).__name__}."
    )
