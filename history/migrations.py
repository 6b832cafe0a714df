"""Opening a history: its identity, its format version and the migrations up to ours."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..schema import InvalidInput, Misconfigured
from ..schema.urls import without_secrets
from .database import SQL, Database, Transaction, check_format
from .positions import SESSION_CONSUMER
from .sqlite import SqliteDatabase

if TYPE_CHECKING:
    from .postgres import PostgresDatabase

MIGRATIONS = sorted((SQL / "migrations").glob("*.sql"))


class Deployment(NamedTuple):
    """What is fixed when a history is first used."""

    id: str
    format: int
    partitions: int


def open_database(url: str) -> Database:
    if url.startswith(("postgresql://", "postgres://")):
        return open_postgres(url)
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        raise InvalidInput(
            f"{without_secrets(url)} is not a history URL such as "
            "postgresql://user:password@host/database or sqlite:///turnlog.db "
            "(or sqlite:////var/lib/turnlog.db for an absolute path)."
        )
    return SqliteDatabase(Path(path).expanduser().absolute())


def open_postgres(url: str) -> "PostgresDatabase":
    try:
        from .postgres import PostgresDatabase
    except ImportError as error:
        raise Misconfigured(
            "A PostgreSQL history needs psycopg. In turnlog's clone, run: pip install '.[postgres]'"
        ) from error
    return PostgresDatabase(url)


async def read_deployment(database: Database) -> Deployment | None:
    """The history's deployment, or None if it is new. Refuses a format newer than ours."""
    found = await database.read(lambda transaction: _read_deployment(transaction, database.name))
    database.format = len(MIGRATIONS) if found else None
    return found


async def migrate(database: Database, *, partitions: int) -> Deployment:
    """Bring the history to our format in one transaction. `partitions` is for a new one."""

    def work(transaction: Transaction) -> Deployment:
        # Read again under the write lock: another process may have got here first.
        found = _read_deployment(transaction, database.name)
        apply_migrations(transaction, after=found.format if found else 0)
        if found:
            transaction.run("set_format", format=len(MIGRATIONS))
            return found._replace(format=len(MIGRATIONS))
        deployment = Deployment(new_deployment_id(), len(MIGRATIONS), partitions)
        transaction.run("create_deployment", **deployment._asdict())
        transaction.run_rows("create_partitions", [(each,) for each in range(partitions)])
        transaction.run_rows("add_consumer", [(SESSION_CONSUMER, p) for p in range(partitions)])
        return deployment

    migrated = await database.write(work)
    database.format = migrated.format
    return migrated


def new_deployment_id() -> str:
    return os.urandom(8).hex()


def apply_migrations(transaction: Transaction, *, after: int) -> None:
    for migration in MIGRATIONS[after:]:
        transaction.run_script(migration.read_text("utf-8"))


def _read_deployment(transaction: Transaction, name: str) -> Deployment | None:
    if not transaction.has_table("turnlog_deployment"):
        return None
    [found] = transaction.run("format")
    check_format(name, len(MIGRATIONS), *found)
    [row] = transaction.run("deployment")
    return Deployment(*row)
