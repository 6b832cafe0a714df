"""Moving a history from SQLite to PostgreSQL."""

import asyncio
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from ..schema import Misconfigured, TurnlogError
from .migrations import apply_migrations
from .postgres import PostgresDatabase, PostgresTransaction
from .sqlite import SqliteDatabase, SqliteTransaction

_REPORT_EVERY = 200

Row = Sequence[Any]


async def move_history(
    source: SqliteDatabase, target: PostgresDatabase, progress: Callable[[int, int], None]
) -> dict[str, int]:
    """Copy every table, read the copy back, and retire the source. Returns each table's rows.

    The source is locked throughout, and then refuses every process. Otherwise a session consumer
    left on it would take records from Redis that the target never gets.
    """
    loop, move = asyncio.get_running_loop(), _Move(target.name, progress)

    def copy_and_retire(old: SqliteTransaction) -> dict[str, int]:
        copying = target.write(lambda new: move.copy(old, new))
        counts = asyncio.run_coroutine_threadsafe(copying, loop).result()
        old.run("set_moved", moved_to=target.name)
        return counts

    try:
        return await source.write(copy_and_retire)
    finally:
        move.abandoned.set()


class _Move:
    def __init__(self, target: str, progress: Callable[[int, int], None]) -> None:
        self.abandoned = threading.Event()
        self._target = target
        self._progress = progress
        self._done = self._total = 0

    def copy(self, old: SqliteTransaction, new: PostgresTransaction) -> dict[str, int]:
        counts = {table: old.count(table) for table in old.tables()}
        self._total = 3 * sum(counts.values())
        # A move that was cut short between its two commits has left a whole copy.
        occupied = new.has_table("turnlog_deployment")
        if occupied and list(new.run("deployment")) != list(old.run("deployment")):
            raise self._occupied()
        if not occupied:
            apply_migrations(new, after=0)
            for table in counts:
                new.load(table, self._counted(old.scan(table)))
        for table in counts:
            if self._checksum(old.scan(table)) != self._checksum(new.scan(table)):
                raise self._occupied() if occupied else _differs(table)
        return counts

    def _checksum(self, rows: Iterable[Row]) -> int:
        """A sum of hashes, since the two databases give their rows in different orders."""
        hashes = (hashlib.sha256(msgspec.msgpack.encode(row)) for row in self._counted(rows))
        return sum(int.from_bytes(each.digest()) for each in hashes)

    def _counted(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if self._done % _REPORT_EVERY == 0:
                if self.abandoned.is_set():
                    raise TurnlogError("The move was cancelled.")
                self._progress(self._done, self._total)
            self._done += 1
            yield row

    def _occupied(self) -> Misconfigured:
        return Misconfigured(
            f"{self._target} holds a history already, and nothing was changed. "
            "Name an empty database."
        )


def _differs(table: str) -> TurnlogError:
    return TurnlogError(
        f"The copy of {table} differs from the original, so it was not kept. "
        "Check whether that table was changed by hand."
    )
