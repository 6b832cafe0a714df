"""The steps of an erasure. History notes each, and any can be taken again after a crash.

    requested ─▶ out of history ─▶ out of redis ─▶ done (the servers' files are clean too)

The audit sink does its part by itself, once the erasure is out of history.
"""

import logging
from contextlib import suppress
from functools import partial
from itertools import compress

import anyio

from ..bus.appends import Guard
from ..bus.backlog import wait_until_applied
from ..bus.erasing import drop_user, erasing_turn, read_held_runs
from ..bus.files import rewrite_files
from ..bus.runs import forget_run
from ..bus.server import together
from ..history import erasures
from ..schema import SessionNotFound, TurnlogError, Unavailable
from ..schema.erasure import Erasure
from ..sessions.client import Client
from ..sessions.lifecycle import end_session
from ..sessions.reader import KEYS_A_PAGE
from ..sessions.reporting import Progress, no_progress

logger = logging.getLogger("turnlog")

_LOOK_SECONDS = 1.0
_LONGEST_PAUSE = 300.0
_MOST_ROUNDS = 20

STEPS = 5
"""History's rows, Redis's keys, Redis's files, history's files, the audit."""


async def keep_finishing_erasures(client: Client) -> None:
    """Until cancelled, finish the erasures whose process has died."""
    pause = _LOOK_SECONDS
    while True:
        is_due = False
        try:
            if is_due := bool(await client.link.history.read(erasures.read_unfinished)):
                await finish_erasures(client)
            pause = _LOOK_SECONDS
        except TurnlogError as error:
            if is_due:
                logger.warning("Could not finish an erasure, and will try again: %s", error)
                # Each try may rewrite the servers' files.
                pause = min(pause * 2, _LONGEST_PAUSE)
        await anyio.sleep(pause)


async def finish_erasures(client: Client, on_progress: Progress = no_progress) -> None:
    """Take every erasure on record to its end. Something must be applying their partitions."""
    bus, history = client.link.bus, client.link.history
    async with erasing_turn(bus):
        if not (due := await history.read(erasures.read_unfinished)):
            return
        for erasure in due:
            on_progress(0, STEPS)
            erasure = await _take_out_of_history(client, erasure)
            on_progress(1, STEPS)
            if erasure.stage == "out of history":
                await _take_out_of_redis(client, erasure)
        on_progress(2, STEPS)
        remains = {each: await rewrite_files(bus, each) for each in {e.partition for e in due}}
        on_progress(3, STEPS)
        in_history = [left] if (left := await history.scrub()) else []
        for erasure in due:
            left = remains[erasure.partition] + in_history
            await history.write(partial(erasures.mark_done, erasure=erasure, remains=left))


async def _take_out_of_history(client: Client, erasure: Erasure) -> Erasure:
    for _ in range(_MOST_ROUNDS):
        if erasure.stage != "requested":
            return erasure
        await _delete_sessions(client, erasure)
        await wait_until_applied(client.link.bus, [erasure.partition])
        erasure = await client.link.history.write(partial(erasures.remove_user, erasure=erasure))
    raise Unavailable(f"Something keeps making sessions for {erasure.app}/{erasure.user}. Stop it.")


async def _delete_sessions(client: Client, erasure: Erasure) -> None:
    """Delete them as any client would, so that their viewers, writers and runs are told."""
    reader, history, after = client.reader, client.link.history, None
    while keys := await reader.keys((erasure.app, erasure.user), after, KEYS_A_PAGE):
        snapshots = await reader.snapshots(keys, with_state=False)
        heads = {s.key: h for s in snapshots for h in (s.head, s.unfinished) if h.incarnation}
        # Another process may have finished the erasure, and these be of a user who came back.
        now = await history.read(partial(erasures.read_erasure, id=erasure.id))
        if now.stage != "requested":
            return
        if heads:
            deleted = await together(
                end_session(client, key, Guard(incarnation=head.incarnation))
                for key, head in heads.items()
            )
            # Counted here, since a purge may take the rows before the erasure does.
            seqs = [head.seq for head in compress(heads.values(), deleted)]
            counts = {"sessions": len(seqs), "events": sum(seqs)}
            await history.write(partial(erasures.count_erased, erasure=erasure, **counts))
        after = keys[-1]


async def _take_out_of_redis(client: Client, erasure: Erasure) -> None:
    bus = client.link.bus
    for run in await read_held_runs(bus, erasure.app, erasure.user):
        with suppress(SessionNotFound):
            if (await client.reader.runs(run.session, run.id)).runs.get(run.id):
                continue
        await forget_run(bus, run)
    await drop_user(bus, erasure.app, erasure.user)
    await client.link.history.write(partial(erasures.mark_out_of_redis, erasure=erasure))
