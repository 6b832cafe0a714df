"""A million events are audited and verified, and then one user is erased from them."""

import time

from turnlog.consumers.audit import verify

from . import workload
from .harness import fresh_stage, until
from .replay import MILLION, fill, run_command
from .report import Row, per_second


async def measure():
    async with fresh_stage() as stage, stage.running() as log:
        keys = workload.keys(2000, "audited")
        await fill(log, keys)
        began = time.perf_counter()
        async with stage.turnlog("consume", "audit"):
            await until(log.status, lambda status: status.lag.get("audit") == 0, every=0.1)
            written = per_second(MILLION / (time.perf_counter() - began))
            verified = await run_command(stage, "audit", "verify")
            erased = await run_command(stage, "erase", keys[0].app, keys[0].user, "--yes")
        report = verify(stage.directory / "audit")
        assert report.ok and report.records > MILLION and report.erased
        return [
            Row("The audit sink catches up from history", written),
            _memory("Memory of `audit verify`", per_second(MILLION / verified[0]), verified[1]),
            _memory("Memory of `erase` for one user", f"{erased[0]:.1f} s", erased[1]),
        ]


def _memory(work, speed, peak):
    return Row(f"{work}, over a million events", speed, "", peak, " MB", at_most=200)
