"""Ends the runs whose workers have died, so that their viewers and sessions can go on."""

import logging
import math
import time

import anyio

from ..bus.runs import RunKey, forget_run, renew_runs
from ..schema import SessionNotFound, TurnlogError
from ..sessions.client import Client

logger = logging.getLogger("turnlog")

_LOOK_SECONDS = 1.0
_STALL_SECONDS = 2.5


async def reap_runs(client: Client) -> None:
    """Run until cancelled. Any number may run: the append that ends a run lets only one through."""
    answered, steady_since = -math.inf, math.inf
    while True:
        await anyio.sleep(_LOOK_SECONDS)
        try:
            _, expired = await renew_runs(client.link.bus, ())
        except TurnlogError as error:
            logger.debug("Could not look for abandoned runs: %s", error)
            continue
        before, answered = answered, time.monotonic()
        if answered - before > _STALL_SECONDS:
            steady_since = answered
        # While Redis did not answer, no worker could renew a lease. They get time to do so.
        if answered - steady_since < _STALL_SECONDS:
            continue
        async with anyio.create_task_group() as tasks:
            for run in expired:
                tasks.start_soon(_reap, client, run)


async def _reap(client: Client, run: RunKey) -> None:
    try:
        try:
            ended = await client.runs.finish(*run, "interrupted", "Its worker stopped answering.")
        except SessionNotFound:
            ended = None
        if not ended:
            await forget_run(client.link.bus, run)
    except TurnlogError as error:
        logger.warning("Could not end the abandoned run %r, and will try again: %s", run.id, error)
