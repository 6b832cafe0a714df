"""The audit sink: it writes every record that history keeps to the files, exactly once."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.abc import TaskStatus

from ...history.database import Database
from ...history.migrations import read_deployment
from ...history.positions import read_ends
from ...schema import Unavailable
from ...schema.record import RawRecord
from ...sessions import Log
from ..sink import run_sink
from .folder import Folder
from .writer import Writer

logger = logging.getLogger("turnlog")

FILE_BYTES = 32 * 1024 * 1024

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
    folder = Folder(Path(directory or log.settings.audit).expanduser().absolute())
    sink = _AuditSink((await log.connections.client()).link.history, folder, file_bytes)
    try:
        # The lock comes before the lease: a sink that was paused past its lease still holds it.
        if not await sink.try_lock():
            logger.warning("Another audit sink is writing to %s. This one stands by.", folder.path)
            task_status.started()
            task_status = anyio.TASK_STATUS_IGNORED
            while not await sink.try_lock():
                await anyio.sleep(_STANDBY_SECONDS)
        # Wrong files are refused before history learns of this consumer and keeps rows for it.
        await sink.open()
        await run_sink(log, sink, task_status=task_status)
    finally:
        await sink.close()


class _AuditSink:
    name = "audit"
    takes_all = True

    def __init__(self, history: Database, folder: Folder, file_bytes: int) -> None:
        self._history = history
        self._folder = folder
        self._file_bytes = file_bytes
        self._writer: Writer
        # One thread does all file work, so the lock outlasts a write whose caller was cancelled.
        self._thread = ThreadPoolExecutor(1, "turnlog-audit")

    async def try_lock(self) -> bool:
        return await self._run(self._folder.try_lock)

    async def open(self) -> None:
        deployment = await read_deployment(self._history)
        assert deployment, "A client has opened this history."
        ends = await self._history.read(read_ends)
        self._writer = await self._run(
            lambda: Writer(self._folder, deployment, ends, self._file_bytes)
        )

    async def close(self) -> None:
        unlocked = self._thread.submit(self._folder.unlock)
        self._thread.shutdown(wait=False)
        with anyio.CancelScope(shield=True):
            await asyncio.shield(asyncio.wrap_future(unlocked))

    async def resume(self, stored: Mapping[int, int]) -> Mapping[int, int]:
        await self.open()
        return await self._run(lambda: self._writer.resume(stored))

    async def write(
        self, records: Mapping[int, list[RawRecord]], reached: Mapping[int, int]
    ) -> None:
        await self._run(lambda: self._writer.write(records, reached))

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except OSError as error:
            raise Unavailable(
                f"Cannot write the audit in {self._folder.path}: {error.strerror}."
            ) from error
