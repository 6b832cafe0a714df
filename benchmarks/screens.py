"""Odd inputs as a person meets them: the wait for each command, and for the console in Chromium."""

import shutil
import time
from contextlib import AsyncExitStack

from playwright.async_api import async_playwright

from .harness import drained, fresh_stage
from .inputs import INPUTS, as_lines
from .report import Row
from .viewers import API_KEY, turnlog_gateway


async def _seconds(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def _command(stage, *args):
    async with stage.turnlog(*args) as process:
        assert await process.wait() == 0


async def _commands(stage, session, events):
    (file := stage.directory / "session.jsonl").write_bytes(as_lines(events))
    ids = ("--app", "shop", "--user", session, "--session", session)
    return [
        await _seconds(_command(stage, "import", str(file), *ids)),
        await _seconds(_command(stage, "show", "shop", session, session)),
        await _seconds(_command(stage, "export", "shop", session, session)),
    ]


async def _console(browser, port, session, last_seq):
    async def open_session():
        await page.goto(f"http://127.0.0.1:{port}/?key={API_KEY}#/browse/shop/{session}/{session}")
        await page.wait_for_function(
            "seq => document.querySelector(`.event[data-seq='${seq}']`)",
            arg=last_seq,
            timeout=120_000,
        )
        await page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    async with await browser.new_context(bypass_csp=True) as context:
        page = await context.new_page()
        return [await _seconds(open_session())]


def _row(given, interface, small, large):
    def cell(size, times):
        return f"{size:,} {given.unit}: {', '.join(f'{each:.2f}' for each in times)} s"

    return Row(f"{given.name}: {interface}", cell(given.size * 10, large), cell(given.size, small))


async def measure():
    rows, browser = [], None
    async with AsyncExitStack() as stack:
        stage = await stack.enter_async_context(fresh_stage())
        log = await stack.enter_async_context(stage.running())
        gateway = await stack.enter_async_context(turnlog_gateway(stage))
        if program := shutil.which("chromium"):
            playwright = await stack.enter_async_context(async_playwright())
            browser = await playwright.chromium.launch(executable_path=program)
        for number, given in enumerate(INPUTS):
            commands, console = [], []
            for size in (given.size, given.size * 10):
                session, events = f"s{number}-{size}", given.events(size)
                commands.append(await _commands(stage, session, events))
                await drained(log)
                if browser:
                    console.append(await _console(browser, gateway.port, session, len(events)))
            rows.append(_row(given, "`import`, `show`, `export`", *commands))
            rows += [_row(given, "the console", *console)] if browser else []
    return rows
