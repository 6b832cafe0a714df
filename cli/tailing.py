"""`tail`: records as they are appended."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import anyio
import typer

from ..schema import SessionKey, SessionNotFound
from ..schema.record import RawRecord
from ..sessions import Feed, Log
from .lifetime import until_signalled
from .options import OnlyApp, OnlySession, OnlyUser, Options, command
from .terminal import note, one_line, printable, whose, write_live
from .transcript import Screen, Transcript

_TICK_SECONDS = 0.25


@command
async def tail(
    options: Options,
    app: OnlyApp = None,
    user: OnlyUser = None,
    session: OnlySession = None,
    last: Annotated[
        int, typer.Option(min=0, metavar="N", help="Of one session, begin with the last N events.")
    ] = 50,
) -> None:
    """Print records as they are appended, until Ctrl-C."""
    async with until_signalled(), options.connect() as log:
        if app is not None and user is not None and session is not None:
            key = SessionKey(app, user, session)
            async with log.follow(key, after=await _starting_point(log, key, last)) as feed:
                await print_feed(feed, json=options.json, labelled=False)
        else:
            async with log.watch(app, user) as feed:
                narrowed = f" of {whose(app, user)}" if app else ""
                note(f"Watching all sessions{narrowed}. Press Ctrl-C to stop.")
                await print_feed(feed, json=options.json, labelled=True)


async def print_feed(
    feed: Feed,
    *,
    json: bool,
    labelled: bool,
    on_printed: Callable[[list[RawRecord]], object] = lambda batch: None,
) -> None:
    """Print a feed until it ends: as a conversation, or with `json` one frame a line."""
    transcript = Transcript(Screen(labelled=labelled))

    async def print_batch(batch: list[RawRecord]) -> None:
        if json:
            frames = "".join(f"{printable(raw.frame.decode())}\n" for raw in batch)
            await write_live(frames, encoding="utf-8")
            return
        for raw in batch:
            transcript.add(raw.decode())
        if not batch:
            transcript.release()
        await write_live(transcript.screen.take())

    async def tick() -> None:
        """Wake the feed now and then, so that the text of a silent stream is shown."""
        while True:
            await anyio.sleep(_TICK_SECONDS)
            feed.nudge()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tick)
        try:
            async for batch in feed.batches:
                await print_batch(batch)
                on_printed(batch)
        finally:
            tasks.cancel_scope.cancel()
            transcript.release(silent_for=0)
            transcript.screen.end_line()
            with anyio.move_on_after(_TICK_SECONDS, shield=True), suppress(OSError):
                await print_batch([])


async def _starting_point(log: Log, key: SessionKey, last: int) -> str | None:
    """The cursor before a session's last events. Waits for the session if there is none."""
    try:
        head = await log.get(key, num_recent_events=0)
    except SessionNotFound:
        await _wait_for(log, key)
        return None
    if head.seq <= last:
        return None
    [record] = [each async for each in log.records(key, first_seq=head.seq - last, limit=1)]
    return record.cursor


async def _wait_for(log: Log, key: SessionKey) -> None:
    async with log.watch(key.app, key.user) as feed:
        note(f"There is no session {one_line(str(key))} yet. Waiting for it; Ctrl-C stops.")
        while True:
            with suppress(SessionNotFound):
                await log.get(key, num_recent_events=0)
                return
            # A reset stands for missed records, and the creation may be among them.
            while (await anext(feed)).kind not in ("created", "reset"):
                pass
