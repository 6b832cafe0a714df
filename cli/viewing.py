"""`sessions` and `show`. Both print a page at a time, so their memory is flat."""

import sys
from collections.abc import AsyncIterable, AsyncIterator
from typing import Annotated

import typer

from ..schema import ForkPoint, Record, Run, SessionKey
from ..sessions import Log, Session, SessionInfo
from .options import App, OnlyApp, OnlyUser, Options, SessionId, User, command
from .points import AtOption, point
from .terminal import counted, json_bytes, note, one_line, styled, whose
from .transcript import Screen, Transcript, assignment, local_time, of_run

_SESSIONS_A_PAGE = 500
_WIDEST_COLUMN = 64
_HEADINGS = ("APP", "USER", "SESSION", "EVENTS", "UPDATED")


@command
async def sessions(options: Options, app: OnlyApp = None, user: OnlyUser = None) -> None:
    """List the sessions: all, an app's or a user's."""
    async with options.connect() as log:
        pages = _pages(log, app, user)
        if options.json:
            await _write_array(_summary(info) async for page in pages for info in page)
            sys.stdout.buffer.write(b"\n")
        else:
            await _print_table(pages, whose(app, user))


@command
async def show(
    options: Options,
    app: App,
    user: User,
    session: SessionId,
    last: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Only the last N events.")
    ] = None,
    at: AtOption = None,
) -> None:
    """Print a session's conversation and state."""
    async with options.connect() as log:
        head = await log.get(SessionKey(app, user, session), at=point(at), num_recent_events=0)
        first = 0 if last is None or last >= head.seq else head.seq - last + 1
        # The limit leaves out what was appended after the state was read.
        records = log.records(head.key, first_seq=first, limit=head.seq + 1 - first)
        runs = await log.open_runs(head.key) if at is None else []
        if options.json:
            await _write_session(head, await log.forked_from(head.key), runs, records)
        else:
            await _print_session(head, runs, records, left_out=max(first - 1, 0))


async def _pages(log: Log, app: str | None, user: str | None) -> AsyncIterator[list[SessionInfo]]:
    after = None
    while page := await log.list(app, user, after=after, limit=_SESSIONS_A_PAGE, with_state=False):
        yield page
        after = page[-1].key


def _summary(info: SessionInfo) -> dict[str, object]:
    return {"key": info.key, "seq": info.seq, "updated": info.updated}


async def _print_table(pages: AsyncIterable[list[SessionInfo]], owner: str) -> None:
    layout = ""
    async for page in pages:
        rows = [
            (*map(one_line, (i.key.app, i.key.user, i.key.session)), i.seq, local_time(i.updated))
            for i in page
        ]
        if not layout:
            columns = list(zip(_HEADINGS, *rows, strict=True))[:3]
            widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in columns]
            layout = "".join(f"{{:{width}}}  " for width in widths) + "{:>6}  {}"
            print(styled(layout.format(*_HEADINGS), bold=True))
        print("\n".join(layout.format(*row) for row in rows))
    if not layout and owner:
        note(f"No sessions of {owner}. `turnlog sessions` lists those that exist.")
    elif not layout:
        note("No sessions. `turnlog import FILE` brings recorded ones in.")


async def _write_array(items: AsyncIterable[object]) -> None:
    write, separator = sys.stdout.buffer.write, b""
    write(b"[")
    async for item in items:
        write(separator + json_bytes(item))
        separator = b","
    write(b"]")


async def _write_session(
    head: Session, origin: ForkPoint | None, runs: list[Run], records: AsyncIterable[Record]
) -> None:
    fields = {"key": head.key, "seq": head.seq, "state": head.state, "artifacts": head.artifacts}
    fields |= {"forked_from": origin, "open_runs": runs}
    sys.stdout.buffer.write(json_bytes(fields).removesuffix(b"}") + b',"events":')
    await _write_array(record.whole_event() async for record in records if record.event)
    sys.stdout.buffer.write(b"}\n")


async def _print_session(
    head: Session, runs: list[Run], records: AsyncIterable[Record], *, left_out: int
) -> None:
    about = counted(head.seq, "event") + (f", the first {left_out:,} left out" if left_out else "")
    print(f"{styled(one_line(str(head.key)), bold=True)}  {about}")
    transcript = Transcript(Screen(labelled=False))
    async for record in records:
        transcript.add(record)
        sys.stdout.write(transcript.screen.take())
    sections = {
        "Open runs": [of_run(run).text for run in runs],
        "Calls waiting for a result": transcript.open_calls(head.key),
        "State": [assignment(key, value) for key, value in sorted(head.state.items())],
        "Artifacts": [f"{one_line(name)}, version {n}" for name, n in head.artifacts.items()],
    }
    for title, lines in sections.items():
        if lines:
            print(f"\n{styled(title, bold=True, underline=True)}", *lines, sep="\n  ")
