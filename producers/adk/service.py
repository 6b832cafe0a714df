"""The session service that google-adk is given in the place of its own."""

import asyncio
import os
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event as AdkEvent
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService
from google.adk.sessions import Session as AdkSession
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from ...schema import (
    Conflict,
    InvalidInput,
    Record,
    SessionExists,
    SessionKey,
    SessionNotFound,
    Timestamp,
    TurnlogError,
)
from ...schema.draft import Draft, draft_events
from ...schema.record import Cursor
from ...schema.state import is_temp, scope_of
from ...sessions import Log, Session, connect
from ...sessions.client import Client
from ...sessions.loading import load_with
from ...sessions.merging import append_after
from ...sessions.settings import DEFAULT_TIMEOUT
from .events import decode_shown, events_of, from_adk, storable_state
from .places import CURSOR, catch_up, find_cursor, key_of, private_of, session_of
from .rewinds import completed
from .uri import options_of

_SETTLING_SECONDS = 1.0
"""For how long an append goes on once it is cancelled."""


class TurnlogSessionService(BaseSessionService):
    """google-adk's sessions, kept in turnlog. It takes the arguments of `connect`, or a `log`.

    It connects on first use, on each event loop that it is used from. `uri` and `agents_dir` are
    what google-adk's commands pass for a `turnlog://` URI.
    """

    def __init__(
        self,
        bus: str | None = None,
        history: str | None = None,
        *,
        directory: str | os.PathLike[str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        log: Log | None = None,
        uri: str = "",
        agents_dir: str | None = None,
    ) -> None:
        if not isinstance(bus, str | None):
            raise InvalidInput("`bus` must be a Redis URL. Pass a Log as `log=`.")
        if log and (bus or history or directory or uri):
            raise InvalidInput("Give either a `log` or the servers to connect to, not both.")
        named = options_of(uri)
        self._owns_log = log is None
        self.log = log or connect(
            named.get("bus", bus),
            named.get("history", history),
            directory=named.get("dir", directory),
            timeout=timeout,
        )

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> AdkSession:
        key = SessionKey(app_name, user_id, session_id or new_uuid())
        try:
            handle = await self.log.create(key, state=storable_state(state or {}))
        except SessionExists as error:
            raise AlreadyExistsError(str(error)) from error
        return session_of(handle, events_of(handle.records))

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> AdkSession | None:
        key = SessionKey(app_name, user_id, session_id)
        count = config.num_recent_events if config else None
        after = config.after_timestamp if config else None
        since = None if after is None else Timestamp.of(after)
        reader, decode = (await self.log.connections.client()).reader, partial(decode_shown, after)
        hidden = 0
        while True:
            try:
                asked = count and count + hidden
                snapshot, events = await load_with(decode, reader, key, since, asked)
            except SessionNotFound:
                return None
            if not count or since or len(events) >= count or count + hidden >= snapshot.head.seq:
                handle = Session(self.log.connections, snapshot, [])
                return session_of(handle, events[-(count or 0) :])
            hidden += count - len(events)

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        found = await self.log.list(app_name, user_id)
        sessions = [
            AdkSession(
                app_name=app_name,
                user_id=each.key.user,
                id=each.key.session,
                state=each.state,
                last_update_time=each.updated.seconds,
            )
            for each in sorted(found, key=lambda each: (each.updated.text, each.key))
        ]
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        await self.log.delete(SessionKey(app_name, user_id, session_id))

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        state = await self.log.shared_state(app_name, user_id)
        return {k.removeprefix("user:"): v for k, v in state.items() if scope_of(k) == "user"}

    async def append_event(self, session: AdkSession, event: AdkEvent) -> AdkEvent:
        """Append after whatever others have written meanwhile, which `session` then shows too.

        Raises `StaleSessionError`, and changes nothing, if they set a session key that this event
        sets, began a newer turn, or added content to its invocation.
        """
        await self.append_events(session, [event])
        return event

    async def append_events(self, session: AdkSession, events: list[AdkEvent]) -> list[AdkEvent]:
        """As `append_event`, for all of the events or none."""
        if not (whole := [event for event in events if not event.partial]):
            return list(events)
        client, converted = await self.log.connections.client(), list(map(from_adk, whole))
        # Parallel agents share one session object, and are no rivals of each other.
        async with client.lock(id(session)):
            try:
                if len(converted) == 1 and converted[0].actions.rewind_before_invocation_id:
                    converted = [await completed(client.reader, key_of(session), converted[0])]
                drafts = draft_events(converted)
                try:
                    await self._append(client, session, whole, drafts)
                except asyncio.CancelledError:
                    # google-adk seals the turn by what `session` shows, so that must be the truth.
                    with (
                        anyio.move_on_after(_SETTLING_SECONDS, shield=True),
                        suppress(TurnlogError),
                    ):
                        await self._append(client, session, whole, drafts)
                    raise
            except Conflict as error:
                raise StaleSessionError(str(error)) from error
            except SessionNotFound as error:
                raise SessionNotFoundError(str(error)) from error
        return list(events)

    async def flush(self) -> None:
        """Wait until Redis has the chunks that were streamed. Events are never buffered."""
        await self.log.flush()

    async def close(self) -> None:
        """Close this event loop's connections, unless the log was given. Later use reopens them."""
        if self._owns_log:
            await self.log.close()

    async def _append(
        self, client: Client, session: AdkSession, events: list[AdkEvent], drafts: list[Draft]
    ) -> None:
        """Store the events' drafts, and move the session on. It is safe to repeat if it fails."""
        key, private = key_of(session), private_of(session)
        seen = Cursor.parse(private.get(CURSOR) or await find_cursor(self.log, session))
        try:
            records, news = await self._append_after(client, key, seen, drafts)
        except Conflict:
            # The rival may be a shallow copy of this session, whose events it shows already.
            shown = Cursor.parse(await find_cursor(self.log, session)) if session.events else seen
            if not shown.is_after(seen):
                raise
            records, news = await self._append_after(client, key, seen := shown, drafts)
        private[CURSOR] = (news[-1].place if news else seen).text
        own = {}
        for record, event in zip(records, events, strict=True):
            if not event.actions.rewind_before_invocation_id:
                own[record.seq] = event
            if any(map(is_temp, event.actions.state_delta or ())):
                self._apply_temp_state(session, event)
                self._trim_temp_delta_state(event)
        catch_up(session, [record for record in news if record.event], own)

    def _append_after(
        self, client: Client, key: SessionKey, seen: Cursor, drafts: list[Draft]
    ) -> Awaitable[tuple[list[Record], list[Record]]]:
        return append_after(client, key, seen, drafts, None)
