"""Someone else's database, read in short read-only transactions, with its password kept quiet."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.to_thread
from sqlalchemy import URL, Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from ...schema import InvalidInput, TurnlogError, Unavailable

T = TypeVar("T")

_READS_AT_ONCE = 4
_READ_SECONDS = 300
_SQLITE_BUSY_SECONDS = 30

_BEGIN = {
    "sqlite": "BEGIN",
    "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
}
_PACKAGES = {
    "psycopg": "'psycopg[binary]'",
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
}
_AT_SIGN_AFTER_PASSWORD = re.compile(r"://[^:/]*:[^@]*@.*@", re.DOTALL)


class Database:
    def __init__(self, engine: Engine | AsyncEngine, name: str) -> None:
        self._engine = engine
        self._name = name
        # Threads that read one file only fight over the interpreter.
        self._room = anyio.Semaphore(1 if engine.name == "sqlite" else _READS_AT_ONCE)

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Do the work in a transaction of its own: a long one would hold up SQLite's writers.

        Raises `Unavailable` if the database cannot be reached, and `InvalidInput` if it refuses.
        """
        is_connected = False

        def transact(connection: Connection) -> T:
            nonlocal is_connected
            if begin := _BEGIN.get(connection.dialect.name):
                connection.exec_driver_sql(begin)
            is_connected = True
            return work(connection)

        try:
            async with self._room:
                with anyio.fail_after(_READ_SECONDS):
                    return await self._connected(transact)
        except TurnlogError:
            raise
        except Exception as error:
            # Drivers raise what they like, and may quote the URL: so no cause is attached.
            cause = self._cause(error)
            is_lost = isinstance(error, TimeoutError) or getattr(error, "connection_invalidated", 0)
            if is_lost or not is_connected:
                raise Unavailable(f"The store {self._name} cannot be reached: {cause}") from None
            raise InvalidInput(f"It cannot be read: {cause}") from None

    async def _connected(self, work: Callable[[Connection], T]) -> T:
        engine = self._engine
        if isinstance(engine, AsyncEngine):
            async with engine.connect() as connection:
                return await connection.run_sync(work)

        def in_thread() -> T:
            with engine.connect() as connection:
                return work(connection)

        return await anyio.to_thread.run_sync(in_thread, abandon_on_cancel=True)

    def _cause(self, error: Exception) -> str:
        text = str(error.orig if isinstance(error, DBAPIError) else error) or type(error).__name__
        url = self._engine.url
        secrets = [
            secret
            for name, values in url.normalized_query.items()
            if re.search("pass|pwd|secret|token|odbc|dsn", name, re.IGNORECASE)
            for secret in values
        ]
        for secret in filter(None, [url.password, *secrets]):
            text = text.replace(secret, "***")
        return f"{text.strip().splitlines()[0]:.300}"


@asynccontextmanager
async def open_database(location: str | Path, name: str) -> AsyncIterator[Database]:
    """A SQLite file, or a SQLAlchemy URL with a sync or an async driver. Messages say `name`."""
    try:
        engine = _sqlite_engine(location) if isinstance(location, Path) else _engine(location)
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None
    try:
        yield Database(engine, name)
    finally:
        with anyio.move_on_after(5, shield=True):
            await engine.dispose() if isinstance(engine, AsyncEngine) else engine.dispose()


def _engine(text: str) -> Engine | AsyncEngine:
    # The rest of such a password would be taken for the host, and be printed as one.
    if _AT_SIGN_AFTER_PASSWORD.search(text):
        raise InvalidInput("The URL has more than one @. Write one in a password as %40.")
    try:
        url = make_url(text)
        if url.get_backend_name() == "sqlite":
            path = url.database or ""
            return _sqlite_engine(Path(path.removeprefix("file:") if "uri" in url.query else path))
        return (create_async_engine if url.get_dialect().is_async else create_engine)(url)
    except ImportError as error:
        module = error.name or make_url(text).get_driver_name()
        package = _PACKAGES.get(module, module)
        raise InvalidInput(f"Its driver is missing. Install it: pip install {package}") from None
    except InvalidInput:
        raise
    except (ArgumentError, ValueError):
        raise InvalidInput(
            "This is no URL of a database that SQLAlchemy knows. They look like "
            "sqlite:///session.db and postgresql+asyncpg://user:password@host/database."
        ) from None


def _sqlite_engine(path: Path) -> Engine:
    if not path.is_file():
        raise InvalidInput(f"There is no file {path.absolute()}.")
    options = {"mode": "ro", "uri": "true", "timeout": str(_SQLITE_BUSY_SECONDS)}
    return create_engine(URL.create("sqlite", database=path.resolve().as_uri(), query=options))
