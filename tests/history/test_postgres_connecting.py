"""A PostgreSQL that cannot be used is named at start, with no secret and nothing changed."""

import subprocess
import sys

import pytest

from support.certificates import certificate
from support.events import KEY, say
from support.postgres import USER, PostgresServer
from support.servers import free_port
from turnlog.history import migrations
from turnlog.schema import InvalidInput, Misconfigured, Unavailable

pytestmark = pytest.mark.on(history="postgres")

TABLES = "SELECT tablename FROM pg_tables WHERE tablename LIKE 'turnlog%'"


async def refusal(url, kind):
    """The message with which a process fails to start on this history."""
    with pytest.raises(kind) as error:
        history = migrations.open_database(url)
        try:
            await migrations.read_deployment(history)
            await migrations.migrate(history, partitions=1)
        finally:
            await history.close()
    return str(error.value)


async def test_a_wrong_password_user_or_database_is_named(postgres):
    url, password = postgres.url, postgres.server.password
    for wrong, named in [
        (url.replace(password, "hunter2"), "Check the user and password"),
        (url.replace(f":{password}", "") + "?password=hunter2", "Check the user and password"),
        (url.replace(f":{password}", ""), "no password"),
        (url.replace(f"//{USER}", "//nobody"), "Check the user and password"),
        (f"{url}_other", "does not exist. Create the database"),
        (f"{url}?sslmode=require", "does not support SSL"),
        (f"{url}?sslmode=please", "invalid sslmode"),
    ]:
        message = await refusal(wrong, Misconfigured)
        assert named in message
        assert "hunter2" not in message and password not in message


async def test_a_certificate_is_checked_and_a_wrong_one_named(tmp_path):
    ours, (theirs, _) = certificate(tmp_path, "ours"), certificate(tmp_path, "theirs")
    with PostgresServer(tls=ours) as server:
        url = f"{server.url()}?sslmode=verify-full&sslrootcert="
        for authority, named in [(theirs, "verify failed"), (tmp_path / "no", "does not exist")]:
            message = await refusal(f"{url}{authority}", Misconfigured)
            assert named in message and "certificates in its URL" in message
            assert server.password not in message
        history = migrations.open_database(f"{url}{ours[0]}")
        assert (await migrations.migrate(history, partitions=1)).partitions == 1
        await history.close()


async def test_a_missing_permission_is_named(postgres):
    def as_superuser(statement):
        postgres.server.sql(statement, database=postgres.name)

    as_superuser("REVOKE CREATE ON SCHEMA public FROM PUBLIC, pg_database_owner")
    assert "permission denied for schema public" in await refusal(postgres.url, Misconfigured)
    assert postgres.sql(TABLES) == []

    theirs = migrations.open_database(postgres.server.url(postgres.name))
    await migrations.migrate(theirs, partitions=1)
    await theirs.close()
    assert "permission denied for table" in await refusal(postgres.url, Misconfigured)

    as_superuser(f"REVOKE CONNECT ON DATABASE {postgres.name} FROM PUBLIC, {USER}")
    assert "permission denied for database" in await refusal(postgres.url, Misconfigured)


@pytest.mark.parametrize("password", ["hun/ter2", "hun@ter2", "hun%ter2", "hun ter2%"])
async def test_a_password_typed_without_escapes_is_not_printed(password):
    url = f"postgresql://ann:{password}@127.0.0.1:{free_port()}/db"
    message = await refusal(url, InvalidInput)
    assert "percent-encode" in message
    assert "hun" not in message and "ter2" not in message


async def test_a_server_that_is_down_is_named():
    address = f"127.0.0.1:{free_port()}/db"
    message = await refusal(f"postgres://ann:hunter2@{address}", Unavailable)
    assert f"postgres://{address}" in message and "refused" in message
    assert "hunter2" not in message


async def test_a_database_that_takes_no_writes_is_not_read(postgres):
    postgres.sql(f"ALTER DATABASE {postgres.name} SET default_transaction_read_only = on")
    assert "session is read-only" in await refusal(postgres.url, Unavailable)


async def test_a_database_that_cannot_hold_every_id_is_refused(postgres_server):
    with postgres_server.database("ENCODING LATIN1 LOCALE 'C'") as database:
        assert "encoding LATIN1" in await refusal(database.url, Misconfigured)


def test_without_the_extra_the_error_says_how_to_install_it():
    program = "import sys; sys.modules['psycopg'] = None; from turnlog.cli import main; main()"
    url = f"postgresql://127.0.0.1:{free_port()}/db"
    command = [sys.executable, "-c", program, "sessions", "--history", url]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 3
    assert "pip install '.[postgres]'" in ended.stderr


async def test_a_newer_format_or_another_deployment_changes_nothing(deployment, postgres_server):
    def everything():
        redis, tables = deployment.redis.client, sorted(deployment.sql(TABLES))
        rows = [sorted(deployment.sql(f"SELECT * FROM {table}")) for (table,) in tables]
        return rows, {key: redis.dump(key) for key in redis.scan_iter()}

    async with deployment.connect() as log:
        await log.create(KEY)
    for change, named in [("id = 'other'", "another history"), ("format = 99", "Upgrade turnlog")]:
        deployment.sql(f"UPDATE turnlog_deployment SET {change}")
        before = everything()
        with pytest.raises(Misconfigured, match=named):
            await deployment.connect().append(KEY, say("x"))
        assert everything() == before
    with postgres_server.database() as empty:
        with pytest.raises(Misconfigured, match="another history"):
            await deployment.connect(history=empty.url).append(KEY, say("x"))
        assert empty.sql(TABLES) == []
