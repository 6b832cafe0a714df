"""AG-UI and the AI SDK's stream on the work of `fanout`, against SSE."""

import asyncio
from contextlib import asynccontextmanager

from turnlog.schema import Event

from . import runs
from .harness import until
from .report import Row
from .viewers import (
    SESSIONS,
    SSE,
    VIEWERS_A_SESSION,
    Kind,
    browser_request,
    highest_rate,
    session_path,
)

_ONE_CHUNK_AN_HOUR = "1 3600"


@asynccontextmanager
async def _open_runs(stage, log, keys):
    """These protocols show runs, so a worker keeps one open in each session."""

    async def start(key):
        run = await log.submit(key, _ONE_CHUNK_AN_HOUR)
        await until(lambda: log.get(key), lambda session: session.seq, timeout=60, every=0.5)
        return key, Event.new(run.invocation_id, author=runs.agent.name, partial=True)

    async with stage.turnlog("worker", f"{runs.__name__}:agent", "--grace", "0"):
        yield dict(await asyncio.gather(*map(start, keys)))


def _kind(route):
    return Kind(
        lambda key: browser_request("GET", session_path(key) + route(key), key), answers=_open_runs
    )


KINDS = {
    "AG-UI": _kind(lambda _: "/ag-ui"),
    "AI SDK": _kind(lambda key: f"/ai-sdk/{key.session}/stream"),
}


async def measure():
    sse, rows = await highest_rate(SSE), []
    for name, kind in KINDS.items():
        best = await highest_rate(kind)
        work = (
            f"{SESSIONS * VIEWERS_A_SESSION:,} {name} viewers of {SESSIONS} sessions: "
            "the highest chunk rate with p99 under 50 ms"
        )
        rows.append(Row(work, str(best), f"SSE: {sse}", best.rate / sse.rate, at_least=0.5))
    return rows
