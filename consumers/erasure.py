"""Asking for an erasure, and listing those on record. `erasure_steps.py` has the steps."""

import time
from functools import partial

import anyio
import msgspec

from ..bus.keys import partition_of
from ..history import erasures as records
from ..history.positions import AUDIT_CONSUMER
from ..schema import Unavailable
from ..schema.erasure import Erasure
from ..schema.key import check_id
from ..sessions import Log
from ..sessions.reporting import Progress, no_progress
from .erasure_steps import STEPS, finish_erasures
from .standing_in import standing_in

AUDIT_WAIT_SECONDS = 120.0

_AUDIT_POLL_SECONDS = 0.1


class ErasureResult(msgspec.Struct, frozen=True):
    erasure: Erasure
    pending: list[str]
    """The audit sinks that have yet to do their part. Each does it when it next runs."""


async def erase(
    log: Log, app: str, user: str, *, on_progress: Progress = no_progress
) -> ErasureResult:
    """Remove a user's sessions and state from Redis, history and the audit, for good.

    It needs no consumer, and gives an audit sink that is at work `AUDIT_WAIT_SECONDS`. Once begun
    it cannot be called off: if this call fails, a session consumer finishes the erasure.
    """
    check_id("app", app)
    check_id("user", user)
    client = await log.connections.client()
    history, partition = client.link.history, partition_of(client.link.bus.partitions, app, user)
    erasure = await history.write(lambda tx: records.request_erasure(tx, app, user, partition))
    try:
        partitions = {each.partition for each in await history.read(records.read_unfinished)}
        await standing_in(client.link, partitions, finish_erasures(client, on_progress))
    except Unavailable as error:
        raise Unavailable(
            f"The erasure is on record but not finished. {error} A session consumer goes on with "
            "it; so does erasing the user again."
        ) from error
    on_progress(4, STEPS)
    deadline = time.monotonic() + AUDIT_WAIT_SECONDS
    while True:
        status = await log.status()
        erasure = await history.read(partial(records.read_erasure, id=erasure.id))
        at_work = status.workers.get(AUDIT_CONSUMER) and AUDIT_CONSUMER not in status.stalls
        if erasure.audited or not at_work or time.monotonic() > deadline:
            has_audit = AUDIT_CONSUMER in status.lag or log.settings.audit.exists()
            return ErasureResult(
                erasure, [AUDIT_CONSUMER] if has_audit and not erasure.audited else []
            )
        await anyio.sleep(_AUDIT_POLL_SECONDS)


async def erasures(log: Log, app: str | None = None, user: str | None = None) -> list[Erasure]:
    """The erasures on record, oldest first: all of them, an app's, or one user's."""
    if user is not None:
        check_id("app", app)
        check_id("user", user)
    found = await (await log.connections.client()).link.history.read(records.read_erasures)
    return [e for e in found if app in (None, e.app) and (user is None or e.is_of(e.app, user))]
