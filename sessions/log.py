"""The log: what users call."""

from __future__ import annotations

import builtins
import os
from asyncio import Semaphore
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, Self, get_args

import anyio

from ..bus.appends import Guard
from ..history.reads import read_dead_letters
from ..history.rebuilding import Difference
from ..history.writes import DeadLetter
from ..schema import (
    Content,
    Event,
    ForkPoint,
    InvalidInput,
    Origin,
    OutcomeUnknown,
    Record,
    Run,
    SessionKey,
    Timestamp,
)
from ..schema.draft import draft_chunk, draft_creation, draft_event, draft_events, queued_run
from ..schema.key import check_id
from ..schema.record import Cursor
from ..schema.run import IfBusy
from . import forking, rewinding, travel
from .connections import Connections
from .following import Feed, Follower, Watcher
from .handle import Session
from .hub import Inbox
from .lifecycle import begin_session, delete_session
from .listing import SessionInfo, list_sessions
from .loading import load, read_records
from .rebuilding import Rebuilt, rebuild
from .replaying import Replay
from .reporting import Progress, no_progress
from .settings import DEFAULT_TIMEOUT, Settings
from .status import Status, read_status
from .travel import At, Time
from .updating import Change, update


def connect(
    bus: str | None = None,
    history: str | None = None,
    *,
    directory: str | os.PathLike[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Log:
    """The log on a Redis URL and a history URL.

    They default to `TURNLOG_BUS` and `TURNLOG_HISTORY`, and then to the servers that `turnlog up`
    runs in `directory`. An append is retried through an outage for `timeout` seconds.
    """
    return Log(Settings(bus, history, directory=directory, timeout=timeout))


class Log:
    """Sessions and their events. Every error is a `TurnlogError`.

    `async with` checks the servers at once and closes the connections afterwards. Without it they
    open on first use, on each event loop that the log is used from, and close when the loop ends.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.connections = Connections(settings)
        self._client = self.connections.client

    async def __aenter__(self) -> Self:
        await self._client()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Send the chunks that are waiting, and close this event loop's connections."""
        with anyio.CancelScope(shield=True):
            await self.connections.close()

    async def create(self, key: SessionKey, *, state: dict[str, Any] | None = None) -> Session:
        """Create a session. Raises `SessionExists`, and sets no state, if the id is in use."""
        draft = draft_creation({} if state is None else state)
        await begin_session(await self._client(), key, [draft])
        return await self.get(key)

    async def append(self, key: SessionKey, event: Event, *, expect: int | None = None) -> Record:
        """Append an event, and return its record once it cannot be lost.

        An event equal to one of the session's last 1,000 is not appended again: the first record
        is returned. With `expect`, raises `Conflict` unless the session is at that seq.
        """
        drafts, guard = [draft_event(event)], _expecting(expect)
        return (await (await self._client()).appender.append(key, drafts, guard))[0]

    async def append_many(
        self, key: SessionKey, events: Iterable[Event], *, expect: int | None = None
    ) -> builtins.list[Record]:
        """As `append`, for all of the events or none: up to 10,000 and 64 MiB."""
        drafts, guard = draft_events(events), _expecting(expect)
        return await (await self._client()).appender.append(key, drafts, guard) if drafts else []

    async def stream(self, key: SessionKey, chunk: Event) -> None:
        """Send a chunk to viewers, in order with this log's appends, without waiting for Redis."""
        draft = draft_chunk(chunk)
        await (await self._client()).appender.stream(key, draft)

    async def flush(self) -> None:
        """Wait until Redis has the chunks given to `stream`."""
        await (await self._client()).appender.flush()

    async def update(
        self, key: SessionKey, change: Change, *, author: str = "system"
    ) -> Record | None:
        """Append the delta that `change` makes of the state, atomically for session and user keys.

        `change` is called again whenever another writer got in between. If it returns nothing,
        nothing is appended.
        """
        return await update(await self._client(), key, change, author)

    async def get(
        self,
        key: SessionKey,
        *,
        num_recent_events: int | None = None,
        after: Time | None = None,
        at: At | None = None,
    ) -> Session:
        """Load a session, or raise `SessionNotFound`. Its state is always complete.

        `after` keeps the events timed at or after it, and `num_recent_events` the last of those.
        With `at`, a seq or a time, all is as it was then, shared keys included.
        """
        _check_count("num_recent_events", num_recent_events)
        since = None if after is None else Timestamp.of(after)
        loaded = await load(await self._client(), key, at, since, num_recent_events)
        return Session(self.connections, *loaded)

    async def blame(self, key: SessionKey, *, at: At | None = None) -> dict[str, Origin]:
        """For each key of the state, now or as of a seq or a time, the record that wrote it."""
        client = await self._client()
        return await travel.blame(client, await travel.find_point(client.reader, key, at))

    async def fork(
        self,
        key: SessionKey,
        session: str,
        *,
        at: At | None = None,
        num_recent_events: int | None = None,
        progress: Progress = no_progress,
    ) -> Session:
        """Copy a session, up to a seq or a time, to a new id of the same user: all or nothing.

        Shared keys are not written again. Raises `SessionExists` if the id is in use.
        """
        _check_count("num_recent_events", num_recent_events)
        client, new = await self._client(), SessionKey(key.app, key.user, session)
        source = (await travel.find_point(client.reader, key, at)).snapshot
        await forking.fork(client, source, new, progress)
        return await self.get(new, num_recent_events=num_recent_events)

    async def forked_from(self, key: SessionKey) -> ForkPoint | None:
        """The session and seq that this one is a fork of, if it is one."""
        reader = (await self._client()).reader
        snapshot = await reader.session(key, with_state=False)
        return (await travel.read_record(reader, snapshot, 0)).forked_from

    async def rewind(
        self,
        key: SessionKey,
        *,
        to: At | None = None,
        before: str | None = None,
        expect: int | None = None,
    ) -> Record:
        """Append an event that undoes all after a seq or a time, or from an invocation on.

        Shared keys stay. Raises `SessionBusy` during a run, and `Conflict` if a writer gets in.
        """
        _check_count("expect", expect)
        return await rewinding.rewind(await self._client(), key, to, before, expect)

    def replay(
        self,
        app: str | None = None,
        user: str | None = None,
        session: str | None = None,
        *,
        since: Time | None = None,
        until: Time | None = None,
        speed: float | None = None,
        longest_pause: float | None = None,
    ) -> Replay:
        """The records of a session, a user, an app or all, timed from `since` to before `until`.

        They come flat out, or at `speed` times the recorded pace.
        """
        ids = _prefix(app, user)
        if session is not None:
            check_id("user", user)
            ids += (session,)
        first, end = (None if each is None else Timestamp.of(each) for each in (since, until))
        return Replay(self.connections, ids, first, end, speed, longest_pause)

    async def rebuild(
        self,
        *,
        check: bool = False,
        found: Callable[[Difference], object] = lambda difference: None,
        progress: Progress = no_progress,
    ) -> Rebuilt:
        """Fold all history and repair the stored state, or with `check` only compare the two."""
        history = (await self._client()).link.history
        return await rebuild(history, repair=not check, found=found, progress=progress)

    async def records(
        self, key: SessionKey, *, first_seq: int = 0, limit: int | None = None
    ) -> AsyncIterator[Record]:
        """The record of each seq, from the session's creation (0) to now, in constant memory."""
        _check_count("first_seq", first_seq)
        _check_count("limit", limit)
        async for record in read_records((await self._client()).reader, key, first_seq, limit):
            yield record

    async def list(
        self,
        app: str | None = None,
        user: str | None = None,
        *,
        after: SessionKey | None = None,
        limit: int | None = None,
        with_state: bool = True,
    ) -> builtins.list[SessionInfo]:
        """The sessions of a user, an app or the whole log, in the order of their keys.

        To page, pass the last key as `after`.
        """
        prefix = _prefix(app, user)
        _check_count("limit", limit)
        if not isinstance(after, SessionKey | None):
            raise InvalidInput(f"`after` must be a SessionKey, not {after!r:.40}.")
        return await list_sessions((await self._client()).reader, prefix, after, limit, with_state)

    async def shared_state(self, app: str, user: str) -> dict[str, Any]:
        """The `app:` and `user:` keys that every session of this user sees."""
        check_id("app", app)
        check_id("user", user)
        reader = (await self._client()).reader
        [snapshot] = await reader.snapshots([SessionKey(app, user, "")], with_state=True)
        return snapshot.state

    async def delete(self, key: SessionKey) -> None:
        """Delete a session if there is one. Its id is free at once; shared state stays."""
        await delete_session(await self._client(), key)

    @asynccontextmanager
    async def follow(
        self, key: SessionKey, *, after: str | None = None, pages: Semaphore | None = None
    ) -> AsyncIterator[Feed]:
        """A session's records and chunks from its start, or after a cursor, and then live.

        The feed has no gap and no repeat; where that cannot be, it has a `reset` record and starts
        over. It waits out outages, and ends after a `deleted` record. While it catches up it holds
        a page of storage in memory, and one of `pages`: feeds that share those take turns.
        """
        cursor = Cursor() if after is None else Cursor.parse(after)
        client, inbox = await self._client(), Inbox()
        follower = Follower(client.link, client.reader, key, cursor, inbox, pages)
        await client.hub.subscribe(key, inbox)
        try:
            # A viewer that has seen the session is told of its deletion by a record instead.
            if cursor == Cursor():
                await follower.start()
            yield Feed(follower, inbox)
        finally:
            client.hub.unsubscribe(key, inbox)
            await follower.close()

    @asynccontextmanager
    async def watch(self, app: str | None = None, user: str | None = None) -> AsyncIterator[Feed]:
        """The records and chunks of many sessions, from now on.

        It is for looking: a slow reader gets a `reset` in the place of what it missed.
        """
        topic, hub, inbox = _prefix(app, user), (await self._client()).hub, Inbox()
        await hub.subscribe(topic, inbox)
        try:
            yield Feed(Watcher(inbox), inbox)
        finally:
            hub.unsubscribe(topic, inbox)

    async def submit(
        self,
        key: SessionKey,
        message: str | Content | Event,
        *,
        run_id: str | None = None,
        if_busy: IfBusy = "queue",
    ) -> Run:
        """Queue a run for a worker, with what the user says: text, content or a whole event.

        Submitting a `run_id` again changes nothing, and returns that run as it is now. A session
        has one active run: the next waits its turn, or with `if_busy` is refused (`SessionBusy`)
        or interrupts those before it.
        """
        run = queued_run(message, run_id)
        if if_busy not in get_args(IfBusy):
            raise InvalidInput(
                f"`if_busy` must be queue, refuse or interrupt, not {if_busy!r:.40}."
            )
        try:
            return await (await self._client()).runs.submit(key, run, if_busy)
        except OutcomeUnknown as error:
            raise OutcomeUnknown(
                f"The submission timed out and may have been stored. With run_id={run.id!r} a "
                "retry is safe. See `turnlog status`."
            ) from error

    async def cancel(self, key: SessionKey, run_id: str | None = None) -> Run | None:
        """Cancel a run, by default the session's active one, and return it (None if there is none).

        A queued run ends at once. A running one has `stop` set until its worker has ended it.
        """
        if run_id is not None:
            check_id("run", run_id)
        return await (await self._client()).runs.cancel(key, run_id)

    async def run(self, key: SessionKey, run_id: str) -> Run:
        """A run as it is now. Raises `RunNotFound`."""
        check_id("run", run_id)
        return await (await self._client()).runs.get(key, run_id)

    async def open_runs(self, key: SessionKey) -> builtins.list[Run]:
        """The session's running run, if any, and then the queued ones in their order."""
        return (await (await self._client()).reader.runs(key, None)).open

    async def wait(self, key: SessionKey, run_id: str) -> Run:
        """Wait until a run has ended, however long that takes, and return it."""
        reader = (await self._client()).reader
        cursor = (await reader.session(key, with_state=False)).head.cursor
        async with self.follow(key, after=cursor) as feed:
            while (run := await self.run(key, run_id)).is_open:
                async for batch in feed.batches:
                    if any(raw.header.kind not in ("event", "chunk") for raw in batch):
                        break
        return run

    async def status(self) -> Status:
        """The servers, their durability, and each consumer's lag."""
        return await read_status((await self._client()).link)

    async def dead_letters(self, *, limit: int = 100) -> builtins.list[DeadLetter]:
        """The stream entries that could not be read, oldest first."""
        _check_count("limit", limit)
        history = (await self._client()).link.history
        return await history.read(lambda tx: read_dead_letters(tx, limit))


def _expecting(seq: int | None) -> Guard | None:
    if seq is None:
        return None
    _check_count("expect", seq)
    return Guard(seq=seq)


def _check_count(name: str, value: object) -> None:
    if value is not None and (type(value) is not int or not 0 <= value < 2**48):
        raise InvalidInput(f"`{name}` must be a whole number from 0 up, not {value!r:.40}.")


def _prefix(app: str | None, user: str | None) -> tuple[str, ...]:
    if app is None and user is None:
        return ()
    check_id("app", app)
    if user is not None:
        check_id("user", user)
    return tuple(each for each in (app, user) if each is not None)
