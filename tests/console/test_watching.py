"""A live session in Chromium."""

import re
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from support.events import KEY, ask, chunk, say, setting
from support.gateway import API_KEY, serving
from support.proxy import proxy_to
from turnlog.schema import Event, EventActions, decode_event

# A chart's zero is at y = 100.
ABOVE_ZERO = re.compile(r",\d\d?\b")


def counting(first, last):
    return " ".join(map(str, range(first, last + 1)))


async def test_a_run_is_watched_reloaded_in_mid_answer_and_ends_with_its_text_once(
    console, log, key, agent
):
    page, answer = console.page, console.page.locator(".answer .streaming")
    await console.open(key)
    await page.get_by_label("Message").fill("tool build built; count 20; wait a; count 20; wait b")
    await console.button("Send").click()
    card = page.locator(".tool")
    await expect(card.locator(".output")).to_have_text("working")
    await expect(card).to_contain_text("No result yet")
    await expect(page.get_by_label("Message")).to_have_value("")
    agent.open("built")
    await expect(card).to_contain_text('"ok": true')
    await expect(card.locator(".outcome")).to_contain_text("s")
    await expect(answer).to_have_text(counting(1, 20))

    # The answer's chunks are then no longer the last that happened.
    await log.append(key, setting({"seen": True}).replace(author="observer"))
    await page.reload()
    await expect(answer).to_have_text(counting(1, 20))
    await expect(card.locator(".output")).to_have_text("working")
    await expect(page.locator(".run")).to_contain_text("Running")
    agent.open("a")
    await expect(answer).to_have_text(counting(1, 40))
    agent.open("b")

    await expect(console.event(5).locator(".text")).to_have_text(counting(1, 40))
    await expect(page.locator(".run")).to_have_count(0)
    await expect(answer).to_have_count(0)
    assert (await console.conversation.inner_text()).count("19 20") == 1

    await page.get_by_label("Message").fill("say Half an; wait never")
    await page.keyboard.press("Enter")
    await expect(answer).to_have_text("Half an")
    await console.button("Stop").click()
    await expect(console.conversation).to_contain_text("The run was cancelled")
    await expect(answer).to_have_count(0)
    await expect(console.event(7).locator(".text")).to_have_text("Half an")


@pytest.fixture
async def outage(console, gateway, log):
    """Inside this context manager the tab is offline. After it, another gateway serves the tab."""

    @asynccontextmanager
    async def outage():
        await console.page.context.set_offline(True)
        proxy.port = other.base_url.port
        await gateway.stop()
        await expect(console.status).to_have_text("Reconnecting")
        yield
        await console.page.context.set_offline(False)

    async with serving(log) as other, proxy_to(gateway.base_url) as proxy:
        console.url = proxy.url.replace("redis:", "http:")
        yield outage
        await console.page.close()
    console.forgive_failed_requests()


async def test_an_answer_and_an_unsent_message_outlast_their_gateway(console, outage, log, key):
    page, answer = console.page, console.page.locator(".answer .streaming")
    await console.open(key)
    await log.append(key, chunk("Hel"))
    await expect(answer).to_have_text("Hel")
    async with outage():
        await log.append(key, chunk("lo, "))
        await page.get_by_label("Message").fill("Anyone there?")
        await console.button("Send").click()
        await expect(page.locator(".composer")).to_contain_text("The gateway does not answer")

    await log.append(key, chunk("Ann"))
    await expect(answer).to_have_text("Hello, Ann")
    await console.button("Send").click()
    await expect(page.locator(".run")).to_contain_text("no worker serves this app")
    assert [run.message.text for run in await log.open_runs(key)] == ["Anyone there?"]


async def test_a_hidden_tab_gives_up_its_connection_and_catches_up_when_shown(console, log, key):
    answer = console.page.locator(".answer .streaming")
    # A headless tab is never hidden, so the page is only told that it is.
    hide = """(hidden) => {
      Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    await log.append(key, chunk("Hel"))
    await console.open(key)
    await expect(answer).to_have_text("Hel")
    async with console.page.expect_event("requestfailed", lambda each: "/stream" in each.url):
        await console.page.evaluate(hide, True)
    await log.append(key, chunk("lo"))
    await console.page.evaluate(hide, False)
    await expect(answer).to_have_text("Hello")


async def test_a_session_made_again_unseen_is_shown_afresh_and_so_is_its_end(
    console, outage, log, key
):
    await log.append_many(key, [say("Old", n=1), say("Older")])
    await console.open(key)
    await expect(console.panel).to_contain_text("agent #1")
    async with outage():
        await log.delete(key)
        await log.create(key)
        await log.append(key, say("New"))

    await expect(console.events.locator(".text")).to_have_text(["New"])
    await expect(console.panel).to_have_text("No state is set.")
    await expect(console.status).to_have_text("Live")
    await log.submit(key, "Anyone?")
    await log.append(key, chunk("Half"))
    traces = console.page.locator(".event, .answer, .run, .panel > *")
    await expect(traces).to_have_count(4)
    await log.delete(key)
    await expect(console.status).to_have_text("Deleted")
    await expect(traces).to_have_count(0)
    await expect(console.page.get_by_label("Message")).to_be_disabled()
    await console.page.reload()
    await expect(console.page.locator(".banner")).to_contain_text("shop/ann/s1")


async def test_effects_state_artifacts_and_tokens_are_shown_as_they_come(console, log, key):
    await log.append(key, say("Hi", n=1))
    await console.open(key)
    actions = EventActions(
        state_delta={"n": 2**70},
        artifact_delta={"plan.pdf": 3},
        transfer_to_agent="billing",
        escalate=True,
    )
    usage = {"author": "desk", "usage_metadata": {"total_token_count": 1200}}
    await log.append(key, decode_event(usage).replace(actions=actions))
    await log.append(key, Event(author="desk", error_code="SAFETY", error_message="Blocked"))
    await expect(console.conversation.locator(".notice")).to_have_text(
        ["Transfers to billing", "Escalates", "SAFETY: Blocked"]
    )
    await expect(console.panel.locator(".entry")).to_have_text(f"ndesk #2{2**70}")

    await console.event(2).click()
    await expect(console.panel.locator("del")).to_have_text("1")
    await expect(console.panel.locator("ins")).to_have_text(str(2**70))
    await expect(console.panel.locator(".raw")).to_contain_text('"escalate": true')
    await console.show_tab("Artifacts")
    await expect(console.panel.locator("td")).to_have_text(["plan.pdf", "3"])
    await console.show_tab("Tokens")
    await expect(console.panel.locator("td")).to_have_text(["desk", "0", "0", "1,200"])
    await log.append(key, decode_event(usage))
    await expect(console.panel.locator("td")).to_have_text(["desk", "0", "0", "2,400"])
    await console.event((await log.append(key, say("Again", n=2**70))).seq).click()
    await console.show_tab("Event")
    await expect(console.panel.locator(".entry")).to_have_text(f"nunchanged{2**70}")


async def test_the_key_is_asked_for_and_stays_out_of_addresses(console, log, key):
    page = console.page
    await log.append(key, ask("Hello"))
    await page.goto(f"{console.url}/{console.link(key)}")
    await page.get_by_label("API key").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("did not accept")
    console.forgive_failed_requests()
    await page.get_by_label("API key").fill(API_KEY)
    await page.keyboard.press("Enter")
    await expect(console.event(1)).to_contain_text("Hello")
    await expect(console.status).to_have_text("Live")
    assert not any(API_KEY in url for url in console.requests)

    await console.button("Forget the key").click()
    await page.reload()
    await expect(page.get_by_label("API key")).to_be_visible()
    await console.open(key)
    assert page.url == f"{console.url}/{console.link(key)}"
    console.forgive_failed_requests()


async def test_the_health_page_charts_throughput_and_a_lag_that_grows(
    browser, deployment, bare_log
):
    async with serving(bare_log) as gateway, await browser.new_context() as context:
        page = await context.new_page()
        await page.clock.install()
        await page.goto(f"{gateway.base_url}?key={API_KEY}#/health")
        await expect(page.locator("main .pill")).to_have_text("No session consumer is working")
        await bare_log.create(KEY)
        await bare_log.append_many(KEY, [say(str(n)) for n in range(29)])
        await page.clock.fast_forward(2000)
        throughput, lag = page.locator(".chart").first, page.locator(".chart").last
        await expect(lag.locator(".legend")).to_have_text("session30")
        await expect(throughput.locator("polyline")).to_have_attribute("points", ABOVE_ZERO)
        async with deployment.consuming():
            await page.clock.fast_forward(2000)
            await expect(lag.locator(".legend")).to_have_text("session0")
            await expect(page.locator("main .pill")).to_have_text("Healthy")
            await page.reload()
            await expect(lag.locator("polyline")).to_have_attribute("points", ABOVE_ZERO)
