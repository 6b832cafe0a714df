"""The `demo` command: it starts the pipeline, plays the scenes and shows the live tail."""

import secrets
import shlex
import shutil
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
import typer

from ...producers import Worker
from ...schema import SessionKey
from ...schema.record import RawRecord
from ...sessions import Log, Settings
from ..api_key import ApiKey
from ..lifetime import running, until_signalled
from ..options import Options, command
from ..services import DEFAULT_HOST, DEFAULT_PORT
from ..tailing import print_feed
from ..terminal import note, printable, write_live
from .script import APP, SCENES, Scene
from .stage import Cast, play

_CATCH_UP_SECONDS = 5.0
_POLL_SECONDS = 0.02


@command
async def demo(
    options: Options,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="N", help=f"Default: {DEFAULT_PORT}, or a free one."
        ),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Exit when the script ends.")] = False,
) -> None:
    """Watch scripted agents talk through the whole pipeline."""
    from ..pipeline import run_pipeline

    async def say(text: str) -> None:
        if options.json:
            note(text)
        else:
            await write_live(f"{printable(text)}\n")

    suffix = secrets.token_hex(3)
    scenes = {SessionKey(APP, each.user, f"{each.topic}-{suffix}"): each for each in SCENES}
    printed = _Printed(scenes)
    wanted = DEFAULT_PORT if port is None else port
    start = run_pipeline(options.settings, host=DEFAULT_HOST, port=wanted, or_any_port=port is None)
    async with (
        until_signalled(),
        start as (log, url, api_key),
        running(Worker(log, Cast(), apps=[APP], grace=0).run),
        log.watch() as feed,
        anyio.create_task_group() as tasks,
    ):
        await say(f"turnlog is running at {url}. Scripted agents are talking:\n")
        tasks.start_soon(
            partial(print_feed, feed, json=options.json, labelled=True, on_printed=printed.add)
        )
        async with anyio.create_task_group() as players:
            for key, scene in scenes.items():
                players.start_soon(_perform, log, key, scene, printed)
        if once:
            await say(f"\nThe sessions are kept in {options.settings.directory}.")
            tasks.cancel_scope.cancel()
        else:
            await say(_suggestions(options.settings, url, api_key, next(iter(scenes))))


class _Printed:
    """How far the tail has come in each of the demo's sessions."""

    def __init__(self, keys: Iterable[SessionKey]) -> None:
        self.positions = dict.fromkeys(keys, 0)

    def add(self, batch: list[RawRecord]) -> None:
        for record in batch:
            if record.header.key in self.positions:
                self.positions[record.header.key] = record.header.position


async def _perform(log: Log, key: SessionKey, scene: Scene, printed: _Printed) -> None:
    await play(log, key, scene)
    end = (await log.get(key, num_recent_events=0)).place
    with anyio.move_on_after(_CATCH_UP_SECONDS):
        while printed.positions[key] < end.position:
            await anyio.sleep(_POLL_SECONDS)


def _suggestions(settings: Settings, url: str, api_key: ApiKey, key: SessionKey) -> str:
    # `make demo` runs the program from a virtual environment that is not on the PATH.
    beside_python = shutil.which("turnlog", path=Path(sys.executable).parent)
    on_path = beside_python in (None, shutil.which("turnlog"))
    program = "turnlog" if on_path else shlex.quote(str(beside_python))
    is_default = settings.directory == Path(".turnlog").resolve()
    folder = "" if is_default else f" --dir {shlex.quote(str(settings.directory))}"
    commands = ("sessions", f"show {key.app} {key.user} {key.session}", "status", "audit verify")
    stream = f"{url}/v1/apps/{key.app}/users/{key.user}/sessions/{key.session}/stream"
    curl = (
        f"curl -N '{api_key.link(stream)}'"
        if api_key.generated
        else f'curl -N -H "Authorization: Bearer $TURNLOG_API_KEY" {stream}'
    )
    console = api_key.link(f"{url}/") if api_key.generated else f"{url}/"
    servers = "" if settings.embedded else ", with the same bus and history"
    lines = [*(f"{program} {each}{folder}" for each in (*commands, "import FILE")), curl]
    return (
        f"\nThe script has ended. Try these in a second terminal{servers}:\n\n"
        + "".join(f"  {line}\n" for line in lines)
        + f"\nWhatever is appended shows here, and runs submitted to the app {APP} are answered.\n"
        + f"The console is at {console}\n"
        + "Press Ctrl-C to stop.\n"
    )
