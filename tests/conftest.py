import pytest

from support.backends import BUSES, HISTORIES, backends_of
from support.deployment import Deployment
from support.postgres import PostgresServer


def pytest_addoption(parser):
    parser.addoption("--history", choices=HISTORIES, help="Run every test on this history.")
    parser.addoption("--bus", choices=list(BUSES), help="Run every test on this kind of Redis.")


def pytest_configure(config):
    config.addinivalue_line("markers", "on(history, bus): the only backends that a test runs on")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        backends = backends_of(metafunc.definition)
        names = [each.name for each in backends] if len(backends) > 1 else [pytest.HIDDEN_PARAM]
        metafunc.parametrize("backend", backends, ids=names, indirect=True)


@pytest.fixture
def backend(request):
    """The kinds of history and bus that this test runs on. See `support/backends.py`."""
    return getattr(request, "param", None) or backends_of(request.node)[0]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in ("BUS", "HISTORY", "DIR", "API_KEY", "ORIGINS", "PARTITIONS", "LOG", "DEBUG"):
        monkeypatch.delenv(f"TURNLOG_{name}", raising=False)


@pytest.fixture
def fsync():
    """Whether Redis fsyncs every write. Override or parametrize it for the other kind."""
    return True


@pytest.fixture
def redis_server(tmp_path, fsync, backend):
    with BUSES[backend.bus](tmp_path / "redis", fsync=fsync) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """An empty PostgreSQL database of this test's own. The test may kill or pause its `server`."""
    with postgres_server.database() as database:
        yield database


@pytest.fixture
def deployment(redis_server, tmp_path, backend, request):
    """A Redis and a history of this test's own, with nothing running on them."""
    database = request.getfixturevalue("postgres") if backend.history == "postgres" else None
    with Deployment(redis_server, tmp_path / "turnlog", database) as deployment:
        yield deployment


@pytest.fixture
async def bare_log(deployment):
    """A client of the deployment, with no session consumer."""
    async with deployment.connect() as log:
        yield log


@pytest.fixture
async def log(deployment):
    """A client of the deployment, with a session consumer running."""
    async with deployment.consuming(), deployment.connect() as log:
        yield log
