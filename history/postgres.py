"""History in PostgreSQL.

Nothing is kept in a server's session: settings and locks last for one transaction, so a pooler
may put each transaction on another connection.
"""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, LiteralString, TypeVar

import psycopg
from psycopg import sql

from ..schema import Unavailable
from ..schema.head import PAGE_BYTES
from ..schema.urls import without_secrets
from . import postgres_sql
from .database import QUERIES, check_format
from .postgres_connection import Connection, NoReply, connect, parse_url, translate

T = TypeVar("T")

READERS = 8
IDLE_SECONDS = 30.0
QUEUE_SECONDS = 10.0
LOCK_SECONDS = 2.0
LOCK_ATTEMPTS = 4
STALLED_SECONDS = 4.0
"""A writer that is silent for this long, while another waits for it, is disconnected."""

_WRITE_LOCK = int.from_bytes(b"turn")
_ROWS_A_STATEMENT = 5000

# Every query has an index that gives its order. Stale statistics would have the planner sort
# all of a long session for each page of it.
_SETTINGS = """
SET LOCAL statement_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '60s';
SET LOCAL enable_sort = off; SET LOCAL jit = off"""

_BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS}"

# Redis is trimmed after a commit, so the commit must be on disk. A stricter setting is kept.
_BEGIN_WRITE = f"""BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS};
SET LOCAL lock_timeout = '{{seconds}}s';
SELECT pg_advisory_xact_lock{{shared}}({_WRITE_LOCK}),
    CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true)
    END"""

_NO_TIMEOUTS = "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"

_TABLES = """
SELECT tablename FROM pg_tables
WHERE schemaname = ANY (current_schemas(false)) AND starts_with(tablename, 'turnlog_')"""

# A paused process keeps its locks. No timeout of the server's ends one that was paused in the
# middle of a message.
_DISCONNECT_STALLED = f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = session_user AND wait_event_type = 'Client'
    AND state_change < now() - make_interval(secs => $1)
    AND pid IN (
        SELECT pid FROM pg_locks
        WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (0, {_WRITE_LOCK}, 1)
    )"""


class PostgresTransaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._cursor = connection.cursor(binary=True)

    def run(self, query: str, /, **parameters: Any) -> Iterable[Any]:
        text, names, paged = postgres_sql.statement(query)
        rows = self._fetch(text, [parameters[name] for name in names])
        return [row[:-1] for row in rows] if paged else rows

    def run_rows(self, query: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
        found = []
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            columns = list(map(list, zip(*rows[start : start + _ROWS_A_STATEMENT], strict=True)))
            found += self._fetch(postgres_sql.bulk_statement(query, len(columns)), columns)
        return found

    def run_script(self, script: str) -> None:
        with self._unhurried():
            self._connection.execute(postgres_sql.script(script).encode())

    def has_table(self, name: str) -> bool:
        return name in self.tables()

    def tables(self) -> list[str]:
        return [name for (name,) in self._fetch(_TABLES, [])]

    def load(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._unhurried():
            # libpq would buffer all of one long COPY that the server is slow to take.
            for page in _pages(rows):
                with self._cursor.copy(_on("COPY {} FROM STDIN", table)) as copy:
                    for row in page:
                        copy.write_row(row)
            self._cursor.execute(_on("ANALYZE {}", table))

    def scan(self, table: str) -> Iterator[Any]:
        with self._unhurried():
            yield from self._cursor.stream(_on("SELECT * FROM {}", table))

    @contextmanager
    def _unhurried(self) -> Iterator[None]:
        """For work that takes as long as the tables are large. It lasts out the transaction."""
        self._connection.execute(_NO_TIMEOUTS)
        with self._connection.patience():
            yield

    def _fetch(self, text: str, parameters: Sequence[Any]) -> list[Any]:
        self._cursor.execute(text.encode(), parameters)
        return self._cursor.fetchall() if self._cursor.rownumber is not None else []


class PostgresDatabase:
    """Runs transactions on threads, one for writes and a few for reads, that share a pool.

    Writers take one lock, so that each is alone, as in SQLite. Fenced ones share it.
    """

    def __init__(self, url: str) -> None:
        self.name = without_secrets(url)
        self.format: int | None = None
        self._options = parse_url(url)
        self._readers = ThreadPoolExecutor(READERS, "turnlog-history-read")
        self._writer = ThreadPoolExecutor(1, "turnlog-history")
        self._idle: deque[tuple[float, Connection]] = deque()

    async def read(self, work: Callable[[PostgresTransaction], T]) -> T:
        return await self._submit(self._readers, _BEGIN_READ, work)

    async def write(self, work: Callable[[PostgresTransaction], T], *, fenced: bool = False) -> T:
        begin = _BEGIN_WRITE.format(seconds=LOCK_SECONDS, shared="_shared" if fenced else "")
        return await self._submit(self._writer, begin, work)

    async def scrub(self) -> str:
        tables = await self.read(lambda transaction: transaction.tables())
        await asyncio.get_running_loop().run_in_executor(self._readers, self._vacuum, tables)
        return (
            "PostgreSQL's data files may hold the rows until their space is reused or you run "
            "VACUUM FULL, and its WAL and replicas until they are recycled."
        )

    async def close(self) -> None:
        def finish() -> None:
            self._readers.shutdown(cancel_futures=True)
            self._close_idle()

        await asyncio.get_running_loop().run_in_executor(self._writer, finish)
        self._writer.shutdown()

    async def _submit(
        self, threads: ThreadPoolExecutor, begin: str, work: Callable[[PostgresTransaction], T]
    ) -> T:
        start_by = time.monotonic() + QUEUE_SECONDS

        def run() -> T:
            if time.monotonic() > start_by:
                raise Unavailable(f"The history at {self.name} is too slow for the work waiting.")
            try:
                return self._transact(begin, work)
            except psycopg.Error as error:
                raise translate(error, self.name) from error

        return await asyncio.get_running_loop().run_in_executor(threads, run)

    def _vacuum(self, tables: list[str]) -> None:
        try:
            with connect(self._options, self.name) as connection, connection.patience():
                for table in tables:
                    # The planner's statistics hold samples of the rows too.
                    connection.execute(_on("VACUUM (ANALYZE) {}", table))
        except psycopg.Error as error:
            raise translate(error, self.name) from error

    def _transact(self, begin: str, work: Callable[[PostgresTransaction], T]) -> T:
        connection = self._begin(begin)
        try:
            result = work(PostgresTransaction(connection))
            connection.commit()
            return result
        finally:
            self._release(connection)

    def _begin(self, begin: str) -> Connection:
        """A connection in a new transaction. Nothing has been done yet, so it is safe to retry."""
        with suppress(IndexError):
            _, idle = self._idle.pop()
            try:
                return self._begin_on(idle, begin)
            except psycopg.Error as error:
                if not idle.closed or isinstance(error, NoReply):
                    raise
                # What dropped this connection has most likely dropped the others.
                self._close_idle()
        return self._begin_on(connect(self._options, self.name), begin)

    def _begin_on(self, connection: Connection, begin: str) -> Connection:
        try:
            opening = f"{begin}; {QUERIES['format']}" if self.format else begin
            cursor = self._wait_for_lock(connection, opening.encode())
            if self.format:
                [found] = cursor.set_result(-1).fetchall()
                check_format(self.name, self.format, *found)
        except BaseException:
            self._release(connection)
            raise
        return connection

    def _wait_for_lock(self, connection: Connection, opening: bytes) -> psycopg.Cursor[Any]:
        for _ in range(LOCK_ATTEMPTS - 1):
            try:
                return connection.execute(opening)
            except psycopg.errors.LockNotAvailable:
                connection.rollback()
                connection.execute(_DISCONNECT_STALLED.encode(), [STALLED_SECONDS])
        return connection.execute(opening)

    def _release(self, connection: Connection) -> None:
        try:
            connection.rollback()
        except psycopg.Error:
            connection.close()
        else:
            self._idle.append((time.monotonic(), connection))
            self._close_one_unused()

    def _close_one_unused(self) -> None:
        """Give back what a burst of reads has opened: a server has few connections to give."""
        with suppress(IndexError):
            since, oldest = self._idle.popleft()
            if time.monotonic() - since > IDLE_SECONDS:
                oldest.close()
            else:
                self._idle.appendleft((since, oldest))

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[1].close()


def _pages(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    page, size = [], 0
    for row in rows:
        page.append(row)
        size += sum(map(sys.getsizeof, row))
        if size >= PAGE_BYTES:
            yield page
            page, size = [], 0
    yield page


def _on(statement: LiteralString, table: str) -> sql.Composed:
    return sql.SQL(statement).format(sql.Identifier(table))
