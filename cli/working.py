"""`worker`: an agent that takes queued runs."""

import asyncio
from collections.abc import Coroutine
from typing import Annotated, Any

import typer

from ..producers import Worker
from ..producers.failures import AgentError
from ..producers.loading import load_driver
from ..producers.worker import DEFAULT_CONCURRENCY, DEFAULT_GRACE
from .failures import reporting_failures
from .lifetime import running, until_signalled
from .options import Options, command
from .services import Metrics, stay_up


def _load(target: str) -> object:
    """Runs before the event loop does, since a module may call `asyncio.run` as it is imported."""
    with reporting_failures():
        return load_driver(target)


@command
async def worker(
    options: Options,
    agent: Annotated[
        object,
        typer.Argument(
            parser=_load, metavar="MODULE:AGENT", help="As in shop:agent or agents/shop.py:agent."
        ),
    ],
    app: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Take only this app's runs. Repeat it for more."),
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most runs at once.")
    ] = DEFAULT_CONCURRENCY,
    grace: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long runs may go on after SIGTERM.")
    ] = DEFAULT_GRACE,
    metrics: Metrics = None,
) -> None:
    """Run an agent, turnlog's or google-adk's, on the runs that are submitted."""
    asyncio.get_running_loop().set_task_factory(_task_that_cannot_exit)
    log = options.connect()
    taker = Worker(log, agent, apps=app or (), concurrency=concurrency, grace=grace)
    async with until_signalled(), log, running(taker.run):
        fields = {"worker": taker.id, "apps": ", ".join(app or ["all"])}
        await stay_up(options, log, metrics, "The worker", fields)


def _task_that_cannot_exit(loop: Any, work: Any, **options: Any) -> asyncio.Task[Any]:
    """asyncio stops the whole loop for a `sys.exit` in any task, such as one that runs a tool."""
    task = asyncio.Task(_without_exit(work), loop=loop, **options)
    # A task that is cancelled before its first step never begins `work`.
    task.add_done_callback(lambda _: work.close())
    return task


async def _without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except SystemExit as error:
        raise AgentError(f"The agent raised {error!r}.") from error
