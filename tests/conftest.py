import pytest

from support.deployment import Deployment
from support.servers import RedisServer


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in ("BUS", "HISTORY", "DIR", "API_KEY", "ORIGINS", "PARTITIONS"):
        monkeypatch.delenv(f"TURNLOG_{name}", raising=False)


@pytest.fixture
def fsync():
    """Whether Redis fsyncs every write. Override or parametrize it for the other kind."""
    return True


@pytest.fixture
def redis_server(tmp_path, fsync):
    with RedisServer(tmp_path / "redis", fsync=fsync) as server:
        yield server


@pytest.fixture
def deployment(redis_server, tmp_path):
    """A Redis and a history of this test's own, with nothing running on them."""
    with Deployment(redis_server, tmp_path / "turnlog") as deployment:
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
