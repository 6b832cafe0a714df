"""The audit sink: it writes every record that history keeps to the files, exactly once."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.abc import TaskStatus

from ...history import erasures
from ...history.database import Database
from ...history.migrations import Deployment, read_deployment
from ...history.positions import AUDIT_CONSUMER, read_ends, read_positions
from ...history.restoring import Inheritance, inherit
from ...schema import InvalidInput, LeaseLost, Unavailable
from ...schema.record import RawRecord
from ...sessions import Log, Settings
from ..sink import run_sink
from .folder import Folder
from .restoring import noted_erasures, with_owners
from .signatures import key_path
from .writer import FILE_BYTES, Writer

logger = logging.getLogger("turnlog")

_STANDBY_SECONDS = 0.2

T = TypeVar("T")


async def consume_audit(
    log: Log,
    directory: str | os.PathLike[str] | None = None,
    *,
    file_bytes: int = FILE_BYTES,
    task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """Run the audit sink until cancelled. A second one in the same folder stands by.

    A file is closed once it has `file_bytes`. Raises `Misconfigured` if the folder holds files
    that this history cannot go on from.
    """
    history = (await log.connections.client()).link.history
    sink = _AuditSink(history, log.settings, directory, file_bytes)
    try:
        # The lock comes before the lease: a sink that was paused past its lease still holds it.
        if await sink.try_lock():
            await _open_and_run(log, sink, task_status)
        else:
            logger.warning("Another audit sink is writing to %s. This one stands by.", sink.path)
            task_status.started()
            await _stand_by(log, sink)
    finally:
        await sink.close()


async def _open_and_run(log: Log, sink: "_AuditSink", task_status: TaskStatus[None]) -> None:
    # Wrong files are refused before history learns of this consumer and keeps rows for it.
    await sink.open()
    await run_sink(log, sink, task_status=task_status)


async def _stand_by(log: Log, sink: "_AuditSink") -> None:
    """Take over once the folder is free. This sink has started, so no outage may end it."""
    locked, trouble = False, ""
    while True:
        await anyio.sleep(_STANDBY_SECONDS)
        try:
            if locked := locked or await sink.try_lock():
                await _open_and_run(log, sink, anyio.TASK_STATUS_IGNORED)
        except Unavailable as error:
            if str(error) != trouble:
                logger.warning("The %s consumer keeps trying. %s", sink.name, error)
            trouble = str(error)


async def note_restore(
    history: Database, settings: Settings, directory: str | os.PathLike[str] | None = None
) -> int:
    """Chain that history was restored from a backup, so that the audit goes on from where it is.

    The users that were erased since the backup are erased again. Returns how many there were.
    No sink may be running. Raises `Misconfigured` if the audit is of another deployment.
    """
    sink = _AuditSink(history, settings, directory, FILE_BYTES)
    try:
        return await sink.note_restore()
    finally:
        await sink.close()


class _AuditSink:
    name = AUDIT_CONSUMER
    takes_all = True

    def __init__(
        self,
        history: Database,
        settings: Settings,
        directory: str | os.PathLike[str] | None,
        file_bytes: int,
    ) -> None:
        self.path = Path(directory or settings.audit).expanduser().absolute()
        self._history = history
        self._folder = Folder(self.path)
        self._key_file = key_path(settings.directory)
        self._file_bytes = file_bytes
        self._writer: Writer
        # One thread does all file work, so the lock outlasts a write whose caller was cancelled.
        self._thread = ThreadPoolExecutor(1, "turnlog-audit")

    async def try_lock(self) -> bool:
        return await self._run(self._folder.try_lock)

    async def open(self) -> None:
        await self._read_files()
        self._writer.check_not_ahead(await self._history.read(read_ends))

    async def close(self) -> None:
        unlocked = self._thread.submit(self._folder.unlock)
        self._thread.shutdown(wait=False)
        with anyio.CancelScope(shield=True):
            await asyncio.shield(asyncio.wrap_future(unlocked))

    async def resume(self, stored: Mapping[int, int]) -> Mapping[int, int]:
        await self.open()
        await self._resume(stored)
        return {partition: self._writer.positions[partition] for partition in stored}

    async def write(
        self, records: Mapping[int, list[RawRecord]], reached: Mapping[int, int]
    ) -> None:
        # Asked after the records were read, so that none from after an erasure gets ahead of it.
        await self.idle()
        kept = await self._history.read(partial(erasures.without_erased, records=records))
        await self._run(lambda: self._writer.write(kept, reached))

    async def idle(self) -> None:
        if await self._history.read(erasures.read_unaudited):
            raise LeaseLost("An erasure has fenced the sink, which resumes with it.")

    async def note_restore(self) -> int:
        deployment = await self._read_files()
        missed = await with_owners(await noted_erasures(self.path, deployment.id), self._history)
        await inherit(self._history, Inheritance(erasures=missed))
        await self._resume({})
        stored = (await self._history.read(read_positions)).get(AUDIT_CONSUMER, {})
        ends = await self._history.read(read_ends)
        await self._run(lambda: self._writer.note_restore(stored, ends))
        return len({(erasure.app, erasure.user) for erasure in missed if erasure.user})

    async def _read_files(self) -> Deployment:
        if not (deployment := await read_deployment(self._history)):
            raise InvalidInput(f"There is no history at {self._history.name}.")
        self._writer = await self._run(
            lambda: Writer(self._folder, deployment, self._key_file, self._file_bytes)
        )
        return deployment

    async def _resume(self, stored: Mapping[int, int]) -> None:
        whole = await self._run(lambda: self._writer.resume(stored))
        # Files that were put back from a copy may hold what has been erased since. And a new
        # chain must tell of the old erasures, or a later loss would apply them to newer lines.
        is_new = not any(self._writer.positions.values())
        due = erasures.read_unaudited if whole and not is_new else erasures.read_erasures
        for erasure in await self._history.read(due):
            if erasure.stage != "requested":
                await self._run(partial(self._writer.erase, erasure))
                await self._history.write(partial(erasures.mark_audited, erasure=erasure))

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except OSError as error:
            raise Unavailable(
                f"Cannot write the audit in {self.path}: {error.strerror}."
            ) from error
