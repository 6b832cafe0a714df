"""Moving a history from SQLite to PostgreSQL."""

import asyncio
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..schema import Misconfigured, TurnlogError
from .migrations import apply_migrations, new_deployment_id
from .postgres import PostgresDatabase, PostgresTransaction
from .snapshots import read_snapshot
from .sqlite import SqliteDatabase, SqliteTransaction

_REPORT_EVERY = 200

Row = Sequence[Any]


async def rehearse_move(
    source: Path, target: PostgresDatabase, progress: Callable[[int, int], None]
) -> dict[str, int]:
    """Copy and check as a move does, while the source stays in use. Returns each table's rows.

    The copy is another deployment, so that it can take nothing from the source's Redis or audit.
    """
    move = _Move(target.name, progress)

    def copy_and_rename(new: PostgresTransaction) -> dict[str, int]:
        # An equal history there may be the one that a move has made.
        if new.has_table("turnlog_deployment"):
            raise move.occupied()
        counts = read_snapshot(source, lambda old: move.copy(old, new))
        new.run("set_deployment_id", id=new_deployment_id())
        return counts

    try:
        return await target.write(copy_and_rename)
    finally:
        move.abandoned.set()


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
            raise self.occupied()
        if not occupied:
            apply_migrations(new, after=0)
            for table in counts:
                new.load(table, self._counted(old.scan(table)))
        for table in counts:
            if self._checksum(old.scan(table)) != self._checksum(new.scan(table)):
                raise self.occupied() if occupied else _differs(table)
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

    def occupied(self) -> Misconfigured:
        return Misconfigured(
            f"{self._target} holds a history already, and nothing was changed. "
            "Name an empty database; if that is a rehearsal, drop it and make it again."
        )


def _differs(table: str) -> TurnlogError:
    return TurnlogError(
        f"The copy of {table} differs from the original, so it was not kept. "
        "Check whether that table was changed by hand."
    )
