from contextlib import AsyncExitStack

import pytest

from turnlog.history import migrations


@pytest.fixture
async def open_history(deployment):
    """Opens the deployment's history as a process does, on connections of its own each time."""

    async def open_history():
        history = migrations.open_database(deployment.history)
        opened.push_async_callback(history.close)
        await migrations.migrate(history, partitions=16)
        return history

    async with AsyncExitStack() as opened:
        yield open_history
