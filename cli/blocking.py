"""Long work that blocks, run so that it shows its progress and Ctrl-C can stop it."""

from collections.abc import Callable
from typing import TypeVar

import anyio.from_thread
import anyio.to_thread

from ..sessions.reporting import Progress
from .terminal import progress_bar

T = TypeVar("T")


async def with_progress(description: str, work: Callable[[Progress], T]) -> T:
    """Run `work` on a thread. It is given a function to call with how much is done, and of what."""
    with progress_bar(description) as progress:

        def on_progress(done: int, total: int) -> None:
            anyio.from_thread.check_cancelled()
            progress(done, total)

        return await anyio.to_thread.run_sync(work, on_progress)
