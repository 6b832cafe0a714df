"""`status`, `dead-letters` and `audit verify`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import anyio.from_thread
import anyio.to_thread
import msgspec
import typer

from ..sessions import DeadLetter, Status
from .failures import ExitCode
from .options import Options, command
from .terminal import counted, note, one_line, print_fields, print_json, progress_bar

_SHOWN_CHARACTERS = 200


@command
async def status(
    options: Options,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="CONSUMER", help="Fail unless this consumer is working too."),
    ] = None,
) -> None:
    """Show the servers, their durability and each consumer's lag."""
    async with options.connect() as log:
        found = await log.status()
    required = require or []
    healthy = found.healthy and all(
        found.workers.get(name) and name not in found.stalls for name in required
    )
    if options.json:
        fields = msgspec.structs.asdict(found)
        print_json({"healthy": healthy, **fields, "unserved_apps": found.unserved_apps})
    else:
        print_fields(_describe(found))
        for advice in _advice(found, required):
            print(f"\n{one_line(advice)}", flush=True)
    if not healthy:
        raise typer.Exit(ExitCode.FAILED)


def _describe(status: Status) -> dict[str, str]:
    return {
        "bus": f"{status.bus} (version {status.bus_version}, {status.bus_memory / 1e6:,.1f} MB)",
        "history": status.history,
        "partitions": str(status.partitions),
        "durability": (
            f"an append returns once history has it. Redis is not enough: {status.bus_weakness}"
            if status.bus_weakness
            else "an append returns once Redis has it on disk"
        ),
        **{f"{name} consumer": _describe_consumer(status, name) for name in status.lag},
        "runs": _describe_runs(status),
        "dead letters": f"{status.dead_letters:,}",
    }


def _describe_runs(status: Status) -> str:
    waiting = sum(status.waiting_runs.values())
    workers = counted(len(status.run_workers), "worker")
    return f"{workers}, {status.running_runs:,} running, {waiting:,} waiting for a worker"


def _describe_consumer(status: Status, name: str) -> str:
    workers, lag = status.workers[name], status.lag[name]
    running = counted(workers, "worker") if workers else "not running"
    stalled = ", stalled" if name in status.stalls else ""
    return f"{running}{stalled}, {counted(lag, 'record') + ' behind' if lag else 'up to date'}"


def _advice(status: Status, required: list[str]) -> Iterator[str]:
    for name in dict.fromkeys([*status.workers, *required]):
        if not status.workers.get(name):
            urgent = name == "session" and status.acknowledged_by == "history"
            harm = ", so appends time out" if urgent else ""
            yield f"No {name} consumer is running{harm}. Start one: `turnlog consume {name}`."
    for name, cause in status.stalls.items():
        yield f"The {name} consumer is stalled, and goes on by itself once this is mended: {cause}"
    for app, count in status.waiting_runs.items():
        waiting = f"Runs wait in {counted(count, 'session')} of the app {app}"
        if app in status.unserved_apps:
            yield f"{waiting}, and no worker serves it. Start one: `turnlog worker MODULE:AGENT`."
        else:
            yield f"{waiting}. If that lasts, its workers are full. Start another."
    if status.dead_letters:
        yield "Some entries in Redis could not be read. `turnlog dead-letters` says why."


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


@command
async def verify(
    options: Options,
    folder: Annotated[
        Path | None, typer.Argument(help="Default: `audit` in the data folder.")
    ] = None,
) -> None:
    """Check the audit's hash chain. It needs only the files."""
    from ..consumers import audit

    with progress_bar("Verifying") as progress:

        def on_progress(done: int, total: int) -> None:
            anyio.from_thread.check_cancelled()
            progress(done, total)

        report = await anyio.to_thread.run_sync(
            lambda: audit.verify(folder or options.settings.audit, on_progress=on_progress)
        )
    checked = f"{counted(report.records, 'record')} in {counted(report.files, 'file')}"
    if options.json:
        print_json(report)
    elif report.ok:
        print(f"The audit is whole: {checked}. Its last hash is {report.head}.")
        if report.erased:
            print(f"The content of {counted(report.erased, 'record')} has been erased.")
        if report.skipped:
            print(
                f"It lacks {counted(report.skipped, 'record')} deleted before the sink first ran."
            )
        if not report.end_checked:
            print("The folder has no `head` file, so lines missing at the end would not show.")
    else:
        print(*(one_line(str(problem)) for problem in report.problems), sep="\n")
        print(f"The audit is not whole; {checked} checked. Compare it with a backup.", flush=True)
    if not report.ok:
        raise typer.Exit(ExitCode.FAILED)
