"""What all commands share: their options, their event loop and their way of failing.

    @command
    async def count(options: Options, app: App) -> None:
        async with options.connect() as log:
            print_json(len(await log.list(app)))

A command fails by raising a `TurnlogError`. It prints, and shows progress, through `terminal`.
"""

import functools
import inspect
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Concatenate

import anyio
import typer

from ..sessions import Log, Settings
from .failures import reporting_failures
from .logs import start_logging

App = Annotated[str, typer.Argument(metavar="APP", help="The app's id.")]
User = Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]
SessionId = Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")]
OnlyApp = Annotated[str | None, typer.Argument(metavar="APP", help="Only this app's sessions.")]
OnlyUser = Annotated[str | None, typer.Argument(metavar="USER", help="Only this user's.")]
OnlySession = Annotated[str | None, typer.Argument(metavar="SESSION", help="Only this session.")]

_Bus = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The Redis to use. Default: TURNLOG_BUS, else embedded."),
]
_History = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The database. Default: TURNLOG_HISTORY, else embedded."),
]
_Directory = Annotated[
    str | None,
    typer.Option(
        "--dir", metavar="PATH", help="The data folder. Default: TURNLOG_DIR, else .turnlog."
    ),
]
_Json = Annotated[bool, typer.Option("--json", help="Print only JSON, for programs.")]


@dataclass(frozen=True)
class Options:
    """The options that every command takes."""

    settings: Settings
    json: bool

    def connect(self) -> Log:
        return Log(self.settings)


def command(function: Callable[Concatenate[Options, ...], Awaitable[None]]) -> Callable[..., None]:
    """Make a typer function of an async one. The shared options replace its first parameter."""

    def run(
        *,
        bus: _Bus = None,
        history: _History = None,
        directory: _Directory = None,
        json: _Json = False,
        **own: Any,
    ) -> None:
        with reporting_failures():
            start_logging()
            options = Options(Settings(bus, history, directory=directory), json)
            anyio.run(
                functools.partial(function, options, **own),
                backend_options={"use_uvloop": sys.platform != "win32"},
            )

    _, *own = inspect.signature(function, eval_str=True).parameters.values()
    *shared, _ = inspect.signature(run).parameters.values()
    functools.update_wrapper(run, function)
    # Typer builds the command line from these two.
    run.__signature__ = inspect.Signature([*own, *shared])  # pyright: ignore[reportFunctionMemberAccess]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return run
