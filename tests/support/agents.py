"""An agent that does what its message says, for tests of runs.

    await log.submit(KEY, "count 5; wait go; count 5")

| Step | Does |
|---|---|
| `say TEXT` | Streams the text by the word |
| `count N` | Streams the next N numbers: `"1 "`, `"2 "` |
| `wait NAME` | Waits until the gate of that name is opened |
| `tool NAME [GATE]` | Calls a tool that reports progress, notes its use, and waits at the gate |
| `ask NAME` | Makes a long-running call, whose id is the name |
| `set KEY VALUE` | Sets a key of the state |
| `block SECONDS` | Blocks the event loop |
| `fail TEXT`, `exit`, `exit-in-task`, `cancel`, `junk` | Goes wrong in that way |
| `deaf` | Streams for ever, and ignores cancellation |

What was streamed is yielded whole before the next event, or at the end. A message with a tool
result is answered with `Got <response>`. Gates and notes are files in the agent's folder, so
they work across processes.
"""

import asyncio
import itertools
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

from support.events import call, chunk, result, say, setting
from turnlog.producers import Worker
from turnlog.schema import Event

TARGET = "support.agents:agent"
"""For `turnlog worker`, with `worker_env` in its environment."""


class Scripted:
    name = "agent"

    def __init__(self, folder):
        self.folder = Path(folder)

    def open(self, gate):
        (self.folder / f"{gate}.gate").touch()

    def uses(self, tool):
        """How many times the tool has run."""
        return len(list(self.folder.glob(f"{tool}.*.use")))

    @property
    def worker_env(self):
        return {"PYTHONPATH": str(Path(__file__).parents[1]), "SCRIPTED_FOLDER": str(self.folder)}

    def working(self, deployment, **options):
        """A context manager: a worker in this process."""

        async def work(log, *, task_status):
            await Worker(log, self, **{"grace": 0} | options).run(task_status=task_status)

        return deployment.running(work)

    async def run(self, context):
        for answer in context.message.tool_results():
            yield say(f"Got {answer.response}")
        numbers, said = itertools.count(1), Event.new("")
        for step in filter(None, context.message.text.split(";")):
            verb, _, rest = step.strip().partition(" ")
            if verb in ("say", "count"):
                text = rest
                if verb == "count":
                    text = "".join(f"{n} " for n in itertools.islice(numbers, int(rest)))
                for word in re.findall(r"\S+\s*", text):
                    yield chunk(word).replace(id=said.id)
                said = say(said.text + text).replace(id=said.id)
                continue
            if said.text and verb in ("tool", "ask", "set"):
                yield said
                said = Event.new("")
            async for event in self._step(context, verb, *rest.split()):
                yield event
        if said.text:
            yield said

    async def _step(self, context, verb, *args):
        match verb, args:
            case "wait", [gate]:
                await self._wait(gate)
            case "tool", [name, *gates]:
                call_id = os.urandom(4).hex()
                yield call(name, call_id)
                (self.folder / f"{name}.{call_id}.use").touch()
                await context.emit_progress(call_id, "stdout", "working\n")
                for gate in gates:
                    await self._wait(gate)
                yield result(name, call_id, response={"ok": True})
            case "ask", [name]:
                yield call(name, name, long_running_tool_ids=(name,))
            case "set", [key, value]:
                yield setting({key: value})
            case "block", [seconds]:
                time.sleep(float(seconds))
            case "fail", _:
                raise ValueError(" ".join(args))
            case "exit", []:
                await _exit()
            case "exit-in-task", []:
                await asyncio.gather(_exit())
            case "cancel", []:
                raise asyncio.CancelledError
            case "junk", []:
                yield "junk"
            case "deaf", []:
                while True:
                    yield chunk("la ")
                    with suppress(asyncio.CancelledError):
                        await asyncio.sleep(0.05)
            case _:
                raise ValueError(f"No step {verb} {args}")

    async def _wait(self, gate):
        while not (self.folder / f"{gate}.gate").exists():
            await asyncio.sleep(0.01)


async def _exit():
    sys.exit(3)


agent = Scripted(os.environ.get("SCRIPTED_FOLDER", "."))
