"""Long-running work: how it starts, and how it stops in order."""

import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskStatus


@asynccontextmanager
async def until_signalled() -> AsyncIterator[None]:
    """End the block quietly on Ctrl-C, SIGTERM or SIGHUP. Further signals are ignored."""
    with anyio.open_signal_receiver(*_stop_signals()) as signals:
        async with anyio.create_task_group() as tasks:

            async def cancel_on_signal() -> None:
                await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(cancel_on_signal)
            yield
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def running(part: Callable[..., Coroutine[Any, Any, object]]) -> AsyncIterator[Any]:
    """Run `part(task_status=...)` beside the block, and yield what it started with.

    Its failure ends the block. It is stopped only after the block has ended, even by a
    cancellation, so nested parts stop one by one, the innermost first.
    """
    scope = anyio.CancelScope()

    async def run(*, task_status: TaskStatus[Any]) -> None:
        with scope:
            await part(task_status=task_status)

    async with anyio.create_task_group() as tasks:
        started = await tasks.start(run)
        scope.shield = True
        try:
            yield started
        finally:
            scope.cancel()


def _stop_signals() -> list[signal.Signals]:
    if sys.platform == "win32":
        return []
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
