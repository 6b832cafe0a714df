import pytest

from support.gateway import serving
from turnlog.schema import SessionKey


@pytest.fixture
async def gateway(deployment, log):
    """A gateway with connections of its own, as one in another process would have."""
    async with deployment.connect() as own, serving(own) as gateway:
        yield gateway


@pytest.fixture
async def key(log):
    """The key of a session that exists."""
    return (await log.create(SessionKey("shop", "ann", "s1"))).key
