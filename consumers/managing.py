"""Starting, moving and removing consumers."""

import anyio

from ..bus.leases import read_workers
from ..bus.log import read_end
from ..history import positions
from ..history.database import Transaction
from ..history.positions import BUILT_IN, SESSION_CONSUMER
from ..schema import InvalidInput, Timestamp
from ..sessions import Log
from ..sessions.client import Client
from .definition import Consumer, Start, read_start

_CATCH_UP_SECONDS = 3.0


async def register(client: Client, consumer: Consumer) -> None:
    """Give a new consumer its starting positions."""
    history = client.link.history
    if not await history.read(lambda tx: positions.read_claims(tx, consumer.name)):
        starts = await _positions_at(client, consumer.start)
        await history.write(lambda tx: positions.start_consumer(tx, consumer.name, starts))


async def move_consumer(log: Log, name: str, to: Start) -> None:
    """Have a consumer go on from `"now"`, `"first"` or a time, and forget what it has parked.

    It may be running: its workers follow within a second or two.
    """
    if name in BUILT_IN:
        raise InvalidInput(f"The {name} consumer takes each record once, and cannot be moved.")
    client = await log.connections.client()
    starts = await _positions_at(client, to)

    def move(tx: Transaction) -> None:
        check_known(tx, name)
        positions.move_consumer(tx, name, starts)

    await client.link.history.write(move)


async def remove_consumer(log: Log, name: str) -> None:
    """Forget a consumer that is not running, with its position and what it has parked."""
    if name == SESSION_CONSUMER:
        raise InvalidInput("The session consumer keeps history, and cannot be removed.")
    link = (await log.connections.client()).link
    await link.history.read(lambda tx: check_known(tx, name))
    if await read_workers(link.bus, name):
        raise InvalidInput(f"The consumer {name!r} is running. Stop it first.")
    await link.history.write(lambda tx: positions.remove_consumer(tx, name))


def check_known(transaction: Transaction, name: str) -> None:
    if name not in (known := positions.read_positions(transaction)):
        raise InvalidInput(f"There is no consumer {name!r:.80}, only {', '.join(sorted(known))}.")


async def _positions_at(client: Client, start: Start) -> dict[int, int]:
    bus, history, start = client.link.bus, client.link.history, read_start(start)
    if start == "first":
        return dict.fromkeys(range(bus.partitions), 0)
    now = {partition: await read_end(bus, partition) for partition in range(bus.partitions)}
    # Redis may yet forget what history lacks, and give those positions to later records. So if
    # history does not catch up, the start is a little early, and never late.
    ends = await history.read(positions.read_ends)
    with anyio.move_on_after(_CATCH_UP_SECONDS):
        while any(ends[partition] < end for partition, end in now.items()):
            await client.progress.wait()
            ends = await history.read(positions.read_ends)
    if not isinstance(start, Timestamp):
        return {partition: min(end, ends[partition]) for partition, end in now.items()}
    time_us = start.ns // 1000
    return await history.read(
        lambda tx: {p: positions.position_before(tx, p, time_us, end) for p, end in ends.items()}
    )
