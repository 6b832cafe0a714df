import asyncio

import pytest

from support.events import KEY, say
from support.servers import RedisServer
from support.waiting import eventually


@pytest.mark.on(bus="standalone")
@pytest.mark.parametrize("fsync", [False])
async def test_a_replaced_master_that_still_answers_hides_no_acknowledged_write(
    bare_log, deployment, tmp_path
):
    async def seq():
        return (await bare_log.get(KEY)).seq

    async with deployment.consuming():
        await bare_log.create(KEY)
    doomed = [say(f"lost {n}", **{"user:said": "lost"}) for n in range(2)]
    appending = asyncio.create_task(bare_log.append_many(KEY, doomed))
    await eventually(seq)
    appending.cancel()

    with RedisServer(tmp_path / "new", fsync=False) as new_master:
        deployment.bus = new_master.url
        async with deployment.consuming(), deployment.connect() as log:
            record = await log.append(KEY, say("true", **{"user:said": "true"}))

    session = await bare_log.get(KEY)
    assert (session.records, session.state) == ([record], {"user:said": "true"})
