"""`import` and `export`: sessions from files and google-adk stores, and to files."""

import os
import sys
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
import typer

from ..producers.importing import (
    FileImport,
    Imported,
    StoreImport,
    import_files,
    import_store,
    is_store,
)
from ..schema import InvalidInput, SessionKey
from ..schema.urls import without_secrets
from ..sessions import export_session
from .failures import ExitCode
from .options import App, Options, SessionId, User, command
from .terminal import counted, note, one_line, print_json, printable, progress_bar

_Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Files of one session each (- is standard input), or google-adk stores.",
    ),
]
_OtherApp = Annotated[
    str | None,
    typer.Option(
        metavar="ID", help="Default: the file's, else 'imported'. Of a store: only this app."
    ),
]
_OtherUser = Annotated[
    str | None,
    typer.Option(
        metavar="ID", help="Default: the file's, else 'user'. Of a store: only this user."
    ),
]
_OtherSession = Annotated[
    str | None, typer.Option(metavar="ID", help="Default: the file's, else the file's name.")
]
_Format = Annotated[
    Literal["adk", "adk-rust"] | None,
    typer.Option(help="adk: a session that google-adk loads. adk-rust: its events, one a line."),
]


@command
async def import_(
    options: Options,
    sources: _Sources,
    app: _OtherApp = None,
    user: _OtherUser = None,
    session: _OtherSession = None,
) -> None:
    """Import session exports, JSONL or a whole google-adk store. A second run adds nothing."""
    are_stores = list(map(is_store, sources))
    if not any(are_stores):
        await _import_files(options, sources, app, user, session)
    elif not all(are_stores):
        file = without_secrets(sources[are_stores.index(False)])
        raise InvalidInput(f"{file} is no store. Import files and stores in separate commands.")
    elif session is not None:
        raise InvalidInput("--session is for files. Narrow a store with --app and --user.")
    else:
        await _import_stores(options, sources, app, user)


@command
async def export(
    options: Options, app: App, user: User, session: SessionId, format: _Format = None
) -> None:
    """Write a session to standard output, by default as one event a line."""
    is_terminal = sys.stdout.isatty()
    async with options.connect() as log:
        async for piece in export_session(log, SessionKey(app, user, session), format=format):
            sys.stdout.buffer.write(printable(piece.decode()).encode() if is_terminal else piece)
    sys.stdout.buffer.flush()


async def _import_stores(
    options: Options, urls: list[str], app: str | None, user: str | None
) -> None:
    results: list[StoreImport] = []
    async with options.connect() as log:
        for url in urls:
            with progress_bar("Importing") as progress:
                result = await import_store(
                    log,
                    url,
                    app=app,
                    user=user,
                    progress=progress,
                    warn=lambda text: note(one_line(text)),
                )
            results.append(result)
            if not options.json:
                print(one_line(_store_report(result)), flush=True)
    if options.json:
        print_json(results)
    if any(result.failed for result in results):
        raise typer.Exit(ExitCode.BAD_INPUT)


async def _import_files(
    options: Options, files: list[str], app: str | None, user: str | None, session: str | None
) -> None:
    async with options.connect() as log:
        with progress_bar("Importing") as progress:
            results = await import_files(
                log, files, app=app, user=user, session=session, progress=progress
            )
    if options.json:
        print_json([_as_json(result) for result in results])
    else:
        print(*_report(results), sep="\n", flush=True)
    failures = [result for result in results if result.error]
    for failure in failures:
        note(one_line(f"{failure.file}: {failure.error}"))
    if failures:
        raise typer.Exit(ExitCode.BAD_INPUT)


def _store_report(result: StoreImport) -> str:
    counts = [f"{counted(result.added, 'event')} added"]
    if result.present:
        counts.append(f"{result.present:,} there already")
    if result.failed:
        counts.append(counted(result.failed, "failure"))
    sessions = f"{counted(result.sessions, 'session')} ({result.created:,} new)"
    return f"{result.store}: {sessions}, {', '.join(counts)}."


def _as_json(result: FileImport) -> dict[str, object]:
    file = os.fsencode(result.file).decode(errors="replace")
    if not result.imported:
        return {"file": file, "error": result.error}
    outcome = msgspec.structs.asdict(result.imported)
    return {"file": file, **outcome, "defaults": result.defaults}


def _report(results: list[FileImport]) -> Iterator[str]:
    for result in results:
        if imported := result.imported:
            yield one_line(f"{result.file}: {imported.key}: {_counts(imported)}")
            yield from (one_line(f"  {remark}") for remark in _remarks(imported, result.defaults))
    done = [result.imported for result in results if result.imported]
    added = counted(sum(each.added for each in done), "event")
    failed = (
        f"; {counted(len(results) - len(done), 'file')} failed" if len(done) < len(results) else ""
    )
    yield f"Added {added} from {counted(len(done), 'file')}{failed}."


def _counts(imported: Imported) -> str:
    counts = [f"{counted(imported.added, 'event')} added"]
    if imported.present:
        counts.append(f"{imported.present:,} there already")
    if imported.repeats:
        counts.append(f"{counted(imported.repeats, 'repeat')} left out")
    if imported.chunks:
        counts.append(f"{counted(imported.chunks, 'chunk')} not stored as events")
    return ", ".join(counts)


def _remarks(imported: Imported, defaults: dict[str, str]) -> Iterator[str]:
    if defaults:
        used = ", ".join(f"{role} {id!r}" for role, id in defaults.items())
        yield f"Not named in the file, so by default: {used}."
    if imported.renamed_from:
        yield f"The id has a suffix, because {imported.renamed_from!r} holds a different recording."
    if keys := imported.corrected_keys:
        yield f"One more event gives these keys the values of the file's state: {', '.join(keys)}."
    if keys := imported.kept_keys:
        yield f"The log keeps its own values of {', '.join(keys)}."
    if keys := imported.unlisted_keys:
        yield f"Set by its events and kept, though the file's state lacks them: {', '.join(keys)}."
