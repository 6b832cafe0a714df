"""Which workers may be up together."""

import pytest

from support.agents import Scripted
from turnlog.bus.run_workers import RunWorker, show_worker
from turnlog.producers import Worker, presence
from turnlog.schema import Misconfigured


@pytest.fixture
def agents(tmp_path):
    shop, support = Scripted(tmp_path), Scripted(tmp_path)
    support.name = "support"
    return shop, support


@pytest.mark.parametrize(("first", "second"), [([], []), (["shop"], []), ([], ["help"])])
async def test_a_worker_of_all_apps_shares_them_with_no_other_agent(
    log, deployment, agents, monkeypatch, first, second
):
    async with agents[0].working(deployment, apps=first):
        monkeypatch.setattr(presence, "_PATIENCE_SECONDS", 0)
        with pytest.raises(Misconfigured, match=r"agent 'agent', and this one 'support'.*--app"):
            await Worker(log, agents[1], apps=second).run()
        assert (await log.status()).run_workers == [first]


@pytest.mark.parametrize("second", ["shop", "help"])
async def test_agents_that_name_their_apps_work_side_by_side(log, deployment, agents, second):
    async with (
        agents[0].working(deployment, apps=["shop"]),
        agents[1].working(deployment, apps=[second]),
    ):
        assert sorted((await log.status()).run_workers) == [[second], ["shop"]]


async def test_a_worker_waits_out_one_of_another_agent_that_was_killed(log, deployment, agents):
    bus = (await log.connections.client()).link.bus
    await show_worker(bus, RunWorker("killed", "support", ("help",)), 300)
    async with agents[0].working(deployment):
        assert (await log.status()).run_workers == [[]]
