"""The commands that go back in a session: `blame`, `fork` and `rewind`."""

from typing import Annotated

import typer

from ..schema import Origin, SessionKey
from .options import App, Options, SessionId, User, command
from .points import POINT, AtOption, point
from .terminal import counted, note, one_line, print_json, progress_bar, styled
from .transcript import Screen, Transcript, assignment, local_time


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


@command
async def rewind(
    options: Options,
    app: App,
    user: User,
    session: SessionId,
    to: Annotated[
        str | None, typer.Option(metavar="SEQ|TIME", help=f"Undo all after {POINT}")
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
