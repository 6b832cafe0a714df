"""The commands that go back in time: `blame`, `fork`, `rewind`, `replay` and `rebuild`."""

import dataclasses
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..schema import InvalidInput, Origin, SessionKey, Timestamp, TurnlogError
from ..schema.record import RawRecord
from ..sessions import Difference, Rebuilt, Replay
from .consuming import load_consumer
from .failures import ExitCode
from .options import App, OnlyApp, OnlyUser, Options, SessionId, User, command
from .terminal import (
    counted,
    json_bytes,
    note,
    one_line,
    print_json,
    printable,
    progress_bar,
    styled,
    whose,
)
from .transcript import Screen, Transcript, assignment, local_time

if TYPE_CHECKING:
    from ..consumers import Consumer

commands = typer.Typer()

_ABOUT = {"state": "", "artifact": "the artifact ", "run": "the run ", "past": "a past write of "}
_SHOWN_CHARACTERS = 100
_POINT = "a seq, or a time such as 2026-06-09T10:13:20Z."

AtOption = Annotated[str | None, typer.Option(metavar="SEQ|TIME", help=f"As it was at {_POINT}")]


def point(text: str | None) -> int | Timestamp | None:
    """A seq or a time, as the user wrote it."""
    if text is None:
        return None
    try:
        return int(text) if re.fullmatch("-?[0-9]{1,30}", text) else Timestamp.parse(text)
    except InvalidInput as error:
        # Its own advice is to give Unix seconds, which would be taken for a seq.
        raise InvalidInput(f"{text!r:.60} is no point in a session. Give {_POINT}") from error


def _time(text: str | None) -> Timestamp | None:
    return None if text is None else Timestamp.parse(text)


@commands.command()
@command
async def blame(
    options: Options, app: App, user: User, session: SessionId, at: AtOption = None
) -> None:
    """Say which event, author and invocation wrote each key of a session's state."""
    key = SessionKey(app, user, session)
    async with options.connect() as log:
        origins = await log.blame(key, at=point(at))
        if options.json:
            print_json(origins)
            return
        state = (await log.get(key, at=point(at), num_recent_events=0)).state
    for name, origin in origins.items():
        if name in state:
            print(f"{assignment(name, state[name])}\n  {styled(_whence(origin, key), dim=True)}")
    if not origins:
        note("The state is empty.")


def _whence(origin: Origin, key: SessionKey) -> str:
    if not origin.timestamp:
        return "by a user who has been erased"
    words = [f"event {origin.seq}" if origin.seq else "at the creation"]
    if (origin.user, origin.session) != (key.user, key.session):
        words.append(f"of {SessionKey(key.app, origin.user, origin.session)}")
    if origin.author:
        words.append(f"by {origin.author}")
    if origin.invocation_id:
        words.append(f"in the invocation {origin.invocation_id}")
    return one_line(f"{' '.join(words)}, {local_time(origin.timestamp)}")


@commands.command()
@command
async def fork(
    options: Options,
    app: App,
    user: User,
    session: SessionId,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new session's id.")],
    at: AtOption = None,
) -> None:
    """Copy a session, or its start, to a new one of the same user."""
    key = SessionKey(app, user, session)
    async with options.connect() as log:
        with progress_bar("Forking") as progress:
            made = await log.fork(key, new, at=point(at), num_recent_events=0, progress=progress)
        origin = await log.forked_from(made.key)
    if options.json:
        print_json({"key": made.key, "seq": made.seq, "forked_from": origin})
    else:
        print(one_line(f"Forked {key} to {made.key}, with {counted(made.seq, 'event')}."))


@commands.command()
@command
async def rewind(
    options: Options,
    app: App,
    user: User,
    session: SessionId,
    to: Annotated[
        str | None, typer.Option(metavar="SEQ|TIME", help=f"Undo all after {_POINT}")
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="INVOCATION", help="Undo it, and all after it.")
    ] = None,
) -> None:
    """Undo a session's last invocations, by one more event."""
    key = SessionKey(app, user, session)
    async with options.connect() as log:
        record = await log.rewind(key, to=point(to), before=before)
    if options.json:
        print_json({"key": key, "seq": record.seq, "event": record.event})
    else:
        transcript = Transcript(Screen(labelled=False))
        transcript.add(record)
        print(one_line(f"Rewound {key}."), transcript.screen.take(), sep="\n", end="")


@commands.command()
@command
async def replay(
    options: Options,
    app: OnlyApp = None,
    user: OnlyUser = None,
    session: Annotated[
        str | None, typer.Argument(metavar="SESSION", help="Only this session.")
    ] = None,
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


@commands.command()
@command
async def rebuild(
    options: Options,
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing, and exit with 1 on a difference.")
    ] = False,
) -> None:
    """Fold all history, and repair the stored state where it differs."""
    async with options.connect() as log:
        found = _json_lister() if options.json else lambda each: print(_describe(each))
        with progress_bar("Checking" if check else "Rebuilding") as progress:
            result = await log.rebuild(check=check, found=found, progress=progress)
    if options.json:
        counts = {name: count for name, count in vars(result).items() if name != "differences"}
        sys.stdout.buffer.write(b"]," + json_bytes(counts)[1:] + b"\n")
    else:
        print(_summary(result, check=check))
    sys.stdout.flush()
    if result.found > result.repaired:
        raise typer.Exit(ExitCode.FAILED)


def _json_lister() -> Callable[[Difference], None]:
    """Opens a document, and lists differences in it as they come: there may be millions."""
    write, separator = sys.stdout.buffer.write, b""
    write(b'{"differences":[')

    def add(difference: Difference) -> None:
        nonlocal separator
        write(separator + json_bytes(difference))
        separator = b","

    return add


def _describe(found: Difference) -> str:
    where = whose(found.app, found.user, found.session)
    stored, expected = (
        one_line(text or "nothing", _SHOWN_CHARACTERS) for text in (found.stored, found.expected)
    )
    if found.about == "log":
        return f"{where}: history has lost {expected}. Restore it from a backup."
    what = _ABOUT[found.about]
    if found.stored == found.expected:
        return f"{where}: {what}{one_line(found.key)} is not marked with the record that wrote it"
    return f"{where}: {what}{one_line(found.key)} is stored as {stored}; the log says {expected}"


def _summary(result: Rebuilt, *, check: bool) -> str:
    folded = f"Folded {counted(result.events, 'event')} of {counted(result.sessions, 'session')}"
    if not result.found:
        return f"{folded}. The stored state agrees."
    outcome = "`turnlog rebuild` repairs state" if check else f"Repaired {result.repaired:,}"
    return f"{folded}, and found {counted(result.found, 'difference')}. {outcome}."
