"""`replay`: recorded sessions, printed or given to a consumer."""

import dataclasses
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..schema import Timestamp, TurnlogError
from ..schema.record import RawRecord
from ..sessions import Replay
from .consuming import load_consumer
from .options import OnlyApp, OnlySession, OnlyUser, Options, command
from .terminal import counted, note, print_json, printable, progress_bar
from .transcript import Screen, Transcript

if TYPE_CHECKING:
    from ..consumers import Consumer


@command
async def replay(
    options: Options,
    app: OnlyApp = None,
    user: OnlyUser = None,
    session: OnlySession = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From a time such as 2026-06-09T10:13:20Z.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to before a time.")] = None,
    speed: Annotated[
        float | None,
        typer.Option(metavar="X", help="At X times the recorded pace. Default: flat out."),
    ] = None,
    longest_pause: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="With --speed, cut longer pauses short.")
    ] = None,
    to: Annotated[
        Any,
        typer.Option(
            metavar="MODULE:NAME", parser=load_consumer, help="Give them to your consumer instead."
        ),
    ] = None,
) -> None:
    """Send recorded sessions to standard output, or to a consumer."""
    async with options.connect() as log:
        times = {"since": _time(since), "until": _time(until)}
        records = log.replay(app, user, session, speed=speed, longest_pause=longest_pause, **times)
        if to is None:
            await _print_replay(records, json=options.json, labelled=session is None)
            return
        taken = await _hand_over(records, to)
    if options.json:
        print_json({"consumer": to.name, "records": taken})
    else:
        print(f"Gave {counted(taken, 'record')} to {to.name}.")


async def _hand_over(records: Replay, consumer: "Consumer") -> int:
    from ..producers.failures import describe

    async def handle(given: Any) -> None:
        try:
            await consumer.handler(given)
        except Exception as error:
            first = given[0] if consumer.batch else given
            where = f"{'a batch from ' if consumer.batch else ''}seq {first.seq} of {first.key}"
            cause = ": ".join(filter(None, describe(error)))
            raise TurnlogError(f"{consumer.name} failed on {where}. {cause}") from error

    with progress_bar("Replaying") as progress:
        return await records.into(dataclasses.replace(consumer, handler=handle), progress=progress)


async def _print_replay(records: Replay, *, json: bool, labelled: bool) -> None:
    transcript, printed = Transcript(Screen(labelled=labelled)), False
    # On a terminal the records are their own sign of progress.
    bar = nullcontext(lambda *_: None) if sys.stdout.isatty() else progress_bar("Replaying")
    with bar as progress:
        async for page in records.pages():
            if json:
                frames = b"\n".join(raw.frame for raw in page).decode()
                sys.stdout.buffer.write(printable(frames).encode() + b"\n")
            else:
                for record in map(RawRecord.decode, page):
                    transcript.add(record)
                sys.stdout.write(transcript.screen.take())
            sys.stdout.flush()
            printed = True
            progress(records.done, records.total)
    if not printed:
        note("No records match.")


def _time(text: str | None) -> Timestamp | None:
    return None if text is None else Timestamp.parse(text)
