"""`token`: a short-lived credential for a browser."""

from typing import Annotated

import typer

from .api_key import require_key
from .options import App, OnlySession, Options, User, command
from .terminal import print_json


@command
async def token(
    options: Options,
    app: App,
    user: User,
    session: OnlySession = None,
    write: Annotated[
        bool, typer.Option("--write", help="Also send messages, and start and cancel runs.")
    ] = False,
    seconds: Annotated[
        int | None,
        typer.Option(metavar="N", help="How long it lasts. Default: 900; at most a day."),
    ] = None,
) -> None:
    """Print a token that lets a browser reach one user's sessions."""
    from ..consumers.tokens import DEFAULT_SECONDS, make_token

    key = require_key(options.settings.directory).secret
    lasting = DEFAULT_SECONDS if seconds is None else seconds
    made = make_token(key, app, user, session, write=write, seconds=lasting)
    if options.json:
        print_json({"token": made})
    else:
        print(made)
