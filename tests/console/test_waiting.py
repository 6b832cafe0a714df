"""What the reader does while an answer is slow to come, in Chromium."""

import re
from contextlib import asynccontextmanager

import anyio
from playwright.async_api import expect

from support.events import say
from turnlog.schema import SessionKey


@asynccontextmanager
async def held(page, pattern):
    """Inside, the requests that match wait. The event is set when the first has been made."""
    made, released = anyio.Event(), anyio.Event()

    async def hold(route):
        made.set()
        await released.wait()
        await route.continue_()

    await page.route(re.compile(pattern), hold)
    try:
        yield made
    finally:
        released.set()


async def test_a_tab_that_is_still_reading_does_not_hold_up_the_next(console, log, key):
    await log.append(key, say("Hi"))
    await console.open(key)
    async with held(console.page, "/usage") as made:
        await console.show_tab("Tokens")
        await made.wait()
        await console.event(1).click()
        await expect(console.panel).to_contain_text("Event 1")
    await console.show_tab("Tokens")
    await expect(console.panel).to_have_text("No event reports token use.")


async def test_a_dialog_goes_with_its_page_and_does_not_lead_away_from_the_next(console, log, key):
    page = console.page
    await log.append(key, say("Hi"))
    await console.open()
    await page.evaluate("(link) => { location.hash = link }", console.link(key))
    await console.button("Fork").click()
    async with page.expect_response("**/fork") as forked, held(page, "/fork") as made:
        await page.keyboard.press("Enter")
        await made.wait()
        await expect(console.button("Cancel")).to_be_disabled()
        await page.go_back()
        await expect(page.get_by_role("dialog")).to_have_count(0)
    await (await forked.value).finished()
    await expect(page.locator(".entries")).to_have_text("shop")
    await expect(page.locator("h1")).to_have_text("Sessions")


async def test_a_key_pressed_while_a_session_loads_keeps_the_place_in_its_link(console, log, key):
    await log.append_many(key, [say("One"), say("Two")])
    async with held(console.page, "num_recent_events") as made:
        await console.open(address=f"{console.link(key)}?at=1")
        await made.wait()
        await console.page.keyboard.press("[")
    await expect(console.status).to_have_text("As of event 1")


async def test_enter_before_a_search_is_answered_opens_its_first_match(console, log, key):
    page = console.page
    await log.create(SessionKey(key.app, key.user, "other"))
    await console.open(address="#/browse/shop/ann")
    await expect(page.locator(".entries .name")).to_have_text(["other", "s1"])
    async with held(page, "prefix=s"):
        await page.get_by_role("searchbox").fill("s")
        await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_have_text("s1")


async def test_a_gateway_that_falls_silent_is_not_shown_as_healthy(console):
    page, verdict = console.page, console.page.locator("main .pill")
    await page.clock.install()
    await console.open(address="#/health")
    await expect(verdict).to_have_text("Healthy")
    async with held(page, "/status") as made:
        await page.clock.fast_forward(2000)
        await made.wait()
        await page.clock.fast_forward(60_000)
        await expect(verdict).to_have_text("The gateway does not answer.")
    await page.clock.fast_forward(2000)
    await expect(verdict).to_have_text("Healthy")
