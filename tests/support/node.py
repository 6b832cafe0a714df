"""The real clients of AG-UI and the AI SDK, in Node."""

import fcntl
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pytest

from support.gateway import path_of

FOLDER = Path(__file__).parents[1] / "node"


def install_packages():
    """Install what package.json names, unless this or another process has done so."""
    if not shutil.which("npm"):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Node and npm are not installed.")
    installed = FOLDER / "node_modules" / ".installed"
    with (FOLDER / "package.json").open() as manifest:
        fcntl.flock(manifest, fcntl.LOCK_EX)
        wanted = manifest.read()
        if not (installed.exists() and installed.read_text() == wanted):
            options = ("--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts")
            subprocess.run(["npm", "install", *options], cwd=FOLDER, check=True)
            installed.write_text(wanted)


@contextmanager
def driving():
    """Yields the URL of driver.mjs, which exits when its input is closed."""
    command = ["node", FOLDER / "driver.mjs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        yield f"http://127.0.0.1:{int(driver.stdout.readline())}"


class Page:
    """One client of one session. Each action returns once the client is at rest again."""

    def __init__(self, driver, protocol):
        self.protocol = protocol
        self._driver = driver
        self._name = uuid4().hex

    async def open(self, gateway, key, token):
        place = {"origin": origin_of(gateway), "path": path_of(key), "id": key.session}
        return await self.do(self.protocol, place | {"token": token})

    async def do(self, action, *args):
        """Call a method of the client in clients.mjs, and take on what it then shows."""
        response = await self._driver.post(f"/{self._name}/{action}", json=args)
        assert response.status_code == 200, response.text
        view = response.json()
        assert view.pop("warnings") == []
        vars(self).update(view)
        return self

    async def say(self, text, message_id=None, image=None):
        return await self.do("say", text, message_id or uuid4().hex, image)

    async def shows(self, text):
        return text in (await self.do("look")).text

    @property
    def transcript(self):
        """The client's messages, in a form that is the same for both protocols."""
        read = _ag_ui_transcript if self.protocol == "ag-ui" else _ai_sdk_transcript
        return list(read(self.messages))

    @property
    def text(self):
        return "".join(each[2] for each in self.transcript if each[0] == "text")

    @property
    def endings(self):
        last = ("RUN_FINISHED", "RUN_ERROR", "finish", "error", "abort")
        return [frame for frame in self.frames if frame["type"] in last]


def origin_of(gateway):
    return str(gateway.base_url).rstrip("/")


def _ag_ui_transcript(messages):
    results = {each["toolCallId"]: each["content"] for each in messages if each["role"] == "tool"}
    assert len(results) == sum(each["role"] == "tool" for each in messages)
    for message in messages:
        match message["role"], message.get("content"):
            case "user", list(parts):
                yield "user", "".join(part.get("text", "") for part in parts)
            case "user", text:
                yield "user", text
            case "reasoning", text:
                yield "thinking", text
            case "assistant", str(text):
                yield "text", message["name"], text
        for call in message.get("toolCalls", ()):
            name, args = call["function"]["name"], json.loads(call["function"]["arguments"])
            yield "call", name, args, _parsed(results.get(call["id"], "null"))


def _parsed(content):
    try:
        return json.loads(content)
    except ValueError:
        return content


def _ai_sdk_transcript(messages):
    for message in messages:
        if message["role"] == "user":
            yield "user", "".join(part.get("text", "") for part in message["parts"])
            continue
        for part in message["parts"]:
            match part["type"].partition("-"):
                case "text", _, _:
                    yield "text", part["providerMetadata"]["turnlog"]["author"], part["text"]
                case "reasoning", _, _:
                    yield "thinking", part["text"]
                case "tool", _, name:
                    result = {"error": part["errorText"]} if "errorText" in part else None
                    yield "call", name, part["input"], part.get("output", result)
