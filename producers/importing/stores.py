"""Imports a google-adk store: its sessions side by side, and then its shared state."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from ...schema import Conflict, InvalidInput, SessionKey, SessionNotFound, TurnlogError
from ...schema.key import check_id
from ...schema.state import Scope
from ...schema.urls import without_secrets
from ...sessions import Log
from .loading import DifferentRecording, Load
from .recording import Recording
from .shared_state import append_keeping_shared, copy_shared

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from .adk_tables import AdkTables, Ids
    from .database import Database

_logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 32
_SCOPES: tuple[Scope, ...] = ("session", "user", "app")
_URL = re.compile(r"\w[\w+]+:/")
_SQLITE_HEADER = b"SQLite format 3\0"


class StoreImport(msgspec.Struct, kw_only=True):
    """What became of one store."""

    store: str
    """Its path, or its URL without credentials."""
    sessions: int = 0
    created: int = 0
    """How many of those sessions were new."""
    added: int = 0
    """The events that this import appended."""
    present: int = 0
    """The events that the log had already."""
    failed: int = 0
    """The sessions, and the states of users and apps, that were not imported."""


def is_store(source: str) -> bool:
    """Whether this is a URL or the path of a SQLite file, and so no file of events."""
    if _URL.match(source):
        return True
    try:
        # Looking into a pipe would use up its first bytes.
        if not Path(source).is_file():
            return False
        with Path(source).open("rb") as file:
            return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError:
        return False


async def import_store(
    log: Log,
    url: str | os.PathLike[str],
    *,
    app: str | None = None,
    user: str | None = None,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
    warn: Callable[[str], None] = _logger.warning,
) -> StoreImport:
    """Import what the log lacks of a google-adk store, or of one `app` or `user` in it.

    The store is only read. A session that is not valid is counted as `failed`, and the others go
    on. `warn` is told of each, and of any state that does not end as the store has it.
    """
    for role, id in (("app", app), ("user", user)):
        if id is not None:
            check_id(role, id)
    try:
        from .adk_tables import AdkTables
        from .database import open_database
    except ImportError as error:
        raise InvalidInput(
            "Reading a google-adk store needs an extra. In turnlog's clone: pip install '.[adk]'"
        ) from error
    location = url if isinstance(url, str) and _URL.match(url) else Path(url)
    name = without_secrets(location) if isinstance(location, str) else str(location)
    async with open_database(location, name) as database:
        try:
            tables = await database.read(partial(AdkTables, app=app, user=user))
            run = _Run(log, database, tables, StoreImport(store=name), warn)
            return await run.everything(progress)
        except InvalidInput as error:
            raise InvalidInput(f"{name}: {error}") from None


class _Run:
    def __init__(
        self,
        log: Log,
        database: Database,
        tables: AdkTables,
        result: StoreImport,
        warn: Callable[[str], None],
    ) -> None:
        self._log = log
        self._read = database.read
        self._tables = tables
        self._result = result
        self._warn = warn

    async def everything(self, progress: Callable[[int, int | None], None]) -> StoreImport:
        total = await self._read(lambda c: sum(self._tables.count(c, each) for each in _SCOPES))
        done = 0

        async def bring_in(scope: Scope, ids: Ids) -> None:
            nonlocal done
            try:
                for role, id in zip(("app", "user", "session"), ids, strict=False):
                    check_id(role, id)
                await (self._session(ids) if scope == "session" else self._shared(scope, ids))
            except (InvalidInput, Conflict, SessionNotFound) as error:
                self._result.failed += 1
                self._warn(f"{'/'.join(map(str, ids))}: Not imported. {error}")
            done += 1
            progress(done, max(done, total))

        for scope in _SCOPES:
            await self._for_each(scope, bring_in)
        return self._result

    async def _for_each(self, scope: Scope, work: Callable[[Scope, Ids], Awaitable[None]]) -> None:
        room = anyio.Semaphore(_ROWS_AT_ONCE)

        async def run(ids: Ids) -> None:
            await work(scope, ids)
            room.release()

        after = None
        try:
            async with anyio.create_task_group() as tasks:
                while page := await self._read(
                    partial(self._tables.owners, scope=scope, after=after)
                ):
                    for ids in page:
                        await room.acquire()
                        tasks.start_soon(run, ids)
                    after = page[-1]
        except* TurnlogError as faults:
            raise faults.exceptions[0] from None

    async def _session(self, ids: Ids) -> None:
        key = SessionKey(*ids)

        def record(connection: Connection) -> dict[str, Any] | None:
            for event in self._tables.events(connection, ids):
                recording.add(event)
            return self._tables.state(connection, "session", ids)

        with Recording() as recording:
            if (state := await self._read(record)) is None:
                return  # It was deleted since it was listed.
            recording.ends_with(state, is_current=True)
            try:
                load = await self._load(key, recording)
            except DifferentRecording:
                load = await self._load_latecomers(key, recording)
        self._result.sessions += 1
        self._result.created += load.created
        self._result.added += load.added
        self._result.present += recording.events - load.added

    async def _load(self, key: SessionKey, recording: Recording) -> Load:
        def shared(connection: Connection) -> dict[str, Any]:
            app = self._tables.state(connection, "app", (key.app,))
            return (app or {}) | (self._tables.state(connection, "user", (key.app, key.user)) or {})

        append = partial(append_keeping_shared, self._log, partial(self._read, shared))
        load = Load(self._log, key, recording, append, {})
        await load.run()
        return load

    async def _load_latecomers(self, key: SessionKey, recording: Recording) -> Load:
        """A store sorts by time, so its new events may come before some that the log has."""
        seqs = {each.event.id: each.seq async for each in self._log.records(key) if each.event}
        events = [entry.event for batch in recording.batches() for entry in batch]
        with Recording() as reordered:
            reordered.ends_with(recording.final_state, is_current=True)
            for event in sorted(events, key=lambda event: seqs.get(event.id, float("inf"))):
                reordered.add(event)
            try:
                return await self._load(key, reordered)
            except DifferentRecording as error:
                raise InvalidInput(
                    "The log's session of this id and the store's have gone different ways. "
                    "To take the store's, delete the log's and import again."
                ) from error

    async def _shared(self, scope: Scope, ids: Ids) -> None:
        state = await self._read(partial(self._tables.state, scope=scope, ids=ids))
        if state and (kept := await copy_shared(self._log, ids, state)):
            self._warn(f"{'/'.join(ids)}: The log keeps its own values of {', '.join(kept)}.")
