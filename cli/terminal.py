"""Writing to the terminal. Results go to standard output, and all else to standard error."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import anyio.to_thread
import typer

from ..schema.codec import encode

# Control characters but tab and newline, and those that break a line or reverse its direction.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with each character that a terminal would obey spelled out, as in `\\u001b`."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str, limit: int | None = None) -> str:
    """As `printable`, with newlines and tabs spelled out too, and cut after `limit` characters."""
    if limit is not None and len(text) > limit:
        text = f"{text[:limit]}…"
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def styled(text: str, **style: Any) -> str:
    """Colour text that is already printable, if standard output is a terminal that wants it."""
    return typer.style(text, **style) if text and style and _wants_colour() else text


@cache
def _wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.getenv("TERM") != "dumb"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def whose(*ids: str | None) -> str:
    """An app, a user or a session, by as many ids as it has: `shop/ann`."""
    return one_line("/".join(filter(None, ids)))


def json_bytes(value: object) -> bytes:
    """JSON on one line, in UTF-8 whatever the locale, with nothing for a terminal to obey."""
    return printable(encode(value).decode()).encode()


def print_json(value: object) -> None:
    sys.stdout.buffer.write(json_bytes(value) + b"\n")
    sys.stdout.buffer.flush()


def print_fields(fields: dict[str, str]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"  {styled(one_line(name).ljust(width), dim=True)}  {one_line(value)}", flush=True)


async def write_live(text: str, *, encoding: str | None = None) -> None:
    """Write from a thread, unbuffered: a reader that stalls must not hold up the event loop."""
    data = memoryview(text.encode(encoding or sys.stdout.encoding, "replace"))
    while data:
        written = await anyio.to_thread.run_sync(
            os.write, sys.stdout.fileno(), data, abandon_on_cancel=True
        )
        data = data[written:]


def note(message: str) -> None:
    """Tell the user something that is no result. A terminal that has gone is no error."""
    with suppress(OSError):
        print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """Show a bar for the length of the block, if standard error is a terminal.

    Call what it yields with how much is done, and of how much if that is known.
    """
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(one_line(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
