"""A real PgBouncer, in transaction mode, in front of a test's database."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import psycopg
import pytest

from support.postgres import UNPRIVILEGED, USER, Database, server_folder
from support.servers import HOST, free_port
from support.waiting import wait_until

SETTINGS = """
[databases]
* = host={host} port={server_port}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


@contextmanager
def pooler_for(database):
    """Yields the database as seen through a pooler. Without one the test skips, or in CI fails."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("PgBouncer is missing: install the package pgbouncer.")
    server, port, folder = database.server, free_port(), server_folder()
    (folder / "users.txt").write_text(f'"{USER}" "{server.password}"\n')
    (folder / "pooler.ini").write_text(
        SETTINGS.format(host=HOST, port=port, server_port=server.port)
    )
    url = database.url.replace(f":{server.port}/", f":{port}/")
    with subprocess.Popen([program, "--quiet", "pooler.ini"], cwd=folder, **UNPRIVILEGED) as pooler:
        try:
            wait_until(lambda: psycopg.pq.PGconn.ping(url.encode()) == psycopg.pq.Ping.OK)
            yield Database(server, database.name, url)
        finally:
            pooler.kill()
            shutil.rmtree(folder)
