"""A point in a session, as the user names it."""

import re
from typing import Annotated

import typer

from ..schema import InvalidInput, Timestamp

POINT = "a seq, or a time such as 2026-06-09T10:13:20Z."

AtOption = Annotated[str | None, typer.Option(metavar="SEQ|TIME", help=f"As it was at {POINT}")]


def point(text: str | None) -> int | Timestamp | None:
    if text is None:
        return None
    try:
        return int(text) if re.fullmatch("-?[0-9]{1,30}", text) else Timestamp.parse(text)
    except InvalidInput as error:
        # Its own advice is to give Unix seconds, which would be taken for a seq.
        raise InvalidInput(f"{text!r:.60} is no point in a session. Give {POINT}") from error
