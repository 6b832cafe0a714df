"""A worker whose agent plays given events, for tests that need more than a script can say."""

from contextlib import asynccontextmanager

from turnlog.producers import Worker
from turnlog.schema import Content, Event, Part


def saying(*parts, author="agent", **fields):
    """An event of parts, where a string is a text part."""
    parts = tuple(Part(text=each) if isinstance(each, str) else each for each in parts)
    return Event(author=author, content=Content(role="model", parts=parts), **fields)


class _Player:
    name = "agent"

    def __init__(self, steps):
        self._steps = steps

    async def run(self, _):
        for step in self._steps:
            if isinstance(step, Event):
                yield step
            else:
                await step()


@asynccontextmanager
async def working(deployment, agent):
    async def work(log, *, task_status):
        await Worker(log, agent, grace=0).run(task_status=task_status)

    async with deployment.running(work):
        yield


def playing(deployment, *steps):
    """Each run yields the events among the steps, and awaits the functions."""
    return working(deployment, _Player(steps))
