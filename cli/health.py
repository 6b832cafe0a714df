"""`status`."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
import typer

from ..history.purging import HOLD_DAYS
from ..sessions import Status
from .failures import ExitCode
from .options import Options, command
from .terminal import counted, one_line, print_fields, print_json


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
        **{f"{name} consumer": describe_consumer(status, name) for name in status.lag},
        "runs": _describe_runs(status),
        "dead letters": f"{status.dead_letters:,}",
    }


def _describe_runs(status: Status) -> str:
    waiting = sum(status.waiting_runs.values())
    workers = counted(len(status.run_workers), "worker")
    return f"{workers}, {status.running_runs:,} running, {waiting:,} waiting for a worker"


def describe_consumer(status: Status, name: str) -> str:
    workers, lag = status.workers[name], status.lag[name]
    running = counted(workers, "worker") if workers else "not running"
    stalled = ", stalled" if name in status.stalls else ""
    behind = f"{counted(lag, 'record')} behind ({status.lag_seconds[name]:,.1f} s)"
    parked = f", {counted(status.parked[name], 'session')} parked" if name in status.parked else ""
    return f"{running}{stalled}, {behind if lag else 'up to date'}{parked}"


def consumer_advice(status: Status, required: list[str]) -> Iterator[str]:
    for name in dict.fromkeys([*status.workers, *required]):
        if status.workers.get(name):
            continue
        if name == "audit" and name in status.workers:
            yield (
                "No audit consumer is running, and deleted sessions are kept for it. Start one: "
                "`turnlog consume audit`. To do without, run `turnlog consumers remove audit`."
            )
        elif name in ("session", "audit"):
            urgent = name == "session" and status.acknowledged_by == "history"
            harm = ", so appends time out" if urgent else ""
            yield f"No {name} consumer is running{harm}. Start one: `turnlog consume {name}`."
        elif name in status.workers:
            yield (
                f"No {name} consumer is running, and deleted sessions are kept for it up to "
                f"{HOLD_DAYS} days. Start it, or run `turnlog consumers remove {name}`."
            )
        else:
            yield f"No {name} consumer has ever run."
    for name, cause in status.stalls.items():
        yield f"The {name} consumer is stalled, and goes on by itself once this is mended: {cause}"
    if status.parked:
        yield "Some sessions wait behind a record that keeps failing. See `turnlog dead-letters`."
    if status.dead_letters > sum(status.parked.values()):
        yield "Some entries in Redis could not be read. `turnlog dead-letters` says why."


def _advice(status: Status, required: list[str]) -> Iterator[str]:
    yield from consumer_advice(status, required)
    for app, count in status.waiting_runs.items():
        waiting = f"Runs wait in {counted(count, 'session')} of the app {app}"
        if app in status.unserved_apps:
            yield f"{waiting}, and no worker serves it. Start one: `turnlog worker MODULE:AGENT`."
        else:
            yield f"{waiting}. If that lasts, its workers are full. Start another."
