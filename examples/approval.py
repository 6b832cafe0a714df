"""A refund that waits for a person. Start `turnlog up`, then:

    python examples/approval.py ask order-1042
    python examples/approval.py approve order-1042    # or deny; minutes or days later

Nothing runs in between: the open call in the log is all that waits.
"""

import argparse
import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from uuid import uuid4

from scripted import calling, returning, stream

from turnlog.producers import Context, Runner
from turnlog.schema import Event, SessionExists, SessionKey, SessionNotFound
from turnlog.sessions import connect


class Refunds:
    name = "refunds"

    async def run(self, context: Context) -> AsyncIterator[Event]:
        if decisions := context.message.tool_results():
            approved = decisions[0].response["approved"]
            text = "The refund is on its way." if approved else "The refund was declined."
        else:
            call_id = uuid4().hex
            request = calling("ask_manager", call_id, euros=480)
            yield Event(content=request, long_running_tool_ids=(call_id,))
            text = "A manager has to approve this refund."
        async for event in stream(text):
            yield event


agent = Refunds()


async def main(action: str, order: str) -> None:
    key = SessionKey("refunds", "ann", order)
    async with connect() as log:
        waiting = []
        with suppress(SessionNotFound):
            waiting = (await log.get(key)).open_calls()
        if action == "ask":
            if waiting:
                sys.exit(f"A refund waits already in {order}.")
            with suppress(SessionExists):
                await log.create(key)
            message = "Please refund my order."
        elif waiting:
            call = waiting[0].call
            message = returning(call.name, call.call_id, approved=action == "approve")
        else:
            sys.exit(f"Nothing waits for a decision in {order}.")
        async for event in Runner(log, agent).run(key, message):
            if event.text and not event.partial:
                print(event.text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=["ask", "approve", "deny"])
    parser.add_argument("order")
    asyncio.run(main(**vars(parser.parse_args())))
