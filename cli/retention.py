"""The commands that remove data: `erase`, `erasures` and `prune`."""

import re
from datetime import timedelta
from typing import Annotated

import msgspec
import typer

from ..schema import InvalidInput
from ..schema.erasure import Erasure
from ..schema.key import check_id
from .confirming import Yes, confirm
from .options import App, OnlyApp, OnlyUser, Options, User, command
from .terminal import counted, note, one_line, print_json, progress_bar

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@command
async def erase(options: Options, app: App, user: User, yes: Yes = False) -> None:
    """Remove a user's sessions and state from Redis, history and the audit, for good."""
    from .. import consumers

    check_id("app", app)
    check_id("user", user)
    async with options.connect() as log:
        if not yes:
            sessions = counted(len(await log.list(app, user, with_state=False)), "session")
            await confirm(f"This erases {app}/{user}, with {sessions}, and cannot be undone.")
        with progress_bar("Erasing") as progress:
            result = await consumers.erase(log, app, user, on_progress=progress)
    erasure = result.erasure
    if options.json:
        print_json({**_public(erasure), "pending": result.pending})
        return
    if erasure.sessions:
        print(one_line(f"Erased {app}/{user}: {_amount(erasure)}."))
    else:
        print(
            one_line(
                f"Erased {app}/{user}, who had no session. If you expected some, check the ids."
            )
        )
    print(f"The erasure is on record as {erasure.id}.")
    for sink in result.pending:
        print(f"The sink `{sink}` has yet to do its part, and does it when it next runs.")
    for name in erasure.untold:
        print(f"The consumer `{name}` has yet to be told. The user's ids are kept until it is.")
    for remainder in erasure.remains:
        print(one_line(f"Left to you: {remainder}"))


@command
async def erasures(
    options: Options,
    app: Annotated[str | None, typer.Argument(metavar="APP", help="Only this app's.")] = None,
    user: OnlyUser = None,
) -> None:
    """List the erasures on record. They do not name their users, but can be found by them."""
    from .. import consumers

    async with options.connect() as log:
        found = await consumers.erasures(log, app, user)
    if options.json:
        print_json(list(map(_public, found)))
        return
    for each in found:
        stage = each.stage if each.audited else f"{each.stage}, not in the audit"
        stage += f", not told to {', '.join(each.untold)}" if each.untold else ""
        print(one_line(f"{each.requested_at}  {each.id}  {each.app}  {_amount(each)}  {stage}"))
    if not found:
        note("No erasures.")


def _public(erasure: Erasure) -> dict[str, object]:
    fields = msgspec.structs.asdict(erasure)
    return {name: fields[name] for name in fields if name not in ("user", "partition", "position")}


def _amount(erasure: Erasure) -> str:
    return f"{counted(erasure.sessions, 'session')}, {counted(erasure.events, 'event')}"


@command
async def prune(
    options: Options,
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="How long idle: 90s, 15m, 12h, 30d or 8w.")
    ],
    app: OnlyApp = None,
    user: OnlyUser = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """Delete the sessions that have been idle for a time and have no open run."""
    from .. import consumers

    age, count = _parse_age(older_than), 0
    async with options.connect() as log:
        async for pruned in consumers.prune(log, age, app=app, user=user, dry_run=dry_run):
            count += 1
            if options.json:
                print_json({"key": pruned.key, "last_active": pruned.last_active.text})
            else:
                print(one_line(f"{pruned.last_active.text}  {pruned.key}"), flush=True)
    if not options.json:
        print(f"{'Would delete' if dry_run else 'Deleted'} {counted(count, 'session')}.")


def _parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]{1,9})?) ?([smhdw])", text.strip())
    if not (match and (age := timedelta(**{_UNITS[match[2]]: float(match[1])}))):
        raise InvalidInput(
            f"{text!r:.40} is not an age. Give a number above zero and one of the units "
            "s, m (minutes), h, d and w, as in 30d."
        )
    return age
