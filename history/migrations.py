"""Opening a history: its identity, its format version and the migrations up to ours."""

import os
from pathlib import Path
from typing import NamedTuple

from ..schema import InvalidInput, Misconfigured
from ..schema.urls import without_secrets
from .database import SQL, Database, Transaction
from .positions import SESSION_CONSUMER
from .sqlite import SqliteDatabase

MIGRATIONS = sorted((SQL / "migrations").glob("*.sql"))


class Deployment(NamedTuple):
    """What is fixed when a history is first used."""

    id: str
    format: int
    partitions: int


def open_database(url: str) -> Database:
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        raise InvalidInput(
            f"{without_secrets(url)} is not a history URL such as sqlite:///turnlog.db "
            "(or sqlite:////var/lib/turnlog.db for an absolute path)."
        )
    return SqliteDatabase(Path(path).expanduser().absolute())


async def read_deployment(database: Database) -> Deployment | None:
    """The history's deployment, or None if it is new. Refuses a format newer than ours."""
    return await database.read(lambda transaction: _read_deployment(transaction, database.name))


async def migrate(database: Database, *, partitions: int) -> Deployment:
    """Bring the history to our format in one transaction. `partitions` is for a new one."""

    def work(transaction: Transaction) -> Deployment:
        # Read again under the write lock: another process may have got here first.
        found = _read_deployment(transaction, database.name)
        for migration in MIGRATIONS[found.format if found else 0 :]:
            transaction.run_script(migration.read_text("utf-8"))
        if found:
            transaction.run("set_format", format=len(MIGRATIONS))
            return found._replace(format=len(MIGRATIONS))
        deployment = Deployment(os.urandom(8).hex(), len(MIGRATIONS), partitions)
        transaction.run("create_deployment", **deployment._asdict())
        transaction.run_rows("create_partitions", [(each,) for each in range(partitions)])
        transaction.run_rows("add_consumer", [(SESSION_CONSUMER, p) for p in range(partitions)])
        return deployment

    return await database.write(work)


def _read_deployment(transaction: Transaction, name: str) -> Deployment | None:
    if not transaction.has_table("turnlog_deployment"):
        return None
    [row] = transaction.run("deployment")
    deployment = Deployment(*row)
    if deployment.format > len(MIGRATIONS):
        raise Misconfigured(
            f"The history at {name} has format {deployment.format}, and this turnlog reads up to "
            f"{len(MIGRATIONS)}. Upgrade turnlog."
        )
    return deployment
