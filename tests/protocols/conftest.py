import httpx
import pytest

from support.agents import Scripted
from support.events import KEY
from support.gateway import serving, token_for
from support.node import Page, driving, install_packages


@pytest.fixture(scope="session")
def driver_url():
    install_packages()
    with driving() as url:
        yield url


@pytest.fixture(params=["ag-ui", "ai-sdk"])
def protocol(request):
    return request.param


@pytest.fixture
async def gateway(log):
    async with serving(log) as gateway:
        yield gateway


@pytest.fixture
async def open_page(driver_url, protocol, gateway):
    """Opens a client with no messages, as a browser does: with a token for just its session."""
    options = {"timeout": 60, "trust_env": False, "verify": False}
    async with httpx.AsyncClient(base_url=driver_url, **options) as driver:

        async def open_page(key=KEY, *, on=gateway, token=None):
            token = token or token_for(key, only=True, write=True)
            return await Page(driver, protocol).open(on, key, token)

        yield open_page


@pytest.fixture
async def page(open_page):
    return await open_page()


@pytest.fixture
async def agent(deployment, log, tmp_path):
    """The scripted agent, on a worker."""
    agent = Scripted(tmp_path)
    async with agent.working(deployment):
        yield agent
