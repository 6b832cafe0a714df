"""Copies of a SQLite history, made and put back while others have it open. Every call blocks."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from ..schema import Unavailable
from .sqlite import BUSY_TIMEOUT, SqliteTransaction

T = TypeVar("T")

_PAGES_A_STEP = 4096
_DAMAGED = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)


def sqlite_file(url: str) -> Path | None:
    """The file that a history URL names, unless it is not SQLite's."""
    path = url.removeprefix("sqlite:///")
    return None if path == url else Path(path).expanduser().absolute()


def copy_history(source: Path, target: Path, on_progress: Callable[[int, int], object]) -> None:
    """Make `target` hold one instant of `source`, in one commit. Its connections stay good."""
    try:
        try:
            _copy(source, target, on_progress)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in _DAMAGED:
                raise
            # No connection to a damaged file is of any use.
            for suffix in ("-wal", "-shm", ""):
                Path(f"{target}{suffix}").unlink(missing_ok=True)
            _copy(source, target, on_progress)
    except sqlite3.Error as error:
        raise Unavailable(f"Cannot copy the history {source} to {target}: {error}.") from error


def read_snapshot(source: Path, work: Callable[[SqliteTransaction], T]) -> T:
    """Run long `work` on one instant of a history, which no writer has to wait for."""
    try:
        with _snapshot(source) as reading:
            return work(SqliteTransaction(reading))
    except sqlite3.Error as error:
        raise Unavailable(f"Cannot read the history {source}: {error}.") from error


@contextmanager
def _snapshot(source: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(source, BUSY_TIMEOUT, isolation_level=None)) as reading:
        reading.execute("BEGIN")
        reading.execute("SELECT count(*) FROM sqlite_master").fetchall()
        yield reading


def _copy(source: Path, target: Path, on_progress: Callable[[int, int], object]) -> None:
    if not target.exists():
        target.touch(0o600)
    # Without a snapshot held, each commit by another process would start the copy again.
    with _snapshot(source) as reading, closing(sqlite3.connect(target, BUSY_TIMEOUT)) as writing:
        writing.execute("PRAGMA synchronous = FULL")
        reading.backup(
            writing,
            pages=_PAGES_A_STEP,
            progress=lambda _, left, total: on_progress(total - left, total),
        )
