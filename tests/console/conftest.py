import os
import shutil
from urllib.parse import quote

import pytest
from playwright.async_api import async_playwright, expect

from support.agents import Scripted
from support.events import KEY
from support.gateway import API_KEY, serving

FLAGS = ["--disable-gpu", "--disable-quic"]


@pytest.fixture(scope="module")
def anyio_backend():
    """Wider than a test, so that a module's tests share one browser."""
    return "asyncio"


@pytest.fixture(scope="module")
async def browser():
    if not (program := shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("There is no `chromium` on the PATH.")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        await browser.close()


@pytest.fixture
async def gateway(log):
    async with serving(log) as gateway:
        yield gateway


@pytest.fixture
async def key(log):
    return (await log.create(KEY)).key


@pytest.fixture
async def agent(deployment, log, tmp_path):
    """A scripted agent, with a worker that runs it."""
    agent = Scripted(tmp_path)
    async with agent.working(deployment):
        yield agent


class Console:
    """A tab. Its `errors` must be empty when the test ends, unless the test forgives them."""

    def __init__(self, page, url):
        self.page = page
        self.url = url
        self.errors = []
        self.requests = []
        self.conversation = page.get_by_role("region", name="Conversation")
        self.events = page.locator(".event")
        self.panel = page.get_by_role("tabpanel")
        self.status = page.locator(".bar .pill")
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        page.on("request", lambda request: self.requests.append(request.url))

    async def open(self, key=None, *, address=""):
        """Follow the link that `turnlog up` prints, to a session if one is given."""
        await self.page.goto(f"{self.url}/?key={API_KEY}{self.link(key) if key else address}")
        if key:
            await expect(self.status).to_have_text("Live")

    def link(self, key):
        return "#/browse/" + "/".join(quote(id, safe="") for id in (key.app, key.user, key.session))

    def event(self, seq):
        return self.page.locator(f".event[data-seq='{seq}']")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def show_tab(self, name):
        await self.page.get_by_role("tab", name=name).click()

    def forgive_failed_requests(self):
        self.errors[:] = [each for each in self.errors if "Failed to load resource" not in each]


@pytest.fixture
async def console(browser, gateway):
    async with await browser.new_context(
        viewport={"width": 1280, "height": 800}, reduced_motion="reduce"
    ) as context:
        console = Console(await context.new_page(), str(gateway.base_url).rstrip("/"))
        yield console
        assert console.errors == []
        assert [url for url in console.requests if not url.startswith(console.url)] == []
