"""Finding a session and going back in it, in Chromium."""

from playwright.async_api import expect

from support.events import ask, say
from turnlog.schema import SessionKey

TWO_TURNS = [
    ask("One tea", "first"),
    say("Tea it is", "first", cart=["tea"]),
    ask("And a bun", "second"),
    say("A bun too", "second", cart=["tea", "bun"], paid=True),
]


async def test_the_slider_shows_the_past_and_a_fork_starts_from_there(console, log, key):
    page, values = console.page, console.panel.locator(".json")
    await log.append_many(key, TWO_TURNS)
    await console.open(key)
    await expect(values).to_have_text(['[ "tea", "bun" ]', "true"])

    await page.get_by_role("slider").fill("0")
    await expect(console.panel).to_have_text("No state is set.")
    await expect(console.events).to_have_count(0)
    await page.get_by_role("slider").fill("2")
    await expect(values).to_have_text(['[ "tea" ]'])
    await log.append(key, say("Later", paid=False))
    await expect(page.locator(".place")).to_have_text("2 / 5")
    await expect(page).to_have_url(f"{console.url}/{console.link(key)}?at=2")
    await page.reload()
    await expect(console.status).to_have_text("As of event 2")
    await expect(console.events.locator(".text")).to_have_text(["One tea", "Tea it is"])

    await console.button("Fork").click()
    await page.get_by_label("New session id").fill(key.session)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("exists")
    console.forgive_failed_requests()
    await page.get_by_label("New session id").fill("only/tea")
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_have_text("only/tea")
    await expect(page.locator(".divider")).to_have_text("Forked from s1")
    fork = await log.get(SessionKey(key.app, key.user, "only/tea"))
    assert (fork.seq, fork.state) == (2, {"cart": ["tea"]})


async def test_blame_leads_to_the_writer_and_a_rewind_undoes_its_turn(console, log, key):
    page, other = console.page, SessionKey(key.app, key.user, "other")
    await log.append_many(key, TWO_TURNS)
    await log.create(other)
    await log.append(other, say("Noted", **{"user:city": "Oslo"}))
    await console.open(key)
    writers = console.panel.get_by_role("link")
    await expect(writers).to_have_text(["agent #4", "agent #4", "agent #1 in other"])

    await writers.first.click()
    await expect(console.event(4)).to_have_attribute("aria-current", "true")
    await console.show_tab("Event")
    await console.button("Rewind").click()
    await page.get_by_role("dialog").get_by_role("button", name="Rewind").click()
    await expect(page.locator(".rewound .text")).to_have_text(["And a bun", "A bun too"])
    await expect(console.event(5)).to_contain_text("paidremoved")
    await console.show_tab("State")
    await expect(console.panel.locator(".json")).to_have_text(['[ "tea" ]', '"Oslo"'])
    assert (await log.get(key)).state == {"cart": ["tea"], "user:city": "Oslo"}

    await writers.last.click()
    await expect(console.events.locator(".text")).to_have_text(["Noted"])


async def test_the_keyboard_alone_finds_a_session_reads_it_and_answers(console, log, key, agent):
    page, press = console.page, console.page.keyboard.press
    entries = page.locator(".entries .name")
    await log.append_many(key, TWO_TURNS)
    for number in range(45):
        await log.create(SessionKey(key.app, key.user, f"a{number:02}"))
    await console.open()

    await press("/")
    await expect(entries).to_have_text(["shop"])
    await press("Enter")
    await expect(entries).to_have_text(["ann"])
    await press("ArrowDown")
    await press("Enter")
    await expect(entries).to_have_count(40)
    await console.button("Next page").press("Enter")
    await expect(entries).to_have_text(["a40", "a41", "a42", "a43", "a44", "s1"])
    await press("/")
    await page.keyboard.type("s")
    await expect(entries).to_have_text(["s1"])
    await press("Enter")
    await expect(console.events).to_have_count(4)

    await press("Escape")
    await press("k")
    await expect(console.event(4)).to_have_attribute("aria-current", "true")
    await press("ArrowUp")
    await expect(console.event(3)).to_be_focused()
    await expect(console.panel).to_contain_text("Event 3")
    await page.get_by_role("tab", name="Event").press("ArrowLeft")
    await expect(page.get_by_role("tab", name="State")).to_be_focused()
    await press("[")
    await press("[")
    await expect(console.events).to_have_count(2)
    await press("f")
    await expect(page.get_by_role("dialog", name="Fork at event 2")).to_be_visible()
    await press("Escape")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await press("l")
    await expect(console.events).to_have_count(4)

    await press("m")
    await page.keyboard.type("say jklmf [?]")
    await press("Enter")
    await expect(console.event(6).locator(".text")).to_have_text("jklmf [?]")


async def test_a_new_session_opens_and_the_theme_is_remembered(console, log):
    page = console.page
    await console.open()
    await console.button("New session").click()
    for label, id in {"App": "shop", "User": "ann", "Session id": "é/1"}.items():
        await page.get_by_role("dialog").get_by_label(label).fill(id)
    await console.button("Create").click()
    await expect(console.conversation).to_have_text("This session has no events yet.")
    assert [each.key for each in await log.list()] == [SessionKey("shop", "ann", "é/1")]

    await expect(page.locator("html")).to_have_css("background-color", "rgb(255, 255, 255)")
    await console.button("Switch between light and dark").click()
    await page.reload()
    await expect(page.locator("html")).to_have_css("background-color", "rgb(20, 22, 24)")
