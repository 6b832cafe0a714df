"""`consume` and `dead-letters`."""

from functools import partial
from typing import Annotated, Literal

import anyio.from_thread
import anyio.to_thread
import typer

from ..sessions import DeadLetter
from .lifetime import running, until_signalled
from .options import Options, command
from .services import announce
from .terminal import note, one_line, print_json

commands = typer.Typer()

_SHOWN_CHARACTERS = 200


@commands.command()
@command
async def consume(
    options: Options,
    consumer: Annotated[
        Literal["session", "audit"],
        typer.Argument(help="session keeps history and state; audit writes the audit files."),
    ],
) -> None:
    """Run one consumer alone."""
    from ..consumers import consume_audit, consume_sessions

    role = {"session": consume_sessions, "audit": consume_audit}[consumer]
    async with until_signalled(), options.connect() as log, running(partial(role, log)):
        files = {"audit": str(options.settings.audit)} if consumer == "audit" else {}
        announce(options, f"The {consumer} consumer", files)
        await anyio.sleep_forever()


@commands.command()
@command
async def dead_letters(
    options: Options,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most N, oldest first.")] = 100,
) -> None:
    """List the entries in Redis that could not be read."""
    async with options.connect() as log:
        letters = await log.dead_letters(limit=limit)
    if options.json:
        print_json([{**letter._asdict(), "data": _text(letter)} for letter in letters])
        return
    for letter in letters:
        where = f"partition {letter.partition}, entry {letter.entry}"
        print(one_line(f"{where}, found by the {letter.consumer} consumer at {letter.found}"))
        print(f"  {one_line(letter.reason)}\n  {one_line(_text(letter), _SHOWN_CHARACTERS)}")
    if not letters:
        note("No dead letters.")
    elif len(letters) == limit:
        note(f"These are the oldest {limit:,}. Raise --limit to see any more.")


def _text(letter: DeadLetter) -> str:
    return letter.data.decode(errors="backslashreplace")
