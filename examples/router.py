"""A router that transfers. Start `turnlog up`, then `python examples/router.py`."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from uuid import uuid4

from scripted import stream

from turnlog.producers import Context, Runner
from turnlog.schema import Event, EventActions, SessionKey
from turnlog.sessions import connect


@dataclass
class Specialist:
    """Keeps the conversation until it meets a message that is not its business."""

    name: str
    topic: str
    answer: str

    async def run(self, context: Context) -> AsyncIterator[Event]:
        if self.topic not in context.message.text:
            yield Event(actions=EventActions(transfer_to_agent="front_desk"))
            return
        async for event in stream(self.answer):
            yield event


class FrontDesk:
    name = "front_desk"
    sub_agents = (
        Specialist("billing", "charge", "I have refunded the second charge."),
        Specialist("shipping", "parcel", "Your parcel arrives tomorrow."),
    )

    async def run(self, context: Context) -> AsyncIterator[Event]:
        for specialist in self.sub_agents:
            if specialist.topic in context.message.text:
                yield Event(actions=EventActions(transfer_to_agent=specialist.name))
                return
        async for event in stream("I can help with charges and parcels."):
            yield event


agent = FrontDesk()


async def main() -> None:
    async with connect() as log:
        session = await log.create(SessionKey("support", "ann", uuid4().hex))
        runner = Runner(log, agent)
        for message in ("I was charged twice.", "And where is my parcel?"):
            print(f"user: {message}")
            async for event in runner.run(session.key, message):
                if successor := event.actions.transfer_to_agent:
                    print(f"{event.author} transfers to {successor}")
                elif event.is_final_response():
                    print(f"{event.author}: {event.text}")


if __name__ == "__main__":
    asyncio.run(main())
