"""What a handler is given: a request that has passed its route's checks, and its caller."""

from asyncio import Semaphore
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import BinaryIO, Generic, TypeVar

import anyio
from starlette.requests import HTTPConnection, Request

from ...schema import Content, Event, Record, Run, SessionKey
from ...schema.run import IfBusy
from ...sessions import Feed, Log, Session
from ...sessions.following import Batch
from . import inputs
from .access import Forbidden, Principal
from .allowances import Allowance, Upload, check_room_for_run
from .redaction import redacted
from .tool_results import append_results, submit_results
from .user_input import user_event
from .viewers import Viewers

T = TypeVar("T")
C = TypeVar("C", bound=HTTPConnection)


@dataclass(frozen=True, slots=True)
class Connected(Generic[C]):
    """Write and follow through these methods: they apply a token's limits, and `log` does not.

    A JSON answer to a token is redacted on its way out, whichever handler made it.
    """

    log: Log
    request: C
    principal: Principal
    ids: dict[str, str]
    """The path's parameters, decoded."""
    query: inputs.Query
    viewers: Viewers
    allowance: Allowance
    upload: Upload

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.ids["app"], self.ids["user"], self.ids["session"])

    async def read_body(self: "Call", parse: Callable[[BinaryIO], T]) -> T:
        limit = inputs.MAX_BODY_BYTES if self.principal.has_key else inputs.MAX_TOKEN_BODY_BYTES
        return await inputs.read_body(self.request, parse, limit, self.upload)

    async def read_json(self: "Call", kind: type[T]) -> T:
        """The body, which is one JSON object or (standing for `{}`) empty."""
        return await self.read_body(lambda body: inputs.parse_object(body, kind))

    async def create(self, key: SessionKey, state: dict[str, object] | None = None) -> Session:
        self.principal.require("write", key.app, key.user, key.session)
        if state and not self.principal.has_key:
            raise Forbidden("A token cannot set state.")
        return await self.log.create(key, state=state)

    async def append(
        self, key: SessionKey, events: Sequence[Event], *, expect: int | None = None
    ) -> list[Record]:
        self.principal.require("write", key.app, key.user, key.session)
        if self.principal.has_key:
            return await self.log.append_many(key, events, expect=expect)
        events = [user_event(event) for event in events]
        if any(event.tool_results() for event in events):
            return await append_results(self.log, key, events, expect)
        return await self.log.append_many(key, events, expect=expect)

    async def submit(
        self,
        key: SessionKey,
        message: str | Content | Event,
        *,
        run_id: str | None = None,
        if_busy: IfBusy = "queue",
    ) -> Run:
        self.principal.require("write", key.app, key.user, key.session)
        if not self.principal.has_key:
            await check_room_for_run(self.log, key)
            if isinstance(message, Content):
                message = Event(content=message)
            if isinstance(message, Event) and (message := user_event(message)).tool_results():
                return await submit_results(self.log, key, message, run_id, if_busy)
        return await self.log.submit(key, message, run_id=run_id, if_busy=if_busy)

    @asynccontextmanager
    async def follow(
        self, key: SessionKey, *, after: str | None = None, pages: Semaphore | None = None
    ) -> AsyncIterator[Feed]:
        """As `Log.follow`, with the records as this caller may see them.

        A batch is emptied when the next is asked for, so that an idle viewer holds no records.
        """
        self.principal.require("read", key.app, key.user, key.session)
        async with self.log.follow(key, after=after, pages=pages or self.allowance.pages) as feed:
            feed.batches = _lent(feed.batches, whole=self.principal.has_key)
            yield feed

    def streaming(
        self, scope: anyio.CancelScope, nudge: Callable[[], None] = lambda: None
    ) -> AbstractContextManager[None]:
        """Inside, `scope` ends with the token or the gateway, and `nudge` asks for a heartbeat."""
        scope.deadline = anyio.current_time() + self.principal.seconds_left
        return self.viewers.joined(scope, nudge)


Call = Connected[Request]


async def _lent(batches: AsyncIterator[Batch], *, whole: bool) -> AsyncIterator[Batch]:
    async for batch in batches:
        if not whole:
            batch[:] = map(redacted, batch)
        yield batch
        batch.clear()
