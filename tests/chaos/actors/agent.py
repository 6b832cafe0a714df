"""An agent, for `turnlog worker`. It streams and answers a few times in each run."""

import asyncio

from chaos.notes import Notes
from turnlog.schema import Event


class Agent:
    name = "agent"

    def __init__(self):
        self._sent, self._acks = Notes("sent"), Notes("acknowledged")

    async def run(self, context):
        run, key = context.message.text, context.key
        self._sent.add(started=run)
        for n in range(3):
            name, delta = f"{run}/{n}", {"step": n, "user:run": run}
            yield Event.message(self.name, f"{name}~", partial=True)
            await asyncio.sleep(0.1)
            session = [key.app, key.user, key.session]
            self._sent.add(append=name, lane=run, key=session, events=[[name, delta]])
            yield Event.message(self.name, name, state_delta=delta)
            # An agent goes on only once its event is acknowledged.
            self._acks.add(append=name, lane=run)


agent = Agent()
