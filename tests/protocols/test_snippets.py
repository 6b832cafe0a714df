"""The programs in docs/clients.md run as they stand, against the example that the page names."""

import asyncio
import json
import re
import subprocess
from pathlib import Path

import pytest

from support.events import KEY
from support.gateway import token_for
from support.node import FOLDER, install_packages, origin_of

ROOT = Path(__file__).parents[2]
SNIPPETS = re.findall(r"```js\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("snippet", SNIPPETS, ids=["ag-ui", "ai-sdk"])
async def test_a_snippet_gets_its_answer_and_the_state(snippet, deployment, gateway):
    install_packages()
    deployment.turnlog("worker", "examples/weather.py:agent", cwd=ROOT)
    given = json.dumps([origin_of(gateway), token_for(KEY, write=True)])
    command = ["node", "--input-type=module", "-e", f"const [gateway, token] = {given};{snippet}"]
    options = {"cwd": FOLDER, "capture_output": True, "text": True, "timeout": 90}
    ran = await asyncio.to_thread(subprocess.run, command, **options)
    assert (ran.stdout, ran.stderr) == (
        "Lisbon reaches 19 degrees today. { 'user:city': 'Lisbon' }\n",
        "",
    )
