"""The docs' programs run, their commands exist, and their links lead somewhere.

Snippets that need more than a log, such as Node or nginx, run in the tests of their subject.
"""

import ast
import asyncio
import inspect
import re
import shlex
import sys
from pathlib import Path

import httpx
import pytest
import typer
from google.adk.apps import App
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService

from support import adk
from support.commands import Shell
from support.events import KEY
from support.gateway import API_KEY
from support.servers import HOST, free_port
from support.waiting import eventually
from turnlog.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


async def run(snippet, **names):
    """Run a snippet that may await at its top level. Returns its variables."""
    code = compile(snippet, "<docs>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(running := eval(code, names)):
        await running
    return names


@pytest.fixture
def shell(log, deployment, tmp_path, monkeypatch):
    """Snippets that run in this process find the deployment too."""
    for name in ("TURNLOG_BUS", "TURNLOG_HISTORY", "TURNLOG_DIR"):
        monkeypatch.setenv(name, deployment.env[name])
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with Shell(tmp_path) as shell:
        yield shell


async def test_the_first_programs_run_one_after_another_and_again(shell):
    for page in 2 * ["README.md", "docs/python.md", "docs/agents.md"]:
        program = snippets(page, "python")[0]
        assert "Hello" in (await shell.run("-c", program, program=[sys.executable])).out


async def test_the_readme_s_lines_put_google_adk_on_the_log(shell, log):
    shop = App(name=KEY.app, root_agent=adk.agent(["Hello"]))
    runner = (await run(snippets("README.md", "python")[1], Runner=Runner, app=shop))["runner"]
    ids = {"user_id": KEY.user, "session_id": KEY.session}
    async with runner.session_service.log:
        await runner.session_service.create_session(app_name=KEY.app, **ids)
        async for _ in runner.run_async(**ids, new_message=adk.content("Hi")):
            pass
    assert [event.text for event in (await log.get(KEY)).events] == ["Hi", "Hello"]


async def test_the_page_on_events_holds_its_own_assertions():
    assert (await run(snippets("docs/events.md", "python")[0]))["hello"].text == "Hi"


async def test_the_page_on_importing_brings_in_a_file_and_a_store(shell, log, monkeypatch):
    monkeypatch.chdir(shell.folder)
    Path("session.json").write_text('[{"author": "user"}]')
    Path("my_agent/.adk").mkdir(parents=True)
    store = SqliteSessionService("my_agent/.adk/session.db")
    await store.create_session(app_name="shop", user_id="bo", session_id="stored")
    await run(snippets("docs/import-export.md", "python")[0])
    assert {each.key.session for each in await log.list()} == {"session", "stored", "s1"}
    assert '"e1"' in Path("s1.json").read_text()


async def test_the_page_on_workers_gets_a_run_done(shell, log):
    [command], [lines] = (snippets("docs/workers.md", each) for each in ("sh", "python"))
    shell.start(*shlex.split(command)[1:])
    await log.create(KEY)
    assert (await run(lines, log=log, key=KEY, request_id="r1"))["run"].status == "done"


async def test_the_gateway_serves_from_python(shell):
    [lines], port = snippets("docs/http.md", "python"), free_port()
    serving = asyncio.create_task(run(lines, api_key=API_KEY, port=port))

    async def is_ready():
        assert not serving.done(), serving.exception()
        try:
            return (await client.get(f"http://{HOST}:{port}/readyz")).is_success
        except httpx.ConnectError:
            return False

    async with httpx.AsyncClient(trust_env=False) as client:
        await eventually(is_ready)
    serving.cancel()
    await asyncio.wait([serving])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_their_options_exist(page):
    lines = re.findall(r"(?<!/)\bturnlog +([^#>|\n]*)", "".join(snippets(page, "sh")))
    for line in lines + re.findall(r"`turnlog ([^`]+)`", page.read_text()):
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {"--", "--help", *(name for each in command.params for name in each.opts)}
        assert {word for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
