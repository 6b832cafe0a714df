"""`rebuild`: checking the stored state against the log, and repairing it."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from ..sessions import Difference, Rebuilt
from .failures import ExitCode
from .options import Options, command
from .terminal import counted, json_bytes, one_line, progress_bar, whose

_ABOUT = {"state": "", "artifact": "the artifact ", "run": "the run ", "past": "a past write of "}
_SHOWN_CHARACTERS = 100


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
