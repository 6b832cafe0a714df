"""Running users' consumers in tests."""

from collections import defaultdict
from functools import partial

import anyio

from support.events import say
from turnlog.consumers import Consumer, consume
from turnlog.schema import SessionKey

NAME = "mine"


class Spy:
    """A handler that notes what it has handled. `before` may delay a record, or fail it."""

    def __init__(self, before=None):
        self.before = before
        self.records = []

    async def __call__(self, given):
        if self.before:
            await self.before(given)
        self.records += given if isinstance(given, list) else [given]

    @property
    def texts(self):
        return [record.event.text for record in self.records]

    @property
    def seqs(self):
        """By user, in the order of delivery."""
        seqs = defaultdict(list)
        for record in self.records:
            seqs[record.key.user].append(record.seq)
        return seqs


def running(deployment, handler, name=NAME, **options):
    consumer = Consumer(name, handler, **{"start": "first", "pause": 0.001, **options})
    return deployment.running(partial(consume, consumer=consumer))


def key_of(user):
    return SessionKey("shop", user, "s1")


async def fill(log, **texts):
    """Give each user a session with these messages."""

    async def write(user, texts):
        await log.create(key_of(user))
        await log.append_many(key_of(user), [say(str(text)) for text in texts])

    async with anyio.create_task_group() as tasks:
        for user, some in texts.items():
            tasks.start_soon(write, user, some)


def failing_on(*texts, error=ValueError):
    async def before(given):
        for record in given if isinstance(given, list) else [given]:
            if record.event and record.event.text in texts:
                raise error(f"cannot take {record.event.text}")

    return before
