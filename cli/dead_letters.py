"""`dead-letters`."""

from functools import partial
from typing import Annotated, Any, Literal

import msgspec
import typer

from ..schema import InvalidInput, Timestamp
from .options import Options, command
from .terminal import counted, note, one_line, print_json
from .transcript import local_time

_SHOWN_CHARACTERS = 200


@command
async def dead_letters(
    options: Options,
    action: Annotated[Literal["list", "retry", "drop"], typer.Argument()] = "list",
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID|CONSUMER...", help="Dead letters, or consumers for all theirs."),
    ] = None,
    rest: Annotated[
        bool, typer.Option("--rest", help="For drop: also skip what waits behind the record.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most N, oldest first.")] = 100,
) -> None:
    """List, retry or drop the records that consumers have parked, and unreadable entries."""
    from ..consumers import drop_dead_letters, retry_dead_letters

    targets = targets or []
    if rest and action != "drop":
        raise InvalidInput("--rest goes with `dead-letters drop`.")
    if action == "list":
        await _list(options, targets, limit)
        return
    if not targets:
        raise InvalidInput(f"Say what to {action}: ids from `turnlog dead-letters`, or a consumer.")
    async with options.connect() as log:
        change = retry_dead_letters if action == "retry" else partial(drop_dead_letters, rest=rest)
        count = await change(log, *targets)
    if options.json:
        print_json({"count": count})
    else:
        letters = counted(count, "dead letter")
        print(f"Dropped {letters}." if action == "drop" else f"Queued {letters} for a retry.")


async def _list(options: Options, consumers: list[str], limit: int) -> None:
    from ..consumers.dead_letters import id_of, list_parked

    async with options.connect() as log:
        letters: list[dict[str, Any]] = [
            msgspec.structs.asdict(parked)
            for consumer in set(consumers) or [None]
            for parked in await list_parked(log, consumer, limit=limit)
        ]
        if not consumers or "session" in consumers:
            for letter in await log.dead_letters(limit=limit):
                data = letter.data.decode(errors="backslashreplace")
                letters.append({"id": id_of(letter), **letter._asdict(), "data": data})
    letters = sorted(letters, key=lambda letter: str(letter["found"]))[:limit]
    if options.json:
        print_json(letters)
        return
    for letter in letters:
        print("\n  ".join(map(one_line, _describe(letter))))
    if not letters:
        note("No dead letters.")
    elif len(letters) == limit:
        note(f"These are the oldest {limit:,}. Raise --limit to see any more.")


def _describe(letter: dict[str, Any]) -> list[str]:
    found = local_time(Timestamp.of(letter["found"]))
    if "data" in letter:
        what, more = "an unreadable entry", one_line(letter["data"], _SHOWN_CHARACTERS)
    else:
        what = f"seq {letter['seq']} of {letter['key']}"
        more = (
            f"{counted(letter['failures'], 'failure')}, {counted(letter['events_behind'], 'event')}"
            f" waiting behind it, next attempt at {local_time(letter['retry_at'])}"
        )
    return [f"{letter['id']}  {what}, since {found}", letter["reason"], more]
