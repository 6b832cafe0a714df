"""How long a short command takes, beside importing the two libraries that it cannot do without."""

from asyncio.subprocess import DEVNULL

from . import workload
from .harness import drained, fresh_stage, median_times
from .report import Row, milliseconds

ROUNDS, EVENTS = 15, 20
FLOOR = "import redis.asyncio, msgspec"


async def measure():
    [key] = workload.keys(1, "short")
    async with fresh_stage() as stage, stage.running() as log:

        def python(*args):
            async def run(_):
                async with stage.python(*args, stdout=DEVNULL) as process:
                    assert await process.wait() == 0

            return run

        await (await log.create(key)).append_many(workload.events(EVENTS))
        await drained(log)
        show = ("show", key.app, key.user, key.session, *stage.options)
        commands = {"`turnlog --help`": ("--help",), f"`turnlog show` of {EVENTS} events": show}
        calls = [python("-m", "turnlog.cli", *args) for args in commands.values()]
        floor, *times = await median_times([python("-c", FLOOR), *calls], rounds=ROUNDS)
    against = f'`python -c "{FLOOR}"`: {milliseconds(floor)}'
    return [
        Row(work, milliseconds(taken), against, taken / floor, at_most=3)
        for work, taken in zip(commands, times, strict=True)
    ]
