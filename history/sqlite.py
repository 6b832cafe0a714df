"""History in a SQLite file."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from itertools import chain
from pathlib import Path
from string import Template
from typing import Any, TypeVar

from ..schema import Misconfigured, TurnlogError, Unavailable
from .database import QUERIES, check_format

T = TypeVar("T")

BUSY_TIMEOUT = 5.0
CHECKPOINT_TIMEOUT = 30.0

_TYPES = {"id": "INTEGER", "bytes": "BLOB", "text": "TEXT"}
_ROWS_A_STATEMENT = 128
_WRITER_PRAGMAS = (
    # Redis is trimmed after a commit, so the commit must outlive a power cut.
    "synchronous = FULL",
    "secure_delete = ON",
    "cache_size = -8000",
    "wal_autocheckpoint = 2000",
    "journal_size_limit = 67108864",
)


class SqliteTransaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def run(self, query: str, /, **parameters: Any) -> Iterable[Any]:
        return self._execute(QUERIES[query], parameters)

    def run_rows(self, query: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
        found = []
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            statement = _with_rows(query, len(some), len(some[0]))
            found += self._execute(statement, list(chain.from_iterable(some)))
        return found

    def run_script(self, script: str) -> None:
        # `executescript` would commit first.
        for statement in Template(script).substitute(_TYPES).split(";\n"):
            self._execute(statement)

    def has_table(self, name: str) -> bool:
        return any(self._execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def tables(self) -> list[str]:
        ours = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'turnlog_*'"
        return sorted(name for (name,) in self._execute(ours) if name.isidentifier())

    def count(self, table: str) -> int:
        return self._execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    def scan(self, table: str) -> Iterable[Any]:
        return self._execute(f"SELECT * FROM {table}")


class SqliteDatabase:
    """Writes on a thread of its own, since they wait for locks and the disk.

    Reads run on the caller's thread: with a write-ahead log they wait for nobody, and each is one
    bounded page, which takes less time than handing it to a thread would.
    """

    def __init__(self, path: Path) -> None:
        self.name = f"sqlite:///{path}"
        self.format: int | None = None
        self._path = path
        self._thread = ThreadPoolExecutor(1, "turnlog-history")
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None

    async def read(self, work: Callable[[SqliteTransaction], T]) -> T:
        try:
            if self._reader is None and self._path.exists():
                self._reader = self._connect(self._path)
            if self._reader is None:
                # A history that does not exist yet is an empty one, and reading must not make it.
                with closing(self._connect(":memory:")) as empty:
                    return self._transact(empty, "BEGIN", work)
            return self._transact(self._reader, "BEGIN", work)
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error

    async def write(self, work: Callable[[SqliteTransaction], T], *, fenced: bool = False) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._write, work)

    async def scrub(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._scrub)

    async def close(self) -> None:
        if self._reader:
            self._reader.close()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._close_writer)
        self._thread.shutdown()

    def _write(self, work: Callable[[SqliteTransaction], T]) -> T:
        try:
            self._writer = self._writer or self._connect_writer()
            # A deferred transaction that is overtaken fails at once instead of waiting.
            return self._transact(self._writer, "BEGIN IMMEDIATE", work)
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error

    def _scrub(self) -> None:
        try:
            self._writer = self._writer or self._connect_writer()
            # `secure_delete` misses the copies that are left when pages are rebalanced.
            self._writer.execute("VACUUM")
            deadline = time.monotonic() + CHECKPOINT_TIMEOUT
            # This ignores the busy timeout while another process is checkpointing.
            while self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"Another program is reading the history at {self.name}, so its "
                        "write-ahead log cannot be emptied. Close that program and try again."
                    )
                time.sleep(0.05)
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error

    def _transact(
        self, connection: sqlite3.Connection, begin: str, work: Callable[[SqliteTransaction], T]
    ) -> T:
        connection.execute(begin)
        with connection:
            if self.format:
                [found] = connection.execute(QUERIES["format"])
                check_format(self.name, self.format, *found)
            return work(SqliteTransaction(connection))

    def _close_writer(self) -> None:
        if self._writer:
            self._writer.close()

    def _connect(self, path: Path | str) -> sqlite3.Connection:
        # A move lends its transaction to the thread of the other database.
        return sqlite3.connect(
            path, BUSY_TIMEOUT, isolation_level=None, cached_statements=512, check_same_thread=False
        )

    def _connect_writer(self) -> sqlite3.Connection:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        connection = self._connect(self._path)
        # Fewer pages mean fewer system calls. Only a new file takes the size.
        connection.execute("PRAGMA page_size = 8192")
        deadline = time.monotonic() + BUSY_TIMEOUT
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError:
                # This pragma ignores the busy timeout when processes race on a new file.
                if time.monotonic() > deadline:
                    connection.close()
                    raise
                time.sleep(0.01)
        for pragma in _WRITER_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _translate(self, error: Exception) -> TurnlogError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            return Misconfigured(f"{self._path} is not a SQLite database. Name another history.")
        return Unavailable(f"Cannot use the history at {self.name}: {error}")


@lru_cache(maxsize=1024)
def _with_rows(query: str, rows: int, columns: int) -> str:
    row = f"({','.join('?' * columns)})"
    return QUERIES[query].replace("$rows", ",".join([row] * rows))
