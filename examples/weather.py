"""A tool that reports its progress. Start `turnlog up`, then `python examples/weather.py`."""

import asyncio
from collections.abc import AsyncIterator
from uuid import uuid4

from scripted import calling, returning, stream

from turnlog.producers import Context, Runner
from turnlog.schema import Event, EventActions, SessionKey
from turnlog.sessions import connect


async def get_forecast(context: Context, call_id: str, city: str) -> int:
    for source in ("stations", "radar"):
        await context.emit_progress(call_id, "stdout", f"reading the {source} of {city}\n")
        await asyncio.sleep(0.2)
    return 19


class Forecaster:
    name = "forecaster"

    async def run(self, context: Context) -> AsyncIterator[Event]:
        city, call_id = context.message.text.rstrip("?").rpartition(" ")[2], uuid4().hex
        # The call is in the log before the tool runs.
        yield Event(content=calling("get_forecast", call_id, city=city))
        high = await get_forecast(context, call_id, city)
        yield Event(
            content=returning("get_forecast", call_id, high_c=high),
            actions=EventActions(state_delta={"user:city": city}),
        )
        async for event in stream(f"{context.state['user:city']} reaches {high} degrees today."):
            yield event


agent = Forecaster()


async def main() -> None:
    async with connect() as log:
        session = await log.create(SessionKey("weather", "ann", uuid4().hex))
        async for event in Runner(log, agent).run(session.key, "How is the weather in Lisbon?"):
            if event.partial:
                print(event.text, end="", flush=True)
        print()


if __name__ == "__main__":
    asyncio.run(main())
