"""Random operations on the log and on a plain model of it must give the same answers."""

import random

import pytest

from support.deployment import caught_up
from support.events import say
from turnlog.bus.log import Place, free_applied
from turnlog.schema import Conflict, SessionExists, SessionKey, SessionNotFound, TurnlogError

KEYS = [SessionKey(app, user, id) for app in "ab" for user in "uvw" for id in "12"]
STATE_KEYS = ["k", "l", "user:k", "user:l", "app:k", "app:l", "temp:k"]


class Model:
    def __init__(self):
        self.events = {}
        self.values = {}

    def create(self, key, state):
        if key in self.events:
            raise SessionExists(key)
        self.events[key] = []
        self.write(key, state)

    def append(self, key, events, expect):
        stored = self.session(key)
        new = [event for event in events if not event.partial and event.id not in stored]
        if new and expect not in (None, len(stored)):
            raise Conflict(expect, len(stored))
        for event in new:
            if event.id not in stored:
                stored.append(event.id)
                self.write(key, event.actions.state_delta)
        return [stored.index(event.id) + 1 for event in events if not event.partial]

    def delete(self, key):
        self.events.pop(key, None)
        self.values.pop(key, None)

    def session(self, key):
        if key not in self.events:
            raise SessionNotFound(key)
        return self.events[key]

    def write(self, key, delta):
        owners = {"app": key.app, "user": (key.app, key.user), "temp": None}
        for name, value in delta.items():
            self.values.setdefault(owners.get(name.split(":")[0], key), {})[name] = value

    def state(self, key):
        owners = (key.app, (key.app, key.user), key)
        return {k: v for owner in owners for k, v in self.values.get(owner, {}).items()}


class Run:
    def __init__(self, seed, log, deployment):
        self.random = random.Random(seed)
        self.log, self.deployment, self.model = log, deployment, Model()
        self.sent = []

    def delta(self):
        names = self.random.sample(STATE_KEYS, self.random.randint(0, 3))
        return {name: self.random.choice([None, self.random.random(), [1, {}]]) for name in names}

    def event(self):
        if self.sent and self.random.random() < 0.25:
            return self.random.choice(self.sent[-8:])
        self.sent.append(say("x", **self.delta()).replace(partial=self.random.random() < 0.2))
        return self.sent[-1]

    async def same(self, real, model):
        try:
            expected = model()
        except TurnlogError as error:
            with pytest.raises(type(error)):
                await real
        else:
            assert await real == expected

    async def create(self, key):
        state = self.delta()

        async def real():
            return (await self.log.create(key, state=state)).state

        await self.same(real(), lambda: self.model.create(key, state) or self.model.state(key))

    async def append(self, key):
        events = [self.event() for _ in range(self.random.randint(1, 4))]
        expect = self.random.choice([None, None, 0, len(self.model.events.get(key, ()))])

        async def real():
            records = await self.log.append_many(key, events, expect=expect)
            return [record.seq for record in records if record.kind == "event"]

        await self.same(real(), lambda: self.model.append(key, events, expect))

    async def update(self, key):
        if key in self.model.events:
            record = await self.log.update(key, lambda state: {"user:k": len(state)})
            assert record.event.actions.state_delta == {"user:k": len(self.model.state(key))}
            self.model.append(key, [record.event], None)

    async def get(self, key):
        count = self.random.choice([1, 3, 1000])

        async def real():
            session = await self.log.get(key, num_recent_events=count)
            return [event.id for event in session.events], session.state

        await self.same(real(), lambda: (self.model.session(key)[-count:], self.model.state(key)))

    async def list(self, key):
        keys = sorted(each for each in self.model.events if each.app == key.app)
        expected = [(each, len(self.model.events[each]), self.model.state(each)) for each in keys]
        assert [(s.key, s.seq, s.state) for s in await self.log.list(key.app)] == expected

    async def delete(self, key):
        await self.log.delete(key)
        self.model.delete(key)

    async def drain(self, _):
        async with self.deployment.consuming():
            await caught_up(self.log)

    async def sweep(self, _):
        bus = (await self.log.connections.client()).link.bus
        await free_applied(bus, dict.fromkeys(range(bus.partitions), Place()), idle_ms=1)

    async def restart(self, _):
        self.deployment.redis.restart()

    async def empty(self, key):
        await self.drain(key)
        self.deployment.redis.client.flushall()


WEIGHTS = {
    **{Run.create: 10, Run.append: 40, Run.update: 5, Run.get: 20, Run.list: 5, Run.delete: 4},
    **{Run.drain: 2, Run.sweep: 6, Run.restart: 0.5, Run.empty: 0.5},
}


@pytest.mark.parametrize("seed", range(4))
async def test_the_log_behaves_as_its_model(seed, bare_log, deployment):
    run = Run(seed, bare_log, deployment)
    for operation in run.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=500):
        await operation(run, run.random.choice(KEYS))
    await run.empty(None)
    for key in KEYS:
        await run.get(key)
        await run.list(key)
