"""Sends the chunks of google-adk's own runners to viewers. A session service never sees them."""

import logging
import weakref

from google.adk.agents import InvocationContext
from google.adk.errors import StaleSessionError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event as AdkEvent
from google.adk.plugins import BasePlugin, PluginManager

from ...schema.closing import LooseEnds
from ...sessions import Log
from .driver import RunSessionService
from .events import ABORTED, from_adk, to_adk
from .places import key_of
from .service import TurnlogSessionService

logger = logging.getLogger("turnlog")

_KEPT_BY_RUNNER = frozenset({"id", "invocation_id", "timestamp"})


class TurnlogPlugin(BasePlugin):
    """Streams chunks to the log of the runner's `TurnlogSessionService`, and keeps the text of an
    answer that is cut off. With any other session service, and on a worker, it does nothing.

    Viewers get a chunk as the other plugins leave it, so put this one first: google-adk does not
    show it the events that an earlier plugin replaces.
    """

    def __init__(self, name: str = "turnlog") -> None:
        super().__init__(name)
        self._turns: dict[int, _Turn] = {}

    async def on_event_callback(
        self, *, invocation_context: InvocationContext, event: AdkEvent
    ) -> AdkEvent | None:
        context = invocation_context
        turn = self._turns.get(id(context))
        if event.partial and (turn := turn or self._begin(context)):
            return await turn.stream(context, event)
        if turn:
            if event.error_code == ABORTED:
                await turn.keep_cut_off_answers(context)
            turn.note_whole(event)
        return None

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        # The loop may end with the turn, and chunks that are still waiting would end with it.
        if turn := self._turns.pop(id(invocation_context), None):
            await turn.log.flush()

    async def on_run_error_callback(
        self, *, invocation_context: InvocationContext, error: Exception
    ) -> None:
        if turn := self._turns.pop(id(invocation_context), None):
            await turn.keep_cut_off_answers(invocation_context)

    def _begin(self, context: InvocationContext) -> "_Turn | None":
        service = context.session_service
        # That is where a `BufferedSessionService` keeps the service that it wraps.
        service = getattr(service, "_delegate", service)
        if not isinstance(service, TurnlogSessionService) or isinstance(service, RunSessionService):
            return None
        plugins = context.plugin_manager.plugins
        own = next(each for each in plugins if isinstance(each, TurnlogPlugin))
        if own is not self:
            return None
        place = plugins.index(self)
        earlier, later = (
            [each for each in some if _sees_events(each) and not isinstance(each, TurnlogPlugin)]
            for some in (plugins[:place], plugins[place + 1 :])
        )
        turn = self._turns[id(context)] = _Turn(service.log, later, sees_all=not earlier)
        # No callback tells of a turn that was cancelled from outside.
        weakref.finalize(context, self._turns.pop, id(context), None)
        return turn


class _Turn:
    """What one call of a runner has streamed."""

    def __init__(self, log: Log, later: list[BasePlugin], *, sees_all: bool) -> None:
        self.log = log
        self._later = PluginManager(later)
        self._sees_all = sees_all
        self._ends = LooseEnds()
        self._events_may_be_buffered = True

    async def stream(self, context: InvocationContext, chunk: AdkEvent) -> AdkEvent:
        """Publish the chunk. Returning it keeps the later plugins from being called again."""
        chunk = await self._through_later_plugins(context, chunk)
        if not chunk.partial:
            self.note_whole(chunk)
            return chunk
        key = key_of(context.session)
        if self._events_may_be_buffered:
            self._events_may_be_buffered = False
            await context.session_service.flush_session(
                app_name=key.app, user_id=key.user, session_id=key.session
            )
        converted = from_adk(chunk)
        self._ends.add(converted)
        await self.log.stream(key, converted)
        return chunk

    def note_whole(self, event: AdkEvent) -> None:
        self._events_may_be_buffered = True
        self._ends.add(from_adk(event))

    async def keep_cut_off_answers(self, context: InvocationContext) -> None:
        ends, self._ends = self._ends, LooseEnds()
        # Text with a chunk missing could say something else. Open calls are google-adk's to seal.
        answers = [each for each in ends.closing_events() if each.interrupted and self._sees_all]
        try:
            for answer in answers:
                event = await self._through_later_plugins(context, to_adk(answer))
                await context.session_service.append_event(context.session, event)
        except (StaleSessionError, SessionNotFoundError) as error:
            logger.info("An answer that was cut off is not kept: %s", error)
        await self.log.flush()

    async def _through_later_plugins(self, context: InvocationContext, event: AdkEvent) -> AdkEvent:
        """The event as the runner would yield it, so that no text gets past a redaction."""
        edit = await self._later.run_on_event_callback(invocation_context=context, event=event)
        if edit is None:
            return event
        changes = {name: getattr(edit, name) for name in edit.model_fields_set - _KEPT_BY_RUNNER}
        changes["author"] = edit.author or event.author
        changes["partial"] = event.partial if edit.partial is None else edit.partial
        return event.model_copy(update=changes)


def _sees_events(plugin: BasePlugin) -> bool:
    return type(plugin).on_event_callback is not BasePlugin.on_event_callback
